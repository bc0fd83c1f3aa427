"""The blocked family, for CPUs: see kernels/cpu/blocked.cl."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.device import Device, Program
from tuner.operators.families import Config, Value
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.supply import PackedRhs, Supply
from tuner.operators.matmul.tiling import SPLITS, Tiling, up_to
from tuner.operators.plans import Argument, ceil_div, round_up

_ROWS = (1, 2, 3, 4, 6, 8, 12)
_COLUMNS = (1, 2, 3, 4, 8, 12, 16, 24, 32, 48, 64, 128)
_TILE_ROWS = (24, 48, 96, 192, 384, 768)
_TILE_COLUMNS = (16, 32, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)
_TILE_DEPTHS = (8, 16, 32, 64, 128, 256, 512, 8192)

# The kernel's arrays have these sizes whatever the tile, so that all tiles share a build.
_PANELS_BYTES = 136 << 10
_BLOCKS_BYTES = 256 << 10
_MOST_STRIP_DEPTH = 512

# For the default, in multiply-adds: reading a word of either operand, adding up a part's sum, and a launch.
_WORD_COST, _PART_COST, _LAUNCH_COST = 12, 32, 500_000


class _Form(NamedTuple):
    """One way to run the kernel: its blocks, with the likeliest first, and the tiles that suit it."""

    fixed: Mapping[str, int]
    blocks: Sequence[tuple[int, int]]
    columns: Sequence[int]
    depths: Sequence[int]
    words: int  # of the RHS in one tile_k, at best
    prefetching: Sequence[int] = (1,)


class Blocked(MatMulFamily):
    family = declare(
        "blocked",
        "cpu/blocked.cl",
        run_time=("tile_m", "tile_n", "tile_k"),
        m0=_ROWS,
        n0=_COLUMNS,
        k0=(1, 4, 8, 16),
        vector=(4, 8, 16),
        tile_m=_TILE_ROWS,
        tile_n=_TILE_COLUMNS,
        tile_k=_TILE_DEPTHS,
        rhs_staged=(0, 1),
        rhs_packed=(0, 1),
        prefetching=(0, 1),
    )

    def exists_on(self, device: Device) -> bool:
        return device.is_cpu

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        words = ceil_div(problem.k, problem.word_elements)
        return Tiling(
            rows=_evened(problem.m, config.tile_m, config.m0),
            columns=_evened(problem.n, config.tile_n, config.n0),
            depth=_evened(words, config.tile_k, min(config.tile_k, 16)),
            items=1,
            emit=config.vector // config.k0,
            vector=config.vector,
            local_bytes=_PANELS_BYTES * config.rhs_staged,
        )

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        copies = config.rhs_staged + config.rhs_packed
        if config.k0 > 1:
            can_read = (
                config.k0 == config.vector and problem.lhs_along_k and problem.rhs_along_k and not copies
            )
        else:
            can_read = config.n0 % config.vector == 0 and problem.rhs_along_k <= copies <= 1
        tiling = self.tiling(problem, config)
        waiting_rows = tiling.rows if tiling.depth * problem.word_elements < problem.k else config.m0
        panels_bytes = 4 * _terms(problem) * (tiling.depth + 1) * tiling.columns
        return bool(
            can_read
            and (config.tile_k >= config.vector or not problem.rhs_along_k)
            and (config.tile_k <= _MOST_STRIP_DEPTH or config.k0 > 1)
            and (panels_bytes <= _PANELS_BYTES or not config.rhs_staged)
            and 4 * waiting_rows * tiling.columns * config.k0 <= _BLOCKS_BYTES
        )

    def supply(self, problem: MatMulProblem, config: Config) -> Supply:
        return PackedRhs(problem, config.n0) if config.rhs_packed else Supply(problem)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        return self.family.program(
            config,
            **defines,
            PANELS_BYTES=_PANELS_BYTES,
            BLOCKS_BYTES=_BLOCKS_BYTES,
            MOST_STRIP_DEPTH=_MOST_STRIP_DEPTH,
        )

    def own_arguments(self, tiling: Tiling) -> list[Argument]:
        return [np.int32(each) for each in (tiling.rows, tiling.columns, tiling.depth)]

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        for form in _forms(problem, device):
            for m0, n0 in form.blocks:
                yield {
                    **{name: (value,) for name, value in form.fixed.items()},
                    "m0": (m0,),
                    "n0": (n0,),
                    "tile_m": up_to(_TILE_ROWS, problem.m)[-4:],
                    "tile_n": up_to(form.columns, problem.n),
                    "tile_k": up_to(form.depths, ceil_div(problem.k, problem.word_elements)),
                    "prefetching": form.prefetching,
                }

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        """Only sharing the work among the cores excuses a short tile."""
        tiling = self.tiling(problem, config)
        return config.tile_m >= min(problem.m, 192) or tiling.groups(problem) <= 8 * device.compute_units

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        for form in _forms(problem, device):
            m0, n0 = form.blocks[0]
            costs = []
            for tile_m, tile_n in itertools.product(
                up_to(_TILE_ROWS, problem.m), up_to(form.columns, problem.n)
            ):
                rows, columns = _evened(problem.m, tile_m, m0), _evened(problem.n, tile_n, n0)
                costs.append((*_cost(problem, device, rows, columns), tile_m, tile_n, columns))
            for _, parts, tile_m, tile_n, columns in sorted(costs):
                fitting = [depth for depth in form.depths if depth * columns <= form.words]
                yield Config(
                    "blocked", m0=m0, n0=n0, **form.fixed, tile_m=tile_m, tile_n=tile_n,
                    tile_k=max(fitting, default=form.depths[0]), prefetching=form.prefetching[0],
                    split_k=parts,
                )  # fmt: skip


def _forms(problem: MatMulProblem, device: Device) -> Iterator[_Form]:
    """The ways worth trying, with the likeliest first."""
    m, n, vector = problem.m, problem.n, min(16, max(4, device.vector_floats))
    plain = {"k0": 1, "vector": vector, "rhs_staged": 0, "rhs_packed": 0}
    blocks = _blocks(problem, vector)
    staged_words = (32768 if m > 64 else 16384) // _terms(problem)
    forms = [
        _Form(
            plain | {"rhs_staged": 1}, blocks, (32, 64, 96, 128, 192, 256), (64, 128, 256, 512), staged_words
        )
    ]

    # Without room to stage it, the RHS is packed on every call.
    if problem.constant_rhs or device.local_bytes <= _PANELS_BYTES:
        packed = _Form(
            plain | {"rhs_packed": 1}, blocks, (32, 64, 96, 128, 192, 256), (64, 128, 256, 512), 32768
        )
        forms.insert(problem.dtype != "f32", packed)

    # Where an operand is used only a few times, it is best read where it lies.
    few = {4: 12, 2: 8, 1: 4}[problem.element_bytes]
    if problem.lhs_along_k and problem.rhs_along_k and min(m, n) <= 2 * few:
        short = up_to((1, 2, 3, 4), min(m, n))[-1]
        long = {1: 8, 2: 4}.get(short, 3)
        block = [(short, each) if m <= n else (each, min(short, 3)) for each in (long, long // 2 + long % 2)]
        fixed = plain | {"k0": vector}
        if short <= 2:
            dot = _Form(fixed, block, (16, 64, 256), (512, 8192), 1 << 21, (0, 1))
        else:
            dot = _Form(fixed, block, (16, 32, 64), (128, 256, 512), 16384, (1, 0))
        forms.insert(0 if min(m, n) <= few else len(forms), dot)
    elif not problem.rhs_along_k and m <= 4 * few:
        columns = (64, 128, 256, 512, 1024, 2048, 4096)
        if m <= 2:
            rows = _Form(plain, blocks, columns, (8, 16, 32), 8192, (0, 1))
        else:
            rows = _Form(plain, blocks, columns[:-2], (16, 32, 64), 16384)
        forms.insert(0 if m <= 2 * few else len(forms), rows)
    yield from forms


def _blocks(problem: MatMulProblem, vector: int) -> list[tuple[int, int]]:
    """Blocks with registers along N. Bytes need spare registers for their products."""
    wide = 1 if vector == 8 else 2  # AVX2 has 16 vector registers; AVX-512 and 64-bit Arm have 32
    shapes = [(4, 2 * wide), (6, 2 * wide)] if problem.is_quantized else [(6, 2 * wide), (4, 3 * wide)]
    if problem.m <= 4:
        shapes = [(problem.m or 1, {2: 4, 3: 3, 4: 2}.get(problem.m, 8))]
    widths = [n0 for n0 in _COLUMNS if n0 % vector == 0]
    blocks = [
        (m0, max(n0 for n0 in up_to(widths, problem.n) if n0 <= count * vector)) for m0, count in shapes
    ]
    if problem.n <= vector and problem.m >= 8:
        return [(8, vector)]
    return blocks


def _cost(problem: MatMulProblem, device: Device, rows: int, columns: int) -> tuple[float, int]:
    """The multiply-adds of the busiest core with such tiles, and the parts of K that give it."""
    tiles = max(1, problem.batch * ceil_div(problem.m, rows) * ceil_div(problem.n, columns))
    work = problem.k * (rows * columns + _WORD_COST * (rows + columns))
    whole = ceil_div(tiles, device.compute_units) * work
    parts = max(
        parts
        for parts in SPLITS
        if parts == 1 or parts <= min(device.compute_units // tiles, problem.k // 64)
    )
    adding = _LAUNCH_COST + _PART_COST * parts * tiles * rows * columns / device.compute_units
    return min((whole, 1), (work / parts + adding, parts)) if parts > 1 else (whole, 1)


def _evened(size: int, most: int, step: int) -> int:
    """The length, in whole steps, that cuts `size` into equal pieces of about `most` or less."""
    return round_up(ceil_div(size, ceil_div(size, most)), step) if size else step


def _terms(problem: MatMulProblem) -> int:
    """In a word: see kernels/cpu/terms.h."""
    return 2 if problem.is_quantized else 1
