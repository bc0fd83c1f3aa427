"""The tiled family: see kernels/matmul/tiled.cl."""

from collections.abc import Iterator

from tuner.device import Device
from tuner.operators.families import Config
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.tiling import Tiling
from tuner.operators.plans import ceil_div

# Guesses: m0, n0, group_m, group_n, group_k, tile_k, and the share of the device's peak that each can reach.
_PRESETS = (
    (8, 8, 16, 8, 1, 8, 0.70),
    (8, 4, 8, 16, 1, 16, 0.65),
    (8, 8, 8, 8, 2, 32, 0.62),
    (4, 4, 8, 8, 4, 32, 0.46),
    (8, 4, 2, 8, 8, 64, 0.42),
    (4, 4, 8, 8, 1, 16, 0.40),
    (4, 4, 4, 16, 1, 16, 0.38),
)
_FIXED_STEPS = 40  # what starting and storing a tile costs, in words of K
_SECOND_LAUNCH = 7e5  # what adding up a split K costs, in multiply-adds of one compute unit


class Tiled(MatMulFamily):
    family = declare(
        "tiled",
        "matmul/tiled.cl",
        m0=(2, 4, 6, 8, 12, 16),
        n0=(4, 8, 12, 16),
        group_m=(2, 4, 8, 16, 32),
        group_n=(4, 8, 16, 32),
        group_k=(1, 2, 4, 8),
        tile_k=(8, 16, 32, 64),
        vector=(4, 8),
        rhs_image=(0, 1),
    )

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        rows, columns, depth = config.m0 * config.group_m, config.n0 * config.group_n, config.tile_k
        stages = 2 * (depth * (rows + columns) + 2 * max(32, depth))
        slices = config.group_k * (rows * columns | 1) if config.group_k > 1 else 0
        items = config.group_m * config.group_n * config.group_k
        return Tiling(rows, columns, depth, items, 1 if slices else 4, config.vector, 4 * max(stages, slices))

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        return bool(config.tile_k >= 4 * config.group_k and config.m0 * config.group_m % config.vector == 0)

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        if min(problem.m, problem.n) > 4 and not device.is_cpu:
            yield {"vector": (4, 8) if problem.element_bytes == 2 else (4,)}

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        sums, blocks = config.m0 * config.n0, config.group_m * config.group_n
        items, depth = blocks * config.group_k, config.tile_k // config.group_k
        if not (64 <= items <= 512 and blocks >= 16 and sums <= 128 and 8 <= depth <= 2048 // sums):
            return False
        tiling = self.tiling(problem, config)
        prefetched = (tiling.rows + tiling.columns) * config.tile_k / items
        registers = sums + prefetched + 2 * (config.m0 + config.n0) + 24
        waves = tiling.groups(problem) / device.compute_units
        return bool(
            prefetched <= 48
            and registers * items <= 1 << 16
            and depth <= 32
            and (config.group_k == 1 or waves <= 8)
            # Small blocks are for small problems, and an image is tried on the plainer shapes only.
            and (sums >= 32 or waves * items <= 8192 or problem.k <= 128)
            and (
                problem.constant_rhs
                or not config.rhs_image
                or (config.group_k == 1 and sums & (sums - 1) == 0)
            )
        )

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        if not device.has_fast_local_memory:
            return
        costs = {}
        for m0, n0, group_m, group_n, group_k, tile_k, efficiency in _PRESETS:
            config = Config(
                "tiled", m0=m0, n0=n0, group_m=group_m, group_n=group_n, group_k=group_k, tile_k=tile_k,
                vector=4, rhs_image=0, split_k=1,
            )  # fmt: skip
            tiling = self.tiling(problem, config)
            for parts in tiling.useful_splits(problem, device):
                waves = ceil_div(tiling.groups(problem) * parts, device.compute_units)
                steps = tiling.split(problem, parts).elements / problem.word_elements + _FIXED_STEPS
                occupied = min(1, 0.4 + 0.6 * waves * tiling.items / 256)
                cost = waves * tiling.rows * tiling.columns * steps / (efficiency * occupied)
                costs[config.replace(split_k=parts)] = cost + _SECOND_LAUNCH * (parts > 1)
        yield from sorted(costs, key=costs.__getitem__)
