"""The blocked family: see kernels/cpu/blocked.cl."""

from collections.abc import Iterator, Mapping

import numpy as np

from tuner.device import Device, Program
from tuner.operators.families import Config, Value
from tuner.operators.matmul.cpu.forms import (
    BLOCK_COLUMNS,
    PANELS_BYTES,
    TILE_COLUMNS,
    TILE_DEPTHS,
    TILE_ROWS,
    evened,
    forms,
    guesses,
    sides_of,
    terms_in_word,
)
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.supply import PackedRhs, Supply
from tuner.operators.matmul.tiling import Tiling, up_to
from tuner.operators.plans import Argument, ceil_div

# These arrays are on a thread's stack, which may have no more than 512 KiB.
_BLOCKS_BYTES = 256 << 10
_MOST_STRIP_DEPTH = 512


class Blocked(MatMulFamily):
    family = declare(
        "blocked",
        "cpu/blocked.cl",
        run_time=("tile_m", "tile_n", "tile_k"),
        m0=(1, 2, 3, 4, 6, 8, 12),
        n0=BLOCK_COLUMNS,
        k0=(1, 4, 8, 16),
        vector=(4, 8, 16),
        rhs_staged=(0, 1),
        rhs_packed=(0, 1),
        transposed=(0, 1),
        tile_m=TILE_ROWS,
        tile_n=TILE_COLUMNS,
        tile_k=TILE_DEPTHS,
        prefetching=(0, 1),
    )

    def exists_on(self, device: Device) -> bool:
        return device.is_cpu

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        rows, columns, depth = _tile(problem, config)
        span = config.vector // config.k0
        rows, columns, emit = (columns, rows, 1) if config.transposed else (rows, columns, span)
        return Tiling(rows, columns, depth, 1, emit, config.vector, PANELS_BYTES * config.rhs_staged)

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        sides, (rows, columns, depth) = sides_of(problem, config.transposed), _tile(problem, config)
        copies = config.rhs_staged + config.rhs_packed
        if config.k0 > 1:
            can_read = config.k0 == config.vector and sides.lhs_along_k and sides.rhs_along_k and not copies
        else:
            can_read = config.n0 % config.vector == 0 and sides.rhs_along_k <= copies <= 1
        waiting_rows = rows if depth * problem.word_elements < problem.k else config.m0
        return bool(
            can_read
            and not (config.transposed and config.rhs_packed)
            and (config.tile_k >= config.vector or not sides.rhs_along_k)
            and (config.tile_k <= _MOST_STRIP_DEPTH or config.k0 > 1)
            and 4 * terms_in_word(problem) * (depth + 1) * columns * config.rhs_staged <= PANELS_BYTES
            and 4 * waiting_rows * columns * config.k0 <= _BLOCKS_BYTES
        )

    def supply(self, problem: MatMulProblem, config: Config) -> Supply:
        return PackedRhs(problem, config.n0) if config.rhs_packed else Supply(problem)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        arrays = {"PANELS_BYTES": PANELS_BYTES, "BLOCKS_BYTES": _BLOCKS_BYTES}
        return self.family.program(config, **defines, **arrays, MOST_STRIP_DEPTH=_MOST_STRIP_DEPTH)

    def own_arguments(self, problem: MatMulProblem, config: Config) -> list[Argument]:
        return [np.int32(size) for size in _tile(problem, config)]

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        for form in forms(problem, device):
            sides = sides_of(problem, form.fixed["transposed"])
            for m0, n0 in form.blocks:
                yield {
                    **{name: (value,) for name, value in {"m0": m0, "n0": n0, **form.fixed}.items()},
                    "tile_m": up_to(TILE_ROWS, sides.m)[-5:],
                    "tile_n": up_to(form.columns, sides.n),
                    "tile_k": up_to(form.depths, ceil_div(problem.k, problem.word_elements)),
                    "prefetching": form.prefetching,
                }

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        """Only sharing the work among the cores excuses a short tile."""
        is_tall = config.tile_m >= min(sides_of(problem, config.transposed).m, 192)
        return is_tall or self.tiling(problem, config).groups(problem) <= 4 * device.compute_units

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        for form in forms(problem, device):
            yield from (Config("blocked", **guess) for guess in guesses(problem, device, form))


def _tile(problem: MatMulProblem, config: Config) -> tuple[int, int, int]:
    """Rows, columns and words of K, as the kernel sees them."""
    sides, words = sides_of(problem, config.transposed), ceil_div(problem.k, problem.word_elements)
    return (
        evened(sides.m, config.tile_m, config.m0),
        evened(sides.n, config.tile_n, config.n0),
        evened(words, config.tile_k, min(config.tile_k, 16)),
    )
