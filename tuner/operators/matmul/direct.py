"""The direct family: see kernels/matmul/direct.cl."""

import math
from collections.abc import Iterator, Sequence

from tuner.device import Device
from tuner.operators.families import Config
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.supply import PackedRhs, Supply
from tuner.operators.matmul.tiling import Tiling, up_to

_PACKING_PAYS_FROM_ROWS = 24


def cpu_vector(device: Device) -> int:
    return min(16, max(4, device.vector_floats))


def cpu_registers(device: Device) -> int:
    """AVX-512 and 64-bit Arm have 32 vector registers; AVX2 has 16."""
    return 16 if cpu_vector(device) == 8 else 32


class Direct(MatMulFamily):
    family = declare(
        "direct",
        "matmul/direct.cl",
        m0=(1, 2, 3, 4, 6, 8, 12),
        n0=(1, 2, 4, 8, 16, 24, 32, 48, 64),
        k0=(1, 2, 4, 8, 16),
        group_m=(1, 2, 4, 8, 16, 32),
        group_n=(1, 2, 4, 8, 16, 32, 64),
        vector=(4, 8, 16),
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
        rows = up_to((1, 2, 3, 4, 6, 8, 12) if device.is_cpu else (1, 2, 4, 8), problem.m)
        if not device.is_cpu:
            blocks: dict[str, Sequence[int]] = {
                "m0": rows,
                "n0": up_to((2, 4, 8), problem.n),
                "k0": (4, 8),
                "vector": (4,),
            }
            if device.has_fast_local_memory:  # the tiled family wins there, but for the shortest K
                blocks |= {"k0": (4,), "group_m": (2, 8, 16), "group_n": (8, 16, 32)}
            yield {"group_n": (4, 8, 16, 32, 64), **blocks}
            return
        vector = cpu_vector(device)
        shared: Ranges = {"m0": rows, "vector": (vector,), "group_m": (1, 4, 16), "group_n": (1, 4)}
        columns = [n0 for n0 in (4, 8, 16, 24, 32, 48, 64) if n0 % vector == 0]
        yield {**shared, "n0": up_to(columns, problem.n), "k0": (1, 2), "rhs_image": (0,)}
        yield {
            **shared,
            "n0": (vector,),
            "k0": (vector,),
            "group_m": (4,),
            "group_n": (1,),
            "rhs_image": (1,),
        }
        if problem.rhs_along_k and problem.lhs_along_k:
            yield {
                **shared,
                "n0": up_to((1, 2, 4, 8), problem.n),
                "k0": (vector,),
                "rhs_image": (0,),
                "rhs_packed": (0,),
            }

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        if not device.is_cpu:
            return bool(64 <= config.group_m * config.group_n <= 256)
        along_k = config.k0 == config.vector and not config.rhs_image
        if problem.rhs_along_k and not (along_k or config.rhs_packed or config.rhs_image):
            return False  # every vector would be gathered
        vectors = config.m0 * (config.n0 if along_k else config.n0 // config.vector)
        return bool(min(problem.m, problem.n, 6) <= vectors <= cpu_registers(device) - 4)

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        plain = Config(
            "direct", m0=4, n0=4, k0=4, group_m=8, group_n=8, vector=4, rhs_packed=0, rhs_image=0, split_k=1
        )
        if device.is_cpu:
            yield self._cpu_default(problem, device, plain.replace(group_m=1, group_n=1))
        rows = up_to((1, 2, 4), problem.m)[-1]
        yield plain.replace(m0=rows, group_m=1, group_n=64) if problem.m <= 4 else plain
        yield plain.replace(m0=rows, group_m=1, group_n=1)

    def _cpu_default(self, problem: MatMulProblem, device: Device, plain: Config) -> Config:
        vector, wide = cpu_vector(device), cpu_registers(device) // 8
        plain = plain.replace(vector=vector)
        few_rows = problem.m < _PACKING_PAYS_FROM_ROWS
        if problem.rhs_along_k and problem.lhs_along_k and (few_rows or problem.n <= 4):
            m0, n0 = up_to((1, 2, 3), problem.m)[-1], up_to((1, 2, 4), problem.n)[-1]
            return plain.replace(m0=m0, n0=n0, k0=vector, group_m=1 if problem.m <= 3 else 4)
        m0 = up_to((1, 2, 3, 4, 6), problem.m)[-1]
        n0 = up_to([vector * count for count in (1, 2, 4) if m0 <= 2 or count <= wide], problem.n)[-1]
        packed = problem.rhs_along_k or problem.constant_rhs or not few_rows
        return plain.replace(m0=m0, n0=n0, k0=1, group_m=1 if problem.m <= 6 else 4, rhs_packed=int(packed))
