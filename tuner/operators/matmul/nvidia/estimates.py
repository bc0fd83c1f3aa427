"""Roughly how long a matrix-unit configuration takes, to choose one for a problem that nobody tuned."""

import math
from typing import NamedTuple

from tuner.device import Device
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.tiling import Tiling
from tuner.operators.plans import ceil_div


class _Costs(NamedTuple):
    """Microseconds. A step is 128 bytes along K, and an area 10,000 sums."""

    product: float  # for each step, area and product
    loading: float  # for each step and 100 rows or columns
    storing: float  # for each area
    step_wait: float  # these two are hidden behind other resident work-groups
    tile_wait: float
    second_launch: float
    partials: float  # for each million


# Least-squares fits to an H100's timings of benchmarks/models.csv.
_F32 = _Costs(0.116, 0.164, 1.96, 0.192, 0.41, 3.38, 0.87)
_NATIVE = _Costs(0.046, 0.059, 1.20, 0.070, 1.11, 3.08, 1.15)
_BYTES_PER_US = 3e6


def estimated_us(
    problem: MatMulProblem, tiling: Tiling, parts: int, products: int, resident: int, device: Device
) -> float:
    costs, split = _F32 if problem.dtype == "f32" else _NATIVE, tiling.split(problem, parts)
    steps, area = split.elements * problem.element_bytes / 128, tiling.rows * tiling.columns / 1e4
    per_unit = ceil_div(tiling.groups(problem) * split.parts, device.compute_units)
    step = costs.product * area * products + costs.loading * (tiling.rows + tiling.columns) / 100
    busy = per_unit * (steps * step + costs.storing * area)
    waiting = ceil_div(per_unit, resident) * (steps * costs.step_wait + costs.tile_wait)
    sums = problem.batch * problem.m * problem.n
    read = problem.k * (problem.lhs_matrices * problem.m + problem.rhs_matrices * problem.n)
    memory = (read + sums) * problem.element_bytes / _BYTES_PER_US
    adding_up = costs.second_launch + costs.partials * split.parts * sums / 1e6 if split.parts > 1 else 0
    return math.hypot(busy + waiting, memory) + adding_up
