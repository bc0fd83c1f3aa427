"""What callers pass as tensors: numpy arrays, pyopencl arrays, descriptions, and quantized forms of each."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.operators.dtypes import HostArray
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import MAX_ALIGNMENT, TensorInfo
from tuner.runtime.transfers import is_transposed, read

# Views whose offsets agree modulo this have one plan.
OFFSET_PERIOD_BYTES = 4 * MAX_ALIGNMENT
_ON_HOST = (np.ndarray, np.generic)
_checked_once = lru_cache(maxsize=1024)(Quantization.checked)


@dataclass(frozen=True, eq=False)
class Quantized:
    """8- or 16-bit integers that stand for `scale * (values - zero_point)`."""

    values: Any
    scale: Any
    zero_point: int = 0
    quantization: Quantization = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.values, (*_ON_HOST, Array, TensorInfo)):
            kind = type(self.values).__name__
            raise TypeError(f"Quantized's values are a {kind}, but must be a numpy or pyopencl array")
        is_plain = type(self.scale) is float and type(self.zero_point) is int
        checked = _checked_once if is_plain else Quantization.checked
        self.__dict__["quantization"] = checked(self.scale, self.zero_point, "Quantized")

    def dequantize(self) -> HostArray:
        """The real values, on the host. Several scales apply along the last axis."""
        stored = read(self.values) if isinstance(self.values, Array) else self.values
        return np.asarray((stored.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale))


class Signature(NamedTuple):
    """An array's description in bytes, as the array holds it: quick to take and to hash."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None  # None for dense
    offset: int = 0
    quantization: Quantization | None = None


Operand = HostArray | Array | Quantized
Description = Operand | TensorInfo | Signature


def signature(name: str, operand: Any, *, keep_transposed: bool = False) -> Signature:
    """Describes an array as it will lie on the device, where a host array arrives dense."""
    if isinstance(operand, Array):
        fields = operand.shape, operand.dtype, operand.strides, operand.offset % OFFSET_PERIOD_BYTES, None
        return tuple.__new__(Signature, fields)  # in half the time of Signature()
    if isinstance(operand, _ON_HOST) and not hasattr(operand, "mask"):
        transposed = keep_transposed and is_transposed(np.asarray(operand))
        return Signature(operand.shape, operand.dtype, operand.strides if transposed else None)
    if isinstance(operand, Quantized):
        shape, dtype, strides, offset, _ = signature(name, operand.values, keep_transposed=keep_transposed)
        return Signature(shape, dtype, strides, offset, operand.quantization)
    raise TypeError(
        f"{name} is a {type(operand).__name__}, but must be a numpy or pyopencl array, or tuner.Quantized"
    )


def info_of(name: str, operand: Description, *, keep_transposed: bool = False) -> TensorInfo:
    if isinstance(operand, TensorInfo):
        return operand
    if isinstance(operand, Quantized):
        info = info_of(name, operand.values, keep_transposed=keep_transposed)
        return replace(info, quantization=operand.quantization)
    if not isinstance(operand, Signature):
        operand = signature(name, operand, keep_transposed=keep_transposed)
    shape, dtype, strides, offset, quantization = operand
    size = dtype.itemsize or 1
    if any(count % size for count in (offset, *(strides or ()))):
        raise ValueError(f"{name}'s offset and strides must be whole elements of {size} bytes")
    return TensorInfo(shape, dtype, strides and [s // size for s in strides], offset // size, quantization)


def values_of(operand: Any) -> Any:
    return operand.values if isinstance(operand, Quantized) else operand


def queue_of(*operands: Any) -> cl.CommandQueue | None:
    for operand in operands:
        array = operand if isinstance(operand, Array) else values_of(operand)
        if isinstance(array, Array) and array.queue is not None:
            return array.queue
    return None


def as_float32(name: str, value: Any) -> float:
    """A number as the kernels take it."""
    try:
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    except OverflowError:
        raise ValueError(f"{name} is an integer too large for a float") from None
