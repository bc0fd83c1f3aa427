"""The families that use NVIDIA's matrix units: see kernels/nvidia/."""

import math
from collections.abc import Iterator, Mapping
from functools import cache

from tuner.device import Device, Program
from tuner.operators.families import Config, Value
from tuner.operators.matmul.arguments import vector_alignment
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare, useful_splits
from tuner.operators.matmul.planning import Tiling
from tuner.operators.matmul.problem import MatMulProblem, View
from tuner.operators.plans import ceil_div, round_up

_PTX_TYPES = {"f32": "tf32", "f16": "f16", "bf16": "bf16", "qasymm8": "u8", "qasymm8_signed": "s8"}
# The shortest K at which so many products are as accurate as float32 arithmetic must be.
_SHORTEST_K = {1: 16, 2: 768, 3: 64}
# The units truncate as they accumulate, so a long K is added up in parts. Up to here, the bias that this
# leaves is far below a 16-bit result's own rounding, and unsigned bytes cannot overflow.
_LONGEST_PART = 1 << 14
_REGISTERS = 1 << 16


class _MatrixUnits(MatMulFamily):
    signed_bytes = False
    shared_bytes: int
    presets: tuple[tuple[int, int, int, int], ...]  # tile_m, tile_n, warps_m, warps_n
    preset_stage_bytes: int

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        warps, band = config.warps_m * config.warps_n, math.gcd(config.tile_n // config.warps_n, 64)
        widths = ((config.tile_m, problem.lhs_along_k), (config.tile_n, problem.rhs_along_k))
        rows = sum(
            round_up(width, 64) if _in_panels(problem, along_k) else width for width, along_k in widths
        )
        ring = config.stages * rows * config.stage_bytes * (2 if problem.dtype == "f32" else 1)
        leaving = 4 * (warps * 16 * (band + 8) + config.tile_m + config.tile_n)
        word_bytes = problem.element_bytes * problem.word_elements
        return Tiling(
            config.tile_m,
            config.tile_n,
            depth=config.stage_bytes // word_bytes,
            items=32 * warps,
            emit=4 if vector_alignment(problem.layout.out, True, problem.n) >= 4 else 1,
            vector=16 // word_bytes,
            local_bytes=max(ring, leaving),
            longest_part=None if problem.dtype == "f32" else _LONGEST_PART,
        )

    def local_limit(self, device: Device) -> int:
        return self.shared_bytes

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        is_f32, items = problem.dtype == "f32", 32 * config.warps_m * config.warps_n
        sums = config.tile_m * config.tile_n // items * (2 if is_f32 else 1)
        return bool(
            (config.products > 1) == is_f32
            and (config.stages == 2 or not is_f32)
            and problem.k >= _SHORTEST_K[config.products]
            and config.tile_m % (16 * config.warps_m) == config.tile_n % (16 * config.warps_n) == 0
            and sums + 48 <= min(255, _REGISTERS // items)
        )

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        yield {"products": (2, 3), "stages": (2,)} if problem.dtype == "f32" else {"products": (1,)}

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        items = 32 * config.warps_m * config.warps_n
        steps = ceil_div(problem.k * problem.element_bytes, config.stage_bytes)
        staged = (config.tile_m + config.tile_n) * config.stage_bytes / (4 * items)  # registers, at worst
        sums = config.tile_m * config.tile_n / items
        return bool(64 <= items <= 512 and sums >= 8 and staged <= 64 and config.stages <= steps + 2)

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        costs = {}
        products = 1 if problem.dtype != "f32" else 2 if problem.k >= _SHORTEST_K[2] else 3
        for tile_m, tile_n, warps_m, warps_n in self.presets:
            config = Config(
                self.family.name, tile_m=tile_m, tile_n=tile_n, warps_m=warps_m, warps_n=warps_n,
                stage_bytes=self.preset_stage_bytes, stages=2 if products > 1 else 4, products=products, split_k=1,
            )  # fmt: skip
            tiling = self.tiling(problem, config)
            for parts in useful_splits(problem, tiling, device):
                # In clock cycles: a stage costs its products or its loads, and a tile and a launch a fixed time.
                stage = max(tile_m * tile_n * products / 32, (tile_m + tile_n) * (2 + products)) + 100
                steps = problem.k * problem.element_bytes / 128 / parts
                waves = ceil_div(tiling.tiles(problem) * parts, device.compute_units)
                cost = waves * (steps * stage + 600 + tile_m * tile_n / 8) + 7000 * (parts > 1)
                costs[config.replace(split_k=parts)] = cost
        yield from sorted(costs, key=costs.__getitem__)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        tiling, layout = self.tiling(problem, config), problem.layout
        return self.family.program(
            config,
            **defines,
            vector=tiling.vector,
            SHARED_BYTES=tiling.local_bytes,
            LHS_COPY=_copy_bytes(problem, layout.lhs, problem.lhs_along_k, problem.lhs_along_k, problem.m),
            RHS_COPY=_copy_bytes(
                problem, layout.rhs, problem.rhs_along_k, not problem.rhs_along_k, problem.n
            ),
            STEP=32 // problem.element_bytes,
            SUM_TYPE=_types(problem).partition(".")[0],
            TYPES=_types(problem),
        )


class Mma(_MatrixUnits):
    family = declare(
        "mma",
        "nvidia/mma.cl",
        tile_m=(16, 32, 64, 128),
        tile_n=(16, 32, 48, 64, 96, 128),
        warps_m=(1, 2, 4),
        warps_n=(1, 2, 4),
        stage_bytes=(64, 128),
        stages=(2, 3, 4, 6),
        products=(1, 2, 3),
    )
    shared_bytes = 48 << 10  # OpenCL cannot opt in to more
    presets = ((128, 64, 2, 2), (64, 64, 2, 2), (32, 64, 2, 2), (16, 64, 1, 4))
    preset_stage_bytes = 64

    def exists_on(self, device: Device) -> bool:
        return device.nvidia_sm >= 80

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        if problem.dtype != "f32":  # on most of these GPUs, three TF32 products are no faster than plain ones
            yield from super().defaults(problem, device)


class Wgmma(_MatrixUnits):
    family = declare(
        "wgmma",
        "nvidia/wgmma.cl",
        tile_m=(64, 128, 192, 256),
        tile_n=(16, 32, 48, 64, 96, 128, 160, 192, 256),
        warps_m=(4, 8, 12, 16),
        warps_n=(1, 2),
        stage_bytes=(64, 128),
        stages=(2, 3, 4, 6, 8),
        products=(1, 2, 3),
    )
    least_rows = 64
    shared_bytes = 226 << 10
    presets = ((128, 256, 8, 1), (128, 128, 8, 1), (128, 64, 8, 1), (64, 64, 4, 1))
    preset_stage_bytes = 128

    def exists_on(self, device: Device) -> bool:
        return device.nvidia_sm == 90

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        splits_a_panel = (
            _in_panels(problem, problem.rhs_along_k) and config.warps_n > 1 and config.tile_n % 128
        )
        return super().holds_together(problem, config) and not splits_a_panel

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        program, columns = super().program(problem, config, defines), config.tile_n // config.warps_n
        tail = "" if problem.is_quantized else ", 1, 1"  # neither operand is negated
        if problem.element_bytes == 2:
            tail += f", {not problem.lhs_along_k:d}, {not problem.rhs_along_k:d}"
        main = _wgmma_macro("MAIN", columns, f"k{32 // problem.element_bytes}.{_types(problem)}", tail)
        paired = _wgmma_macro("PAIRED", columns, "k16.f32.bf16.bf16", ", 1, 1, 0, 0")
        edits = ((r"//sm_90a ", ""), (r"\.target sm_90\b", ".target sm_90a"))
        return Program(_joined(main, paired, program.source), program.options, edits)


@cache
def _wgmma_macro(name: str, columns: int, kind: str, tail: str) -> str:
    count = columns // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f"SUM_REGISTER(sums[{i}])" for i in range(count))
    return (
        f'#define {name}(sums, a, b, keep) asm volatile(HOPPER "wgmma.mma_async.sync.aligned.m64n{columns}{kind} '
        f'{{{registers}}}, %{count}, %{count + 1}, " keep "{tail};" : {operands} : "l"(a), "l"(b))\n'
    )


@cache
def _joined(*parts: str) -> str:
    """One string for all plans that have this source, so that it is hashed once."""
    return "".join(parts)


def _types(problem: MatMulProblem) -> str:
    return f"{'s32' if problem.is_quantized else 'f32'}.{_PTX_TYPES[problem.dtype]}.{_PTX_TYPES[problem.rhs_dtype]}"


def _in_panels(problem: MatMulProblem, along_k: bool) -> bool:
    return problem.element_bytes == 2 and not along_k


def _copy_bytes(problem: MatMulProblem, view: View, along_k: bool, along_rows: bool, width: int) -> int:
    """How many bytes of an operand one asynchronous copy can move, or 0 if it must go through registers."""
    if problem.dtype == "f32" or (problem.is_quantized and not along_k):
        return 0
    aligned = vector_alignment(view, along_rows, problem.k if along_k else width) * problem.element_bytes
    return min(aligned, 16) if aligned >= 4 else 0
