"""What each matmul family provides, and the rules that they share."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from tuner.device import Device, Program
from tuner.operators.families import Config, Family, Value, kernel_source
from tuner.operators.matmul.planning import ADD_SPLITS, PREPARE, Tiling, make_plan, workspace
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.plans import Plan, ceil_div, workspace_fits

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
Ranges = Mapping[str, Sequence[Value]]

_SHORTEST_PART = 32  # words: a shorter part of K costs more to add up than to multiply
_CPU_STACK_SUMS = 1 << 14  # CPU runtimes keep a whole work-group's blocks on one thread's stack


def declare(name: str, path: str, **parameters: Sequence[int]) -> Family:
    ranges = parameters | {"split_k": SPLITS}
    return Family(name, kernel_source(path), ranges, run_time=["split_k"], helpers=[ADD_SPLITS, PREPARE])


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

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        return self.family.program(config, **defines)

    def plan(self, problem: MatMulProblem, config: Config, device: Device) -> Plan:
        return make_plan(
            problem, config, device, self.tiling(problem, config), self.program, self.signed_bytes
        )

    def valid(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        if not (self.exists_on(device) and self.holds_together(problem, config)):
            return False
        tiling = self.tiling(problem, config)
        return (
            tiling.items <= min(device.max_group_items, device.max_group_shape[0])
            and tiling.local_bytes <= self.local_limit(device)
            and not (device.is_cpu and tiling.rows * tiling.columns > _CPU_STACK_SUMS)
            and workspace_fits(workspace(problem, config, tiling.split(problem, config.split_k)), device)
        )

    def candidates(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        declared = self.family.parameters
        for narrowed in self.ranges(problem, device):
            ranges = {**declared, **narrowed, "split_k": (1,)}
            for values in itertools.product(*ranges.values()):
                config = Config(self.family.name, **dict(zip(ranges, values, strict=True)))
                if self.is_promising(problem, config, device) and self.valid(problem, config, device):
                    tiling = self.tiling(problem, config)
                    if not _hangs_over(problem, tiling, self.least_rows):
                        yield from self._with_splits(problem, config, tiling, device)

    def _with_splits(
        self, problem: MatMulProblem, config: Config, tiling: Tiling, device: Device
    ) -> Iterator[Config]:
        for parts in useful_splits(problem, tiling, device):
            split = config.replace(split_k=parts)
            if parts == 1 or self.valid(problem, split, device):
                yield split


def useful_splits(problem: MatMulProblem, tiling: Tiling, device: Device) -> list[int]:
    """Splitting K pays only while there are too few work-groups to load the device evenly."""
    units, tiles = device.compute_units, max(1, tiling.tiles(problem))
    enough = 2 * units if device.is_cpu else units * max(8, 4096 // tiling.items)
    most = min(enough // tiles, problem.k // problem.word_elements // max(_SHORTEST_PART, 2 * tiling.depth))
    splits = [parts for parts in SPLITS if parts <= max(1, most)]
    # Where far more is possible, so little would leave the device mostly idle.
    return [parts for parts in splits if 4 * parts * tiles >= min(units, splits[-1] * tiles)]


def up_to(values: Sequence[int], size: int) -> list[int]:
    """The values that `size` can fill, and the first that covers it."""
    covering = next((value for value in values if value >= size), values[-1])
    return [value for value in values if value <= covering]


def _hangs_over(problem: MatMulProblem, tiling: Tiling, least_rows: int) -> bool:
    """Whether half of a tile or more is always wasted, unless it is as small as tiles come."""
    return tiling.rows >= max(2 * problem.m, least_rows + 1) or tiling.columns >= max(2 * problem.n, 33)


def features(problem: MatMulProblem, config: Config, tiling: Tiling, device: Device) -> list[float]:
    split = tiling.split(problem, config.split_k)
    tiles = max(1, tiling.tiles(problem))
    waves = tiles * split.parts / device.compute_units
    padded = tiles * tiling.rows * tiling.columns
    used = problem.batch * problem.m * problem.n / padded * waves / math.ceil(waves)
    steps = ceil_div(split.elements, tiling.depth * problem.word_elements)
    sums = tiling.rows * tiling.columns / tiling.items
    logged = (
        tiling.rows,
        tiling.columns,
        tiling.items,
        sums,
        waves,
        waves * tiling.items,
        steps,
    )
    reuse = tiling.rows * tiling.columns / (tiling.rows + tiling.columns)
    return [*map(math.log2, (*logged, reuse, split.elements)), used, tiling.local_bytes]
