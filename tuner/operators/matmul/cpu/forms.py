"""Which blocks and tiles of the blocked family suit a problem, and a guess at the best of them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.device import Device
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.tiling import SPLITS, up_to
from tuner.operators.plans import ceil_div, round_up

BLOCK_COLUMNS = (1, 2, 3, 4, 8, 12, 16, 24, 32, 48, 64, 128)
TILE_ROWS = (24, 48, 96, 192, 256, 384, 512, 768)
TILE_COLUMNS = (16, 32, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)
TILE_DEPTHS = (8, 16, 32, 64, 128, 256, 512, 8192)
PANELS_BYTES = 136 << 10  # of local memory, whatever the tile, so that all tiles share a build

# By element size: with no more rows than this, a copy of the RHS is not used often enough to pay.
_FEW_ROWS = {4: 12, 2: 8, 1: 4}
_NARROW = 96
_SHORT_ROW_BYTES = 2048  # several such rows share a page, and a CPU's own prefetcher loses track of them

# In multiply-adds: a word of a strip, a word of a panel, adding up a sum of a split K, and that launch.
_STRIP_COST, _PANEL_COST, _PART_COST, _LAUNCH_COST = 8, 16, 32, 500_000
_STREAM_COST = 2048  # for a word of a strip that starts a new stream from memory


class Sides(NamedTuple):
    """The product as the kernel sees it."""

    m: int
    n: int
    lhs_along_k: bool
    rhs_along_k: bool


class Form(NamedTuple):
    """One way to run the kernel, and what suits it. Blocks and `prefetching` have the likeliest first."""

    fixed: Mapping[str, int]
    blocks: Sequence[tuple[int, int]]
    columns: Sequence[int]
    depths: Sequence[int]
    words: int  # of panels to take at once, at best
    prefetching: Sequence[int] = (1,)
    strip_cost: int = _STRIP_COST


def sides_of(problem: MatMulProblem, transposed: int) -> Sides:
    if transposed:
        return Sides(problem.n, problem.m, problem.rhs_along_k, problem.lhs_along_k)
    return Sides(problem.m, problem.n, problem.lhs_along_k, problem.rhs_along_k)


def terms_in_word(problem: MatMulProblem) -> int:
    return 2 if problem.is_quantized else 1


def evened(size: int, most: int, step: int) -> int:
    """The length, in whole steps, that cuts `size` into equal pieces of about `most` or less."""
    return round_up(ceil_div(size, ceil_div(size, most)), step) if size else step


def forms(problem: MatMulProblem, device: Device) -> list[Form]:
    """The ways worth trying, with the likeliest first."""
    m, n, few = problem.m, problem.n, _FEW_ROWS[problem.element_bytes]
    vector = min(16, max(4, device.vector_floats))
    plain = {"k0": 1, "vector": vector, "rhs_staged": 0, "rhs_packed": 0, "transposed": 0}

    words = min(32768 if m > 64 else 16384, 128 * max(n, 64)) // terms_in_word(problem)
    copied = Form(plain, _blocks(problem, m, n, vector), TILE_COLUMNS[1:7], TILE_DEPTHS[3:7], words)
    found = [copied._replace(fixed=plain | {"rhs_staged": 1})]
    if problem.constant_rhs or device.local_bytes <= PANELS_BYTES:
        # Packed panels keep their type, so all but floats are converted again for every strip.
        found.insert(problem.dtype != "f32", copied._replace(fixed=plain | {"rhs_packed": 1}))
    if n < m and n <= _NARROW:  # registers along M are better filled, and suit an LHS that lies that way
        fixed = plain | {"rhs_staged": 1, "transposed": 1}
        turned = Form(
            fixed, _blocks(problem, n, m, vector), (64, 128, 256), (64, 128), 16384 // terms_in_word(problem)
        )
        found.insert(0 if not problem.lhs_along_k and problem.k >= 4 * n else len(found), turned)

    if problem.lhs_along_k and problem.rhs_along_k and min(m, n) <= 2 * few:
        found.insert(0 if min(m, n) <= few else len(found), _along_k(problem, plain | {"k0": vector}))
    sides = sides_of(problem, transposed := int(m > n))
    if transposed:  # strips of such an LHS use little of each cache line, whatever its type
        few = max(_FEW_ROWS.values())
    if not sides.rhs_along_k and sides.m <= 4 * few:
        streaming = _in_place(problem, sides, plain | {"transposed": transposed})
        found.insert(0 if sides.m <= 2 * few else len(found), streaming)
    return found


def _along_k(problem: MatMulProblem, fixed: Mapping[str, int]) -> Form:
    short = up_to((1, 2, 3, 4), min(problem.m, problem.n))[-1]
    longs = {1: (8, 4), 2: (4, 2)}.get(short, (3, 2))
    blocks = [(short, long) if problem.m <= problem.n else (long, short) for long in longs]
    if short > 2:
        return Form(fixed, blocks, (16, 32, 64), (128, 256, 512), 16384, (1, 0))
    if problem.k * problem.element_bytes <= _SHORT_ROW_BYTES:
        return Form(fixed, blocks, (16, 32, 64), (8192,), 0, (1, 0))
    return Form(fixed, blocks, (16, 64, 256), (8192,), 0, (0, 1))


def _in_place(problem: MatMulProblem, sides: Sides, fixed: Mapping[str, int]) -> Form:
    """Wide and shallow, so that a few long rows of the RHS stream past."""
    blocks = _blocks(problem, sides.m, sides.n, fixed["vector"])
    if sides.m > 2:
        return Form(fixed, blocks, (64, 128, 256, 512, 1024), (16, 32, 64), 16384)
    has_long_rows = sides.n * problem.element_bytes > _SHORT_ROW_BYTES
    prefetching = (0, 1) if has_long_rows else (1, 0)
    return Form(fixed, blocks, TILE_COLUMNS[6:], (8, 16, 32), 8192, prefetching, _STREAM_COST)


def _blocks(problem: MatMulProblem, m: int, n: int, vector: int) -> list[tuple[int, int]]:
    """Blocks whose registers run along N."""
    wide = 1 if vector == 8 else 2  # AVX2 has 16 vector registers; AVX-512 and 64-bit Arm have 32
    if m <= 4:
        shapes = [(max(m, 1), {2: 4, 3: 3, 4: 2}.get(m, 8))]
    elif n <= vector:
        shapes = [(8, 1)]
    elif problem.is_quantized:  # whose products need registers too
        shapes = [(4, 2 * wide), (6, 2 * wide)]
    else:
        shapes = [(6, 2 * wide), (4, 3 * wide)][:: -1 if m in (7, 8) else 1]
    widths = up_to([n0 for n0 in BLOCK_COLUMNS if n0 % vector == 0], n)
    return [(m0, max(n0 for n0 in widths if n0 <= registers * vector)) for m0, registers in shapes]


def guesses(problem: MatMulProblem, device: Device, form: Form) -> Iterator[dict[str, int]]:
    """A form's parameters for each shape of tile, those first that leave the busiest core least to do."""
    (m0, n0), (m, n, *_) = form.blocks[0], sides_of(problem, form.fixed["transposed"])
    costs = []
    for tile_m, tile_n in itertools.product(up_to(TILE_ROWS, m), up_to(form.columns, n)):
        rows, columns = evened(m, tile_m, m0), evened(n, tile_n, n0)
        tiles = max(1, problem.batch * ceil_div(m, rows) * ceil_div(n, columns))
        work = problem.k * (rows * columns + form.strip_cost * rows + _PANEL_COST * columns)
        cost, parts = _shared_out(work, tiles, rows * columns, problem.k, device.compute_units)
        costs.append((cost, parts, tile_m, tile_n, columns))
    for _, parts, tile_m, tile_n, columns in sorted(costs):
        tile_k = max(
            (depth for depth in form.depths if depth * columns <= form.words), default=form.depths[0]
        )
        tile = {"tile_m": tile_m, "tile_n": tile_n, "tile_k": tile_k}
        yield {"m0": m0, "n0": n0, **form.fixed, **tile, "prefetching": form.prefetching[0], "split_k": parts}


def _shared_out(work: int, tiles: int, sums: int, k: int, cores: int) -> tuple[float, int]:
    """The busiest core's share, and the parts of K that make it least. `work` and `sums` are one tile's."""
    if (most := min(cores // tiles, k // 64)) < 2:
        return ceil_div(tiles, cores) * work, 1
    parts = max(parts for parts in SPLITS if parts <= most)
    adding = _LAUNCH_COST + _PART_COST * parts * tiles * sums / cores
    return min((work, 1), (work / parts + adding, parts))
