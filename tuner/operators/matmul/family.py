"""What each matmul family provides, and the plan that they share: supply, multiply, add up a split K."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from tuner.device import Device, Program
from tuner.operators.families import Config, Family, Value, define_options, kernel_source
from tuner.operators.matmul.arguments import Arguments, Split
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.supply import PREPARE, RhsImage, Supply, helper_launch
from tuner.operators.matmul.tiling import SPLIT_EMIT, SPLITS, Tiling
from tuner.operators.plans import Argument, Image, Launch, Plan, Scratch, ceil_div, workspace_fits

Ranges = Mapping[str, Sequence[Value]]

_ADD_SPLITS = kernel_source("matmul/add_splits.cl")
_CPU_STACK_SUMS = 1 << 14  # CPU runtimes keep all of a work-group's items' blocks on one thread's stack


def declare(
    name: str,
    path: str,
    helpers: Sequence[str] = (PREPARE,),
    run_time: Sequence[str] = (),
    **parameters: Sequence[int],
) -> Family:
    ranges, source = parameters | {"split_k": SPLITS}, kernel_source(path)
    return Family(name, source, ranges, run_time=[*run_time, "split_k"], helpers=[_ADD_SPLITS, *helpers])


class MatMulFamily(ABC):
    family: Family
    least_rows = 16  # a tile this short is tried however few rows there are
    signed_bytes = True  # whether its kernel flips unsigned bytes into signed ones

    @abstractmethod
    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling: ...

    @abstractmethod
    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        """Whether the kernel is right with these parameters."""

    @abstractmethod
    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        """The regions worth searching, each as the parameters that it narrows."""

    @abstractmethod
    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        """Prunes those regions further, by rules that tie parameters together."""

    @abstractmethod
    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        """Its guesses, if this is the family to guess with."""

    def exists_on(self, device: Device) -> bool:
        return True

    def local_limit(self, device: Device) -> int:
        return device.local_bytes - 16  # drivers take a few bytes for themselves

    def resident(self, problem: MatMulProblem, config: Config, tiling: Tiling) -> int:
        """How many work-groups a compute unit holds at once, where that is known."""
        return 1

    def supply(self, problem: MatMulProblem, config: Config) -> Supply:
        return RhsImage(problem) if config.rhs_image else Supply(problem)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        return self.family.program(config, **defines)

    def own_arguments(self, problem: MatMulProblem, config: Config) -> list[Argument]:
        """What its kernel takes after MATMUL_PARAMETERS."""
        return []

    def valid(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        if not (self.exists_on(device) and self.holds_together(problem, config)):
            return False
        tiling = self.tiling(problem, config)
        partials = _partials(problem, tiling.split(problem, config.split_k))
        return (
            tiling.items <= min(device.max_group_items, device.max_group_shape[0])
            and tiling.local_bytes <= self.local_limit(device)
            and not (device.is_cpu and tiling.items > 1 and tiling.rows * tiling.columns > _CPU_STACK_SUMS)
            and workspace_fits(self.supply(problem, config).workspace | partials, device)
        )

    def candidates(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        for narrowed in self.ranges(problem, device):
            ranges = {**self.family.parameters, **narrowed, "split_k": (1,)}
            for values in itertools.product(*ranges.values()):
                config = Config(self.family.name, **dict(zip(ranges, values, strict=True)))
                if self.is_promising(problem, config, device) and self.valid(problem, config, device):
                    yield from self._with_splits(problem, config, device)

    def _with_splits(self, problem: MatMulProblem, config: Config, device: Device) -> Iterator[Config]:
        tiling = self.tiling(problem, config)
        most_rows, most_columns = max(2 * problem.m - 1, self.least_rows), max(2 * problem.n - 1, 32)
        if tiling.rows > most_rows or tiling.columns > most_columns:
            return  # half of every tile would be wasted
        for parts in tiling.useful_splits(problem, device):
            if workspace_fits(_partials(problem, tiling.split(problem, parts)), device):
                yield config.replace(split_k=parts)

    def plan(self, problem: MatMulProblem, config: Config, device: Device) -> Plan:
        tiling, supply = self.tiling(problem, config), self.supply(problem, config)
        split = tiling.split(problem, config.split_k)
        workspace = supply.workspace | _partials(problem, split)
        largest = max((need.nbytes // problem.element_bytes for need in workspace.values()), default=0)
        arguments = Arguments(problem, split, largest, self.signed_bytes)
        defines = {
            **arguments.defines,
            **arguments.output_defines(tiling.emit, device),
            **supply.lhs.defines(problem, tiling.vector, device),
            **supply.rhs.defines(problem, tiling.vector, device),
        }
        program = self.program(problem, config, defines)
        if problem.is_quantized:
            program = program._replace(options=program.options + _byte_options(arguments, device))

        steps = list(supply.steps(arguments, device))
        operands = [*supply.lhs.arguments(arguments), *supply.rhs.arguments(arguments), supply.texture]
        operands += [arguments.grid(tiling.rows, tiling.columns), *self.own_arguments(problem, config)]
        sizes = (tiling.groups(problem) * split.parts * tiling.items,), (tiling.items,)
        launches = [
            *(step.launch for step in steps if not step.is_once),
            Launch(program, "matmul", arguments.output() + operands, *sizes, sliceable=True),
        ]
        if split.parts > 1:
            launches.append(_add_splits(arguments, device))
        return Plan(launches, [step.launch for step in steps if step.is_once], workspace, arguments.constants)


def _partials(problem: MatMulProblem, split: Split) -> dict[str, Scratch | Image]:
    sums = split.parts * problem.batch * problem.m * split.pitch
    return {"partials": Scratch(4 * sums)} if split.parts > 1 else {}


def _byte_options(arguments: Arguments, device: Device) -> tuple[str, ...]:
    lhs_zero, rhs_zero = arguments.zero_points
    options = define_options(HAS_LHS_ZERO=lhs_zero != 0, HAS_RHS_ZERO=rhs_zero != 0)
    if device.nvidia_sm >= 61:
        return (*options, "-DDOT_NVIDIA")
    if "cl_arm_integer_dot_product_int8" in device.extensions:
        return (*options, "-DDOT_ARM")
    if "cl_khr_integer_dot_product" in device.extensions:
        return (*options, "-DDOT_KHR", "-cl-std=CL3.0")
    return options


def _add_splits(arguments: Arguments, device: Device) -> Launch:
    problem = arguments.problem
    options = define_options(**arguments.defines, **arguments.output_defines(SPLIT_EMIT, device))
    items = problem.batch * problem.m * ceil_div(problem.n, SPLIT_EMIT)
    return helper_launch(Program(_ADD_SPLITS, options), "add_splits", arguments.output(), items, device)
