"""The launches that every matmul family shares: prepare the RHS, multiply, add up a split K."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tuner.device import Device, Program
from tuner.operators.families import Config, Value, define_options, kernel_source
from tuner.operators.matmul.arguments import Arguments, Split, access
from tuner.operators.matmul.problem import MatMulProblem, View
from tuner.operators.plans import Argument, Image, Launch, Plan, Scratch, ceil_div, round_up
from tuner.operators.tensors import dense_strides

ADD_SPLITS = kernel_source("matmul/add_splits.cl")
PREPARE = kernel_source("matmul/prepare.cl")

_SPLIT_EMIT = 4
_PANEL_STEP = 64
# Keeps each part's byte products and zero-point terms within 32 bits.
_LONGEST_QUANTIZED_PART = 1 << 15
_BITS = {1: "uchar", 2: "ushort", 4: "uint"}


class Tiling(NamedTuple):
    """How a configuration divides the work."""

    rows: int  # of a work-group's tile
    columns: int
    depth: int  # words along K that a work-group takes at once
    items: int
    emit: int  # columns that the epilogue takes at once
    vector: int  # words in one load
    local_bytes: int = 0
    longest_part: int | None = None  # of K, in elements

    def tiles(self, problem: MatMulProblem) -> int:
        return problem.batch * ceil_div(problem.m, self.rows) * ceil_div(problem.n, self.columns)

    def split(self, problem: MatMulProblem, parts: int) -> Split:
        step = self.depth * problem.word_elements
        elements = round_up(max(1, ceil_div(problem.k, parts)), step)
        if longest := self.longest_part or (problem.is_quantized and _LONGEST_QUANTIZED_PART):
            elements = min(elements, longest // step * step)
        count = max(1, ceil_div(problem.k, elements))
        return Split(count, elements, round_up(problem.n, max(self.emit, _SPLIT_EMIT)))


def workspace(problem: MatMulProblem, config: Config, split: Split) -> dict[str, Scratch | Image]:
    needs: dict[str, Scratch | Image] = {}
    if split.parts > 1:
        needs["partials"] = Scratch(4 * split.parts * problem.batch * problem.m * split.pitch)
    if _uses_image(config):
        length, lines = (problem.k, problem.n) if problem.rhs_along_k else (problem.n, problem.k)
        needs["image"] = Image(ceil_div(length, 4), problem.rhs_matrices * lines, problem.element_bytes)
    if panel := _panel(config):
        needs["packed"] = Scratch(
            problem.rhs_matrices * problem.k * round_up(problem.n, panel) * problem.element_bytes
        )
    return needs


def make_plan(
    problem: MatMulProblem,
    config: Config,
    device: Device,
    tiling: Tiling,
    program_of: Callable[[MatMulProblem, Config, Mapping[str, Value]], Program],
    signed_bytes: bool,
) -> Plan:
    split = tiling.split(problem, config.split_k)
    needs = workspace(problem, config, split)
    largest = max((need.nbytes // problem.element_bytes for need in needs.values()), default=0)
    arguments = Arguments(problem, split, largest, signed_bytes)
    rhs, rhs_defines = _rhs(arguments, config, tiling.vector, device)
    width = tiling.vector * (problem.word_elements if problem.lhs_along_k else 1)
    length = problem.k if problem.lhs_along_k else problem.m
    defines = {
        **arguments.defines,
        **arguments.output_defines(tiling.emit, device),
        **rhs_defines,
        "LHS_ALONG_K": problem.lhs_along_k,
        "LHS_ACCESS": access(problem.layout.lhs, problem.lhs_along_k, length, width, device),
        "EXPLICIT_VECTORS": device.is_cpu,
    }
    program = program_of(problem, config, defines)
    if problem.is_quantized:
        program = program._replace(options=program.options + _byte_options(arguments, device))
    inputs = [*arguments.tensor("lhs", problem.layout.lhs), *rhs]
    items = tiling.tiles(problem) * split.parts * tiling.items
    launches = [Launch(program, "matmul", [*arguments.output(), *inputs], (items,), (tiling.items,), True)]
    if split.parts > 1:
        launches.append(_add_splits(arguments, device))
    preparation = [_prepare(arguments, config, needs, device)] if needs.keys() - {"partials"} else []
    if problem.constant_rhs:
        return Plan(launches, preparation, needs, arguments.constants)
    return Plan(preparation + launches, (), needs, arguments.constants)


def _uses_image(config: Config) -> bool:
    return bool(vars(config).get("rhs_image"))


def _panel(config: Config) -> int:
    return int(config.n0) if vars(config).get("rhs_packed") else 0


def _rhs(
    arguments: Arguments, config: Config, vector: int, device: Device
) -> tuple[list[Argument], dict[str, Value]]:
    """The main kernel's arguments and options for wherever it reads the RHS from."""
    problem, along_k = arguments.problem, arguments.problem.rhs_along_k

    def stacked(stride: int) -> View:
        stride *= problem.rhs_matrices > 1
        return View(0, 0, tuple(stride * step for step in dense_strides(problem.layout.batch_shape)))

    if _uses_image(config):
        view = stacked(problem.n if along_k else problem.k)
        return [*arguments.tensor(None, view), "image"], {"RHS_ALONG_K": along_k, "RHS_ACCESS": "ALIGNED"}
    if panel := _panel(config):
        view = stacked(problem.k * round_up(problem.n, panel))
        packed = arguments.tensor("packed", view, has_offset=False)
        return [*packed, None], {"RHS_ALONG_K": False, "RHS_ACCESS": "ALIGNED"}
    length, width = (problem.k, vector * problem.word_elements) if along_k else (problem.n, vector)
    kind = access(problem.layout.rhs, not along_k, length, width, device)
    return [*arguments.tensor("rhs", problem.layout.rhs), None], {"RHS_ALONG_K": along_k, "RHS_ACCESS": kind}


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


def _helper_launch(
    program: Program, kernel: str, arguments: list[Argument], items: int, device: Device
) -> Launch:
    group = min(64 if device.is_cpu else 128, device.max_group_items, device.max_group_shape[0])
    return Launch(program, kernel, arguments, (items,), (group,), sliceable=True)


def _add_splits(arguments: Arguments, device: Device) -> Launch:
    problem = arguments.problem
    program = Program(
        ADD_SPLITS, define_options(**arguments.defines, **arguments.output_defines(_SPLIT_EMIT, device))
    )
    items = problem.batch * problem.m * ceil_div(problem.n, _SPLIT_EMIT)
    return _helper_launch(program, "add_splits", arguments.output(), items, device)


def _prepare(
    arguments: Arguments, config: Config, needs: Mapping[str, Scratch | Image], device: Device
) -> Launch:
    problem, panel = arguments.problem, _panel(config)
    form: dict[str, Value]
    if isinstance(image := needs.get("image"), Image):
        kernel, target, items, form = (
            "to_image",
            "image",
            image.width * image.height,
            {"RHS_ALONG_K": problem.rhs_along_k},
        )
    else:
        items = problem.rhs_matrices * ceil_div(problem.n, panel) * ceil_div(problem.k, _PANEL_STEP)
        kernel, target, form = "pack", "packed", {"PANEL": panel, "PANEL_STEP": _PANEL_STEP}
    program = Program(PREPARE, define_options(**arguments.defines, **form, BITS=_BITS[problem.element_bytes]))
    source = arguments.tensor("rhs", problem.layout.rhs)
    return _helper_launch(
        program, kernel, [arguments.sizes(problem.rhs_matrices), *source, target], items, device
    )
