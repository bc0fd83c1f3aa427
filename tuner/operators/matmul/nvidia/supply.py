"""Operands in the forms that asynchronous copies can read."""

from collections.abc import Iterator

import numpy as np

from tuner.device import Device, Program
from tuner.operators.families import Config, Value, define_options, kernel_source
from tuner.operators.matmul.arguments import Arguments
from tuner.operators.matmul.nvidia.ptx import HOPPER_EDITS
from tuner.operators.matmul.problem import MatMulProblem, View
from tuner.operators.matmul.supply import Source, Step, Supply, helper_launch
from tuner.operators.plans import Argument, Launch, Scratch, ceil_div, round_up
from tuner.operators.tensors import alignment

REALIGN = kernel_source("nvidia/realign.cl")
TENSOR_MAPS = kernel_source("nvidia/tensor_maps.cl")

_MAP_BYTES = 128
_MOST_MAP_SIZE = 1 << 30
_TYPE_OF_SIZE = {1: "U8", 2: "F16", 4: "F32"}  # a copy needs no more, and types then share a build


def as_a_and_b[T](config: Config, of_lhs: T, of_rhs: T) -> tuple[T, T]:
    """In the order of the units' operands. Applied to those, it gives the LHS's and the RHS's."""
    return (of_rhs, of_lhs) if config.swapped else (of_lhs, of_rhs)


class AsyncSupply(Supply):
    """Realigns an operand that even the narrowest copy cannot read, and describes both to the copy engine."""

    def __init__(self, problem: MatMulProblem, config: Config) -> None:
        super().__init__(problem)
        self._config = config
        a, b = as_a_and_b(config, *self.given)
        # Bytes across K can be turned on their way into registers, and only A goes through those.
        self.a, self.b = self._readable(a, True), self._readable(b, not problem.is_quantized)
        self.lhs, self.rhs = as_a_and_b(config, self.a, self.b)
        self.uses_copy_engine = bool(vars(config).get("copy_engine")) and all(
            self.copy_bytes(source) == 16
            and all(0 < size < _MOST_MAP_SIZE for size in (_pitch(source), source.width, source.k))
            for source in (self.lhs, self.rhs)
        )
        if self.uses_copy_engine:
            self.texture, self.workspace["maps"] = "maps", Scratch(2 * _MAP_BYTES)

    def copy_bytes(self, source: Source) -> int:
        """The most that one copy can move."""
        view = source.view
        step = view.column if source.along_rows else view.row
        is_strided = step != 1 and source.length > 1
        elements = 1 if is_strided else alignment(view.alignment, _pitch(source), *view.batch)
        return min(16, elements * self.problem.element_bytes)

    @property
    def a_in_registers(self) -> bool:
        """F32 is split there. Bytes are turned there, or added up for the other operand's zero point."""
        if not self.problem.is_quantized:
            return self.problem.dtype == "f32"
        _, b = as_a_and_b(self._config, self.problem.scaling.lhs, self.problem.scaling.rhs)
        return b.zero_point != 0 or not self.a.along_k

    @property
    def defines(self) -> dict[str, Value]:
        """What feed.h needs. An operand is cut if its lines can end inside a copy."""
        defines: dict[str, Value] = {"COPY_ENGINE": self.uses_copy_engine}
        for name, source in (("A", self.a), ("B", self.b)):
            size = defines[f"{name}_COPY"] = self.copy_bytes(source)
            ends_inside = source.length * self.problem.element_bytes % size != 0
            defines[f"{name}_IS_CUT"] = ends_inside and not (source.is_padded or self.uses_copy_engine)
        return defines

    def steps(self, arguments: Arguments, device: Device) -> Iterator[Step]:
        tiles, givens = (self._config.tile_m, self._config.tile_n), as_a_and_b(self._config, *self.given)
        for index, (given, source) in enumerate(zip(givens, (self.a, self.b), strict=True)):
            if source != given:
                is_once = given.side == "rhs" and self.problem.constant_rhs
                yield Step(self._realign(given, source, arguments, device), is_once)
            if self.uses_copy_engine:
                yield Step(self._describe(index, source, tiles[index]), True)

    def _readable(self, source: Source, may_lie_across_k: bool) -> Source:
        problem, transposes = self.problem, self.problem.is_quantized and not source.along_k
        least_bytes = 16 if source.side == "rhs" and problem.constant_rhs else 4  # copying once is free
        if self.copy_bytes(source) >= least_bytes and (source.along_k or may_lie_across_k):
            return source
        if transposes:
            pitch, lines = round_up(source.k, 64), source.width
        else:
            pitch, lines = round_up(source.length, 16 // problem.element_bytes), source.lines
        name = f"realigned_{source.side}"
        self.workspace[name] = Scratch(source.matrices * lines * pitch * problem.element_bytes)
        return source.copied(problem, name, source.along_k or transposes, pitch, lines * pitch)

    def _realign(self, given: Source, copy: Source, arguments: Arguments, device: Device) -> Launch:
        problem, view = self.problem, given.view
        if given.side == "rhs":
            view = View(view.column, view.row, view.batch, view.alignment)
        vector = 16 // (problem.element_bytes * problem.word_elements)
        as_lhs = given._replace(side="lhs", view=view)
        defines = arguments.defines | as_lhs.defines(problem, vector, device)
        defines["LHS_TYPE"] = defines["RHS_TYPE"] = _TYPE_OF_SIZE[problem.element_bytes]
        lines, line_chunks = copy.lines, _pitch(copy) * problem.element_bytes // 16
        taken: list[Argument] = [
            arguments.sizes(given.width, given.matrices),
            *arguments.tensor(given.side, view),
            *(copy.buffer, np.int64(lines), np.int64(line_chunks)),
        ]
        program = Program(REALIGN, define_options(**defines, vector=vector))
        if copy.along_k == given.along_k:
            return helper_launch(program, "realign", taken, given.matrices * lines * line_chunks, device)
        squares = given.matrices * ceil_div(lines, 128) * ceil_div(line_chunks, 8)
        return Launch(program, "realign", taken, (256 * squares,), (256,), sliceable=True)

    def _describe(self, index: int, source: Source, tile: int) -> Launch:
        size = self.problem.element_bytes
        stage_k = self._config.stage_bytes // size
        box = (stage_k, tile) if source.along_k else (128 // size, stage_k)
        sizes = map(np.int32, (index, source.length, source.lines))
        taken: list[Argument] = ["maps", *sizes, np.int64(_pitch(source) * size), *map(np.int32, box)]
        program = Program(TENSOR_MAPS, define_options(ELEMENT_BYTES=size), HOPPER_EDITS)
        return Launch(program, "describe", taken, (1,), (1,))


def _pitch(source: Source) -> int:
    """Elements from one line to the next. A single line has none of its own, so any aligned one does."""
    pitch = source.view.row if source.along_rows else source.view.column
    return pitch or 16 * (source.lines == 1)
