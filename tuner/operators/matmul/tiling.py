"""How a configuration divides a problem among work-groups."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tuner.device import Device
from tuner.operators.matmul.arguments import Split
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.plans import ceil_div, round_up

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
SPLIT_EMIT = 4  # columns that add_splits.cl takes at once

_SHORTEST_PART = 32  # words: a shorter part of K costs more to add up than to multiply
_LONGEST_QUANTIZED_PART = 1 << 15  # keeps a part's byte products and zero-point terms within 32 bits


class Tiling(NamedTuple):
    rows: int  # of a work-group's tile
    columns: int
    depth: int  # words along K that a work-group takes at once
    items: int
    emit: int  # columns that the epilogue takes at once
    vector: int  # words in one load
    local_bytes: int = 0
    longest_part: int | None = None  # of K, in elements

    def groups(self, problem: MatMulProblem) -> int:
        """For each part of K."""
        tiles = ceil_div(problem.m, self.rows) * ceil_div(problem.n, self.columns)
        return problem.batch * tiles

    def split(self, problem: MatMulProblem, parts: int) -> Split:
        step = self.depth * problem.word_elements
        elements = round_up(max(1, ceil_div(problem.k, parts)), step)
        if longest := self.longest_part or (problem.is_quantized and _LONGEST_QUANTIZED_PART):
            elements = min(elements, longest // step * step)
        pitch = round_up(problem.n, max(self.emit, SPLIT_EMIT))
        return Split(max(1, ceil_div(problem.k, elements)), elements, pitch)

    def useful_splits(self, problem: MatMulProblem, device: Device) -> list[int]:
        """Splitting K pays only while there are too few work-groups to load the device evenly."""
        units, groups = device.compute_units, max(1, self.groups(problem))
        enough = 2 * units if device.is_cpu else units * max(4, 2048 // self.items)
        words = problem.k // problem.word_elements
        most = min(enough // groups, words // max(_SHORTEST_PART, 2 * self.depth))
        splits = [parts for parts in SPLITS if parts <= max(1, most)]
        # Where far more is possible, a few parts would cost a second launch and leave the device idle.
        least = min(units, splits[-1] * groups) / 4 / groups
        return [parts for parts in splits if parts >= least or (parts == 1 and least <= 4)]

    def features(self, problem: MatMulProblem, parts: int, device: Device) -> list[float]:
        split, groups = self.split(problem, parts), max(1, self.groups(problem))
        area = self.rows * self.columns
        waves = groups * split.parts / device.compute_units
        filled = problem.batch * problem.m * problem.n / (groups * area)
        steps = ceil_div(split.elements, self.depth * problem.word_elements)
        shape = self.rows, self.columns, self.items, area / self.items, area / (self.rows + self.columns)
        load = waves, waves * self.items, steps, split.elements
        return [*map(math.log2, shape + load), filled * waves / math.ceil(waves), self.local_bytes]


def up_to(values: Sequence[int], size: int) -> list[int]:
    """The values that `size` can fill, and the first that covers it."""
    covering = next((value for value in values if value >= size), values[-1])
    return [value for value in values if value <= covering]
