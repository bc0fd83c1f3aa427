"""The mma and wgmma families, which share one kernel: see kernels/nvidia/kernel.h."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from tuner.device import Device, Program
from tuner.operators.families import Config, Value
from tuner.operators.matmul.arguments import vector_alignment
from tuner.operators.matmul.family import MatMulFamily, Ranges, declare
from tuner.operators.matmul.nvidia import ptx
from tuner.operators.matmul.nvidia.estimates import estimated_us
from tuner.operators.matmul.nvidia.supply import REALIGN, TENSOR_MAPS, AsyncSupply, as_a_and_b
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.skinny import SHORTEST_GUESSED_K
from tuner.operators.matmul.tiling import Tiling
from tuner.operators.plans import ceil_div, round_up

# The shortest K at which so many products are as accurate as float32 arithmetic must be.
_SHORTEST_K = {1: 16, 2: 768, 3: 64}
# The units truncate as they accumulate, so a long K is added up in parts. Up to here, the bias that this
# leaves is far below a 16-bit result's own rounding, and unsigned bytes cannot overflow.
_LONGEST_PART = 1 << 14
_UNIT_SHARED_BYTES = 226 << 10
_MOST_ROWS_TO_SWAP = 256
_SKINNY_ROWS = {4: 8, 2: 1, 1: 4}  # by element size: up to so many, the skinny family beats wgmma
_GUESSED_TILES = {256: (176,), 192: (96,), 128: (256, 192, 144, 128, 96, 64), 64: (128, 112, 64, 48, 32, 16)}
_OTHER_REGISTERS = 32  # for addresses and counters


class _MatrixUnits(MatMulFamily):
    signed_bytes = False
    shared_bytes: int

    def tiling(self, problem: MatMulProblem, config: Config) -> Tiling:
        panel = 128 // problem.element_bytes
        a_along_k, b_along_k = as_a_and_b(config, problem.lhs_along_k, problem.rhs_along_k)
        of_a = config.tile_m if a_along_k else round_up(config.tile_m, panel)
        of_b = config.tile_n if b_along_k or problem.is_quantized else round_up(config.tile_n, panel)
        planes = 4 * config.tile_n * (problem.dtype == "f32")
        staged = (config.stages * (of_a + of_b) + planes) * config.stage_bytes
        band_rows, band_columns = as_a_and_b(config, 16 * config.warps_m, config.tile_n)
        band = band_rows * 4 * (band_columns + 8)
        word_bytes = problem.element_bytes * problem.word_elements
        return Tiling(
            *as_a_and_b(config, config.tile_m, config.tile_n),
            depth=config.stage_bytes // word_bytes,
            items=32 * (config.warps_m * config.warps_n + self._producer_warps(problem, config)),
            emit=4 if vector_alignment(problem.layout.out, True, problem.n) >= 4 else 1,
            vector=16 // word_bytes,
            local_bytes=max(staged, band) + 16 * config.stages,
            longest_part=None if problem.dtype == "f32" else _LONGEST_PART,
        )

    def _producer_warps(self, problem: MatMulProblem, config: Config) -> int:
        """As feed.h counts them."""
        if not vars(config).get("copy_engine") or not self.supply(problem, config).uses_copy_engine:
            return 0
        warps, wanted = config.warps_m * config.warps_n, _registers(problem, config)
        if wanted <= _register_limit(warps + 1):
            return 1
        if problem.dtype == "f32":  # its warps meet at a barrier anyway, and do better with every register
            return 0
        # The assembler wants each instruction to fit what there is before the handover.
        in_one_instruction = config.tile_n // config.warps_n // 2 + _OTHER_REGISTERS
        fits = in_one_instruction <= _register_limit(warps + 4) and wanted <= _handed_over_limit(warps)
        return 4 if fits else 0

    def local_limit(self, device: Device) -> int:
        return self.shared_bytes

    def supply(self, problem: MatMulProblem, config: Config) -> AsyncSupply:
        return AsyncSupply(problem, config)

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        return bool(
            (config.products > 1) == (problem.dtype == "f32")
            and problem.k >= _SHORTEST_K[config.products]
            and config.tile_m % (16 * config.warps_m) == config.tile_n % (16 * config.warps_n) == 0
            and _registers(problem, config) <= _register_limit(config.warps_m * config.warps_n)
        )

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        # Swapping lets bytes lie either way and add up for free, and a tile fit few rows closely.
        for swapped in (0, 1) if problem.is_quantized or problem.m <= _MOST_ROWS_TO_SWAP else (0,):
            yield {"swapped": (swapped,), "products": (_products(problem),)}

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        items = 32 * config.warps_m * config.warps_n
        is_too_tall = config.swapped and config.tile_n > max(16, 2 * problem.m - 1)
        return bool(64 <= items <= 512 and config.tile_m * config.tile_n >= 8 * items and not is_too_tall)

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        times = {}
        for guess in self._guesses(problem, device):
            if self.holds_together(problem, guess):
                tiling = self.tiling(problem, guess)
                resident = self.resident(problem, guess, tiling)
                for parts in tiling.useful_splits(problem, device):
                    times[guess, parts] = estimated_us(
                        problem, tiling, parts, guess.products, resident, device
                    )
        for guess, parts in sorted(times, key=times.__getitem__):
            yield guess.replace(split_k=parts)

    @abstractmethod
    def _guesses(self, problem: MatMulProblem, device: Device) -> Iterator[Config]: ...

    def resident(self, problem: MatMulProblem, config: Config, tiling: Tiling) -> int:
        wanted, warps = _registers(problem, config), tiling.items // 32
        fitting = range(2, _UNIT_SHARED_BYTES // (tiling.local_bytes + 1024) + 1)
        return max((groups for groups in fitting if wanted <= _register_limit(groups * warps)), default=1)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        tiling, supply = self.tiling(problem, config), self.supply(problem, config)
        return self.family.program(
            config,
            **defines,
            **supply.defines,
            vector=tiling.vector,
            SHARED_BYTES=tiling.local_bytes,
            A_IN_REGISTERS=supply.a_in_registers,
            PRODUCER=self._producer_warps(problem, config),
            REGISTERS=_handed_over_limit(config.warps_m * config.warps_n),
        )


class Mma(_MatrixUnits):
    family = declare(
        "mma",
        "nvidia/mma.cl",
        [REALIGN],
        swapped=(0, 1),
        tile_m=(16, 32, 64, 128),
        tile_n=(16, 32, 48, 64, 96, 128),
        warps_m=(1, 2, 4),
        warps_n=(1, 2, 4),
        stage_bytes=(64, 128),
        stages=(2, 3, 4, 6),
        products=(1, 2, 3),
    )
    shared_bytes = (48 << 10) - 16  # OpenCL cannot opt in to more

    def exists_on(self, device: Device) -> bool:
        return device.nvidia_sm >= 80

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        is_outdone = device.nvidia_sm == 90 and (config.tile_m >= 64 or config.swapped)  # by wgmma
        return not is_outdone and super().is_promising(problem, config, device)

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        if problem.dtype != "f32":  # on most of these GPUs, split products are no faster than plain ones
            yield from super().defaults(problem, device)

    def _guesses(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        swapped = int(problem.m >= 64 and _saves_a_transposition(problem))
        for tile_m, warps_m, warps_n in ((128, 2, 2), (64, 2, 2), (32, 2, 2), (16, 1, 4)):
            shape = {"tile_m": tile_m, "tile_n": 64, "warps_m": warps_m, "warps_n": warps_n}
            yield Config("mma", swapped=swapped, **shape, stage_bytes=64, stages=3, products=1, split_k=1)

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        instruction = ptx.mma_instruction(*as_a_and_b(config, problem.dtype, problem.rhs_dtype))
        return super().program(problem, config, {**defines, "INSTRUCTION": instruction})


class Wgmma(_MatrixUnits):
    family = declare(
        "wgmma",
        "nvidia/wgmma.cl",
        [REALIGN, TENSOR_MAPS],
        swapped=(0, 1),
        tile_m=(64, 128, 192, 256),
        tile_n=(16, 32, 48, 64, 80, 96, 112, 128, 144, 176, 192, 256),
        warps_m=(4, 8, 12, 16),
        warps_n=(1, 2),
        stage_bytes=(64, 128),
        stages=(2, 3, 4, 6, 8, 12),
        products=(1, 2, 3),
        copy_engine=(0, 1),
    )
    least_rows = 64
    shared_bytes = _UNIT_SHARED_BYTES

    def exists_on(self, device: Device) -> bool:
        return device.nvidia_sm == 90

    def holds_together(self, problem: MatMulProblem, config: Config) -> bool:
        _, b_along_k = as_a_and_b(config, problem.lhs_along_k, problem.rhs_along_k)
        in_panels = problem.element_bytes == 2 and not b_along_k
        splits_a_panel = in_panels and config.warps_n > 1 and config.tile_n % 128
        return super().holds_together(problem, config) and not splits_a_panel

    def ranges(self, problem: MatMulProblem, device: Device) -> Iterator[Ranges]:
        is_short = problem.k * problem.element_bytes <= 512
        for ranges in super().ranges(problem, device):
            with_engine = Config("wgmma", swapped=ranges["swapped"][0], copy_engine=1)
            yield {
                **ranges,
                "stage_bytes": (64, 128) if is_short else (128,),
                "copy_engine": (0, 1) if self.supply(problem, with_engine).uses_copy_engine else (0,),
            }

    def is_promising(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        if config.tile_m not in (16 * config.warps_m, 32 * config.warps_m):
            return False
        steps = ceil_div(problem.k * problem.element_bytes, config.stage_bytes)
        return bool(
            super().is_promising(problem, config, device) and min(steps // 4, 3) <= config.stages <= steps + 2
        )

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        if min(problem.m, problem.n) > _SKINNY_ROWS[problem.element_bytes] or problem.k < SHORTEST_GUESSED_K:
            yield from super().defaults(problem, device)

    def _guesses(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        steps, products = ceil_div(problem.k * problem.element_bytes, 128), _products(problem)
        swapped = int(problem.m <= min(48, problem.n) or _saves_a_transposition(problem))
        of_a, of_b = (problem.n, problem.m) if swapped else (problem.m, problem.n)
        for tile_m, widths in _GUESSED_TILES.items():
            for tile_n in widths:
                guess = Config(
                    "wgmma",
                    swapped=swapped,
                    tile_m=tile_m,
                    tile_n=tile_n,
                    warps_m=8 if tile_m == 256 else tile_m // 16,
                    warps_n=1,
                    stage_bytes=128,
                    stages=2 if steps <= 2 else 3 if tile_m == 64 and products > 1 else 4,
                    products=products,
                    copy_engine=int(tile_m >= 128 and steps >= 32),  # enough work to repay starting it
                    split_k=1,
                )
                # A work-group that is alone on its compute unit has only its stages to hide memory behind.
                tiles = problem.batch * ceil_div(of_a, tile_m) * ceil_div(of_b, tile_n)
                is_alone = steps > 2 and tiles <= device.compute_units
                yield self._deepened(problem, guess, steps + 2) if is_alone else guess

    def _deepened(self, problem: MatMulProblem, config: Config, most_stages: int) -> Config:
        for stages in (6,) if problem.dtype == "f32" else (12, 8, 6):
            deeper = config.replace(stages=stages)
            if stages <= most_stages and self.tiling(problem, deeper).local_bytes <= self.shared_bytes:
                return deeper
        return config

    def program(self, problem: MatMulProblem, config: Config, defines: Mapping[str, Value]) -> Program:
        program, supply = super().program(problem, config, defines), self.supply(problem, config)
        across_k = not supply.a.along_k, not supply.b.along_k
        a, b = as_a_and_b(config, problem.dtype, problem.rhs_dtype)
        columns = config.tile_n // config.warps_n
        source = ptx.with_wgmma_macros(program.source, a, b, columns, across_k, supply.a_in_registers)
        resident = self.resident(problem, config, self.tiling(problem, config))
        return Program(source, program.options, (*ptx.HOPPER_EDITS, ptx.residency_edit(resident)))


def _register_limit(warps: int) -> int:
    """For each work-item. A compute unit's registers are in four banks, and a warp lives in one."""
    return min(255, 512 // ceil_div(warps, 4) // 8 * 8)


def _handed_over_limit(warps: int) -> int:
    """The same, once four more warps have given up all but 32 of theirs."""
    return min(248, (_register_limit(warps + 4) * (warps + 4) - 4 * 32) // warps // 8 * 8)


def _registers(problem: MatMulProblem, config: Config) -> int:
    """About the fewest that a work-item can do with."""
    held = config.tile_m * config.tile_n // (32 * config.warps_m * config.warps_n)
    of_a = config.tile_m * config.stage_bytes // (128 * config.warps_m)
    if problem.dtype == "f32":  # a stage's own sums too, and A whole and in its two parts
        held = 2 * held + 3 * of_a + 24
    return int(held + of_a * problem.is_quantized + _OTHER_REGISTERS)


def _products(problem: MatMulProblem) -> int:
    """The fewest that are accurate enough."""
    return 1 if problem.dtype != "f32" else 2 if problem.k >= _SHORTEST_K[2] else 3


def _saves_a_transposition(problem: MatMulProblem) -> bool:
    """Whether swapping spares the RHS one in every call."""
    return problem.is_quantized and not (problem.rhs_along_k or problem.constant_rhs)
