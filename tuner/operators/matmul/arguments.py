"""A problem as the options and arguments that kernels/matmul/arguments.h declares."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Value
from tuner.operators.matmul.problem import MatMulProblem, View
from tuner.operators.plans import Argument, Offset, ceil_div
from tuner.operators.tensors import alignment

_BATCH_AXES = 4
# Leaves room for the tiles that hang over an edge.
_MOST_NARROW_INDEX = (1 << 31) - (1 << 24)


class Split(NamedTuple):
    """How K is cut, and the pitch of the partial sums."""

    parts: int
    elements: int
    pitch: int


def vector_alignment(view: View, along_rows: bool, length: int) -> int:
    """The widest aligned vectors that fill the rows or the columns, which are `length` long; 0 if strided."""
    step, pitch = (view.column, view.row) if along_rows else (view.row, view.column)
    return 0 if step != 1 and length > 1 else alignment(view.alignment, pitch, length, *view.batch)


def access(view: View, along_rows: bool, length: int, width: int, device: Device) -> str:
    """The class of access to vectors of `width` elements."""
    aligned = vector_alignment(view, along_rows, length)
    if not aligned:
        return "STRIDED"
    # On a CPU a buffer may wrap host memory of any alignment, and unaligned loads cost nothing.
    if aligned % width == 0 and not device.is_cpu:
        return "ALIGNED"
    return "UNALIGNED" if device.vector_floats > 1 else "SCALARS"


class Arguments:
    def __init__(
        self, problem: MatMulProblem, split: Split, workspace_elements: int, signed_bytes: bool
    ) -> None:
        self.problem, self.split = problem, split
        layout, m, n, k = problem.layout, problem.m, problem.n, problem.k
        reach = max(
            _reach(view, (*layout.batch_shape, rows, columns))
            for view, rows, columns in zip(layout[1:], (m, k, m, m, 1), (k, n, n, n, n), strict=True)
        )
        is_wide = max(reach, workspace_elements, m, n, 2 * k, problem.batch * m * n) > _MOST_NARROW_INDEX
        self._index = np.int64 if is_wide else np.int32
        self._multipliers = problem.scaling.multipliers() if problem.is_quantized else np.ones(1, np.float32)
        self.constants = {"scales": self._multipliers} if self._multipliers.size > 1 else {}
        self.zero_points = (0, 0)
        if problem.is_quantized:
            moved = 128 * signed_bytes  # by kernels that flip unsigned bytes into signed ones
            self.zero_points = (
                problem.scaling.lhs.zero_point - moved * (problem.dtype == "qasymm8"),
                problem.scaling.rhs.zero_point - moved * (problem.rhs_dtype == "qasymm8"),
            )
        self.defines: dict[str, Value] = {
            "INDEX": "long" if is_wide else "int",
            "BATCH_AXES": _BATCH_AXES if len(layout.batch_shape) > 1 else 1,
            "LHS_TYPE": dtypes.kernel_name(problem.dtype),
            "RHS_TYPE": dtypes.kernel_name(problem.rhs_dtype),
        }

    def sizes(self, m: int, batches: int) -> HostArray:
        problem = self.problem
        batch_shape = _padded(problem.layout.batch_shape, 1)
        return np.array([m, problem.n, problem.k, batches, *self.split, *batch_shape], self._index)

    def grid(self, rows: int, columns: int) -> HostArray:
        """For tiles of this shape. The reciprocals are exact below 2^(bits - 1) (Granlund and Montgomery)."""
        problem, index = self.problem, np.dtype(self._index)
        down, across = ceil_div(problem.m, rows) or 1, ceil_div(problem.n, columns) or 1
        fields = []
        for groups in (
            down if problem.m < problem.n else across,
            down * across,
            down * across * self.split.parts,
        ):
            shift = (groups - 1).bit_length()
            fields += [groups, ceil_div(1 << (8 * index.itemsize - 1 + shift), groups), shift]
        return np.array(fields, f"u{index.itemsize}")

    def tensor(self, name: str | None, view: View, *, has_offset: bool = True) -> list[Argument]:
        strides = np.array([view.row, view.column, *_padded(view.batch, 0)], self._index)
        return [name, Offset(name) if name and has_offset else np.int64(0), strides]

    def output(self) -> list[Argument]:
        """OUTPUT_PARAMETERS."""
        problem, layout, epilogue = self.problem, self.problem.layout, self.problem.epilogue
        return [
            self.sizes(problem.m, problem.batch),
            self._scalars(),
            *self.tensor("out", layout.out),
            *self.tensor("c" if epilogue.beta else None, layout.c),
            *self.tensor("bias" if epilogue.bias else None, layout.bias),
            "scales" if self.constants else None,
            "partials" if self.split.parts > 1 else None,
        ]

    def output_defines(self, emit: int, device: Device) -> dict[str, Value]:
        """What epilogue.h needs, to emit `emit` columns at once."""
        problem, epilogue = self.problem, self.problem.epilogue
        out_access = access(problem.layout.out, True, problem.n, emit, device)
        return {
            "OUT_TYPE": dtypes.kernel_name(problem.out_dtype),
            "BIAS_TYPE": dtypes.kernel_name(epilogue.bias or problem.out_dtype),
            "OUT_ACCESS": out_access,
            "EMIT": emit,
            "HAS_BIAS": epilogue.bias is not None,
            "HAS_C": epilogue.beta != 0,
            "HAS_SCALES": bool(self.constants),
            # A quantized result's activation is its clamp.
            "ACTIVATION": epilogue.activation.kernel_name if problem.out_dtype in dtypes.FLOATS else "none",
        }

    def _scalars(self) -> HostArray:
        problem, (alpha, beta, _, activation) = self.problem, self.problem.epilogue
        result = (0, 0, 0)
        if problem.is_quantized and (out := problem.scaling.out):
            result = (out.zero_point, *activation.clamp(out, dtypes.to_numpy(problem.out_dtype)))
        with np.errstate(over="ignore"):
            floats = np.array([alpha * self._multipliers[0], beta, activation.a, activation.b], np.float32)
        integers = struct.pack("6i", *self.zero_points, *result, _bias_room(problem))
        return np.frombuffer(floats.tobytes() + integers, np.uint8)


def _bias_room(problem: MatMulProblem) -> int:
    if not problem.is_quantized:
        return 0
    largest = problem.k
    for dtype, operand in ((problem.dtype, problem.scaling.lhs), (problem.rhs_dtype, problem.scaling.rhs)):
        largest *= 128 + abs(operand.zero_point - 128 * (dtype == "qasymm8"))
    return max(-1, (1 << 29) - 1 - largest)


def _padded(batch: Sequence[int], filler: int) -> tuple[int, ...]:
    return (filler,) * (_BATCH_AXES - len(batch)) + tuple(batch)


def _reach(view: View, shape: Sequence[int]) -> int:
    strides = (*view.batch, view.row, view.column)
    return sum(abs(stride) * max(size - 1, 1) for stride, size in zip(strides, shape, strict=True))
