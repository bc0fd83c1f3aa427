"""What callers pass as tensors: numpy arrays, pyopencl arrays, descriptions, and quantized forms of each."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.operators.dtypes import HostArray
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import MAX_ALIGNMENT, TensorInfo
from tuner.runtime.events import awaited
from tuner.runtime.workspace import lane_of

# Views whose offsets agree modulo this have one plan.
OFFSET_PERIOD_BYTES = 4 * MAX_ALIGNMENT


@dataclass(frozen=True, eq=False)
class Quantized:
    """8- or 16-bit integers that stand for `scale * (values - zero_point)`."""

    values: Any
    scale: Any
    zero_point: int = 0
    quantization: Quantization = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.values, np.ndarray | np.generic | Array | TensorInfo):
            kind = type(self.values).__name__
            raise TypeError(f"Quantized's values are a {kind}, but must be a numpy or pyopencl array")
        self.__dict__["quantization"] = Quantization.checked(self.scale, self.zero_point, "Quantized")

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


def is_transposed(array: HostArray) -> bool:
    return array.ndim > 1 and not array.flags.c_contiguous and array.swapaxes(-1, -2).flags.c_contiguous


def signature(name: str, operand: Any, *, keep_transposed: bool = False) -> Signature:
    """Describes an array as it will lie on the device, where a host array arrives dense."""
    if isinstance(operand, Array):
        return Signature(operand.shape, operand.dtype, operand.strides, operand.offset % OFFSET_PERIOD_BYTES)
    if isinstance(operand, np.ndarray | np.generic) and not hasattr(operand, "mask"):
        transposed = keep_transposed and is_transposed(np.asarray(operand))
        return Signature(operand.shape, operand.dtype, operand.strides if transposed else None)
    if isinstance(operand, Quantized):
        values = signature(name, operand.values, keep_transposed=keep_transposed)
        return values._replace(quantization=operand.quantization)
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
        array = values_of(operand)
        if isinstance(array, Array) and array.queue is not None:
            return array.queue
    return None


def upload(queue: cl.CommandQueue, array: HostArray, *, keep_transposed: bool = False) -> Array:
    transposed = keep_transposed and is_transposed(array)
    dense = np.asarray(array.swapaxes(-1, -2) if transposed else array, order="C")
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    data = cl.Buffer(queue.context, flags, hostbuf=_bytes_of(dense)) if dense.size else None
    return Array(queue, array.shape, array.dtype, data=data, strides=array.strides if transposed else None)


def download(array: Array, into: HostArray | None = None) -> HostArray:
    """Copies a dense device array to the host, and waits for it."""
    direct = into is not None and into.flags.c_contiguous
    dense = into if into is not None and direct else np.empty(array.shape, array.dtype)
    if dense.size:
        source: Any = array.base_data
        assert array.queue is not None
        cl.enqueue_copy(array.queue, _bytes_of(dense), source, wait_for=awaited(array, lane_of(array.queue)))
    if into is None or direct:
        return dense
    into[...] = dense
    return into


def read(view: Array, queue: cl.CommandQueue | None = None) -> HostArray:
    """Any device view, on the host. pyopencl copies only dense ones, so this takes all between its ends."""
    if not view.size:
        return np.empty(view.shape, view.dtype)
    reaches = [stride * (size - 1) for stride, size in zip(view.strides, view.shape, strict=True)]
    start, end = (view.offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    source: Any = view.base_data
    assert view.context is not None
    queue = view.queue or queue or cl.CommandQueue(view.context)
    if isinstance(source, cl.SVMPointer):  # which is copied only from its beginning
        start, span = 0, np.empty(end + view.dtype.itemsize, np.uint8)
        cl.enqueue_copy(queue, span, source, byte_count=span.size, wait_for=view.events)
    else:
        span = np.empty(end + view.dtype.itemsize - start, np.uint8)
        cl.enqueue_copy(queue, span, source, src_offset=start, wait_for=view.events)
    return np.ndarray(view.shape, view.dtype, span, view.offset - start, view.strides)


def _bytes_of(dense: HostArray) -> HostArray:
    return np.asarray(dense).reshape(-1).view(np.uint8)  # bfloat16 has no buffer format of its own
