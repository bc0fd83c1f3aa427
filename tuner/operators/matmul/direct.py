"""The direct family: see kernels/matmul/direct.cl."""

import math
from collections.abc import Iterator, Sequence

from tuner.device import Device
from tuner.operators.families import Config
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.supply import PackedRhs, Supply
from tuner.operators.matmul.tiling import Tiling, up_to


class Direct(MatMulFamily):
    family = declare(
        "direct",
        "matmul/direct.cl",
        m0=(1, 2, 3, 4, 6, 8),
        n0=(1, 2, 4, 8, 16),
        k0=(1, 2, 4, 8, 16),
        group_m=(1, 2, 4, 8, 16, 32),
        group_n=(1, 2, 4, 8, 16, 32, 64),
        vector=(4, 8),
        rhs_packed=(0, 1),
        rhs_image=(0, 1),
    )

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        emit = math.gcd(config.n0, config.vector)
        items = config.group_m * config.group_n
        return Tiling(
            config.m0 * config.group_m, config.n0 * config.group_n, config.k0, items, emit, config.vector
        )

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        if config.rhs_packed:
            return not config.rhs_image and config.n0 % config.vector == 0
        return not config.rhs_image or (config.k0 if problem.rhs_along_k else config.n0) % config.vector == 0

    def supply(self, problem: MatMulProblem, config: Config) -> Supply:
        return PackedRhs(problem, config.n0) if config.rhs_packed else super().supply(problem, config)

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        blocks: dict[str, Sequence[int]] = {
            "m0": up_to((1, 2, 4, 8), problem.m),
            "n0": up_to((2, 4, 8), problem.n),
            "k0": (4, 8),
            "vector": (4,),
        }
        if device.is_cpu:  # the blocked family wins there, but has no image to try
            blocks |= {
                "m0": (2,),
                "n0": (4,),
                "k0": (4,),
                "group_m": (8,),
                "group_n": (8,),
                "rhs_packed": (0,),
            }
        elif device.has_fast_local_memory:  # the tiled family wins there, but for the shortest K
            blocks |= {"k0": (4,), "group_m": (2, 8, 16), "group_n": (8, 16, 32)}
        yield {"group_n": (4, 8, 16, 32, 64), **blocks}

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        return bool(64 <= config.group_m * config.group_n <= 256)

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        plain = Config(
            "direct", m0=4, n0=4, k0=4, group_m=8, group_n=8, vector=4, rhs_packed=0, rhs_image=0, split_k=1
        )
        rows = up_to((1, 2, 4), problem.m)[-1]
        yield plain.replace(m0=rows, group_m=1, group_n=64) if problem.m <= 4 else plain
        yield plain.replace(m0=rows, group_m=1, group_n=1)
