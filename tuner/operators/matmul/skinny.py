"""The skinny family: see kernels/matmul/skinny.cl."""

from collections.abc import Iterator, Mapping

from tuner.device import Device, Program
from tuner.operators.families import Config, Value
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.tiling import Tiling, up_to
from tuner.operators.plans import ceil_div

SHORTEST_GUESSED_K = 64

_BLOCKS = (1, 2, 4, 8, 16)
_GROUPS = (1, 2, 4, 8, 16, 32, 64)
_MOST_SHORT_SIDE = 16
_FEW_SUMS_PER_UNIT = 1024
_CACHED_BYTES = 8 << 20


class Skinny(MatMulFamily):
    family = declare(
        "skinny",
        "matmul/skinny.cl",
        m0=_BLOCKS,
        n0=_BLOCKS,
        k0=(1, 4, 8, 16),
        group_m=_GROUPS,
        group_n=_GROUPS,
        group_k=(2, 4, 8, 16, 32, 64, 128, 256),
        steps=(1, 2, 4),
        vector=(4, 8),
        rhs_image=(0, 1),
    )

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        rows, columns = config.m0 * config.group_m, config.n0 * config.group_n
        items = config.group_m * config.group_n * config.group_k
        return Tiling(
            rows,
            columns,
            config.k0 * config.group_k,
            items,
            1,
            config.vector,
            4 * config.group_k * (rows * columns | 1),
        )

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        return not config.rhs_image or (config.k0 if problem.rhs_along_k else config.n0) % config.vector == 0

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        return self.family.program(config, **defines, LHS_IS_LARGER=problem.m > problem.n)

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        is_skinny = min(problem.m, problem.n) <= _MOST_SHORT_SIDE
        has_few_sums = problem.batch * problem.m * problem.n <= _FEW_SUMS_PER_UNIT * device.compute_units
        if device.is_cpu or not (is_skinny or has_few_sums):
            return
        short, long = ("n", "m") if problem.m > problem.n else ("m", "n")
        vector = _vector(problem)
        shared: Ranges = {
            f"{short}0": up_to(_BLOCKS, min(problem.m, problem.n))[-3:],
            "vector": (vector,),
            "k0": (vector,),
        }
        if _larger_along_k(problem):
            blocks = {
                f"{long}0": (1, 2, 4, 8),
                f"group_{short}": (1, 2, 4),
                f"group_{long}": (1, 2, 4, 8, 16),
            }
            yield {**shared, **blocks, "group_k": (4, 8, 16, 32, 64, 128, 256)}
        else:
            blocks = {
                f"{long}0": (vector, 8),
                f"group_{short}": (1, 2, 4),
                f"group_{long}": (2, 4, 8, 16, 32, 64),
            }
            yield {**shared, **blocks, "group_k": (2, 4, 8, 16, 32, 64, 128), "k0": (4, 8)}

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        tiling = self.tiling(problem, config)
        return bool(
            64 <= tiling.items <= 512
            and config.m0 * config.n0 <= 64
            and (config.m0 + config.n0) * config.k0 * config.steps <= 160
            and min(tiling.rows, tiling.columns) < 2 * min(problem.m, problem.n)
            and tiling.depth * config.steps * problem.word_elements <= max(2 * problem.k, 64)
            and (problem.constant_rhs or not config.rhs_image or config.steps == 1)
        )

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        most_rows = 8 if device.has_fast_local_memory else _MOST_SHORT_SIDE  # past that, tiles do better
        if device.is_cpu or min(problem.m, problem.n) > most_rows or problem.k < SHORTEST_GUESSED_K:
            return
        config = _guess(problem, device)
        tiling = self.tiling(problem, config)
        # A second launch is worth it only to fill the device, and if every part keeps a long K.
        wanted = min(problem.k // 2048, 4 * device.compute_units // max(1, tiling.groups(problem)))
        splits = [parts for parts in tiling.useful_splits(problem, device) if parts <= wanted]
        yield config.replace(split_k=max(splits, default=1))


def _guess(problem: MatMulProblem, device: Device) -> Config:
    # Where the larger operand can be read again from the cache, more work-groups beat taller blocks.
    is_cached = problem.batch * max(problem.m, problem.n) * problem.k * problem.element_bytes <= _CACHED_BYTES
    rows = up_to((1, 2, 4) if is_cached else (1, 2, 4, 8), min(problem.m, problem.n))[-1]
    lanes = 64 if rows <= 4 and device.max_group_items >= 256 else 32
    k0 = vector = _vector(problem)
    loads = ceil_div(problem.k, vector * problem.word_elements)
    if not _larger_along_k(problem):
        block, group, group_k = 8 if rows <= 2 else vector, 4, lanes
        if rows <= 2 and device.has_fast_local_memory and not problem.is_quantized:
            k0 = 8
    elif loads <= 16:  # more lanes would have nothing to load
        group_k = up_to((4, 8, 16), loads)[-1]
        block, group = 4, 2 * lanes // group_k
    elif rows > 1:
        block, group, group_k = 4, 4, 32
    elif loads >= 256:
        block, group, group_k = 1, 1, 2 * lanes
    else:
        block, group, group_k = 2, 2, 32
    short, long = ("n", "m") if problem.m > problem.n else ("m", "n")
    sides = {f"{short}0": rows, f"{long}0": block, f"group_{short}": 1, f"group_{long}": group}
    return Config(
        "skinny",
        **{name: sides[name] for name in ("m0", "n0", "group_m", "group_n")},
        k0=k0,
        group_k=group_k,
        steps=2,
        vector=vector,
        rhs_image=0,
        split_k=1,
    )


def _vector(problem: MatMulProblem) -> int:
    """Words in 16 bytes."""
    return 8 if problem.element_bytes == 2 else 4


def _larger_along_k(problem: MatMulProblem) -> bool:
    return problem.lhs_along_k if problem.m > problem.n else problem.rhs_along_k
