"""Moving arrays between the host and the device."""

import ctypes
import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.operators.dtypes import HostArray
from tuner.operators.tensors import dense_strides
from tuner.runtime.events import awaited
from tuner.runtime.pool import Lease, PooledArray
from tuner.runtime.workspace import Lane

_COPIED = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
_SHARED = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR  # Intel copies most READ_ONLY memory
_READ = cl.map_flags.READ
_BYTE = np.dtype(np.uint8)
_MOST_QUEUED_BYTES = 1 << 16  # NVIDIA is quicker with a longer upload if that blocks


class RoundTrip:
    """The host arrays of a call that waits for its results, as the device sees them until then.

    A device that `shares_memory` with the host works on the arrays themselves.
    """

    def __init__(self, lane: Lane, shares_memory: bool) -> None:
        self._lane, self.shares_memory = lane, shares_memory
        self._held: list[Lease | cl.Event] = []  # releasing an upload's event would wait for it
        self._results: list[tuple[Array, HostArray, HostArray]] = []

    def send(self, array: HostArray, *, keep_transposed: bool = False) -> Array:
        dense, strides = _packed(array, keep_transposed)
        return self._mirror(dense, array.shape, strides, is_read=True)

    def receive(self, into: HostArray, *, is_read: bool, is_apart: bool) -> Array:
        """Unless `into` lies apart from the call's inputs, it is written only once they have been read."""
        dense = into
        if not (is_apart and into.flags.carray):
            dense = into.copy() if is_read else np.empty(into.shape, into.dtype)
        mirror = self._mirror(dense, into.shape, None, is_read=is_read)
        self._results.append((mirror, dense, into))
        return mirror

    def finish(self) -> None:
        queue = self._lane.queue
        for mirror, dense, into in self._results:
            buffer: Any = mirror.base_data
            written = awaited([mirror], self._lane)
            if buffer is None:
                queue.finish()
            elif self.shares_memory:  # mapping is what obliges a driver to have the result in place
                cl.enqueue_map_buffer(queue, buffer, _READ, 0, (dense.nbytes,), _BYTE, wait_for=written)
            else:
                cl.enqueue_copy(queue, _bytes_of(dense), buffer, wait_for=written)
            if dense is not into:
                into[...] = dense

    def _mirror(
        self, dense: HostArray, shape: tuple[int, ...], strides: tuple[int, ...] | None, *, is_read: bool
    ) -> Array:
        lane = self._lane
        if not dense.size:
            return _device_array(lane, shape, dense.dtype)
        if self.shares_memory:
            buffer = cl.Buffer(lane.context, _SHARED, hostbuf=_as_if_writable(_bytes_of(dense)))
        else:
            self._held.append(lease := lane.pool.lease(dense.nbytes))
            buffer = lease.buffer
            if is_read:
                waits = dense.nbytes > _MOST_QUEUED_BYTES or not lane.is_in_order
                self._held.append(cl.enqueue_copy(lane.queue, buffer, _bytes_of(dense), is_blocking=waits))
        return _device_array(lane, shape, dense.dtype, strides, data=buffer)


def upload(lane: Lane, array: HostArray, *, keep_transposed: bool = False) -> Array:
    """A copy that is complete on return, without waiting for the queue."""
    dense, strides = _packed(array, keep_transposed)
    data = cl.Buffer(lane.context, _COPIED, hostbuf=_bytes_of(dense)) if dense.size else None
    return _device_array(lane, array.shape, array.dtype, strides, data=data)


def read(view: Array, queue: cl.CommandQueue | None = None) -> HostArray:
    """Any device view, on the host. pyopencl copies only dense ones, so this takes all between its ends."""
    if not view.size:
        return np.empty(view.shape, view.dtype)
    reaches = [stride * (size - 1) for stride, size in zip(view.strides, view.shape, strict=True)]
    start, end = (view.offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    source: Any = view.buffer if isinstance(view, PooledArray) else view.base_data  # this waits for its copy
    assert view.context is not None
    queue = view.queue or queue or cl.CommandQueue(view.context)
    if isinstance(source, cl.SVMPointer):  # which is copied only from its beginning
        start, span = 0, np.empty(end + view.dtype.itemsize, np.uint8)
        cl.enqueue_copy(queue, span, source, byte_count=span.size, wait_for=view.events)
    else:
        span = np.empty(end + view.dtype.itemsize - start, np.uint8)
        cl.enqueue_copy(queue, span, source, src_offset=start, wait_for=view.events)
    return np.ndarray(view.shape, view.dtype, span, view.offset - start, view.strides)


def new_result(lane: Lane, shape: tuple[int, ...], dtype: np.dtype[Any], allocator: Any) -> Array:
    """From the caller's allocator if there is one, and else from the queue's pool."""
    if allocator is not None or not (nbytes := math.prod(shape) * dtype.itemsize):
        return _device_array(lane, shape, dtype, allocator=allocator)
    lease = lane.pool.lease(nbytes)
    result: Any = _device_array(lane, shape, dtype, data=lease.buffer, kind=PooledArray)
    result.lease = lease
    return result  # type: ignore[no-any-return]


def _device_array(
    lane: Lane,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None = None,
    *,
    data: Any = None,
    allocator: Any = None,
    kind: type[Array] = Array,
) -> Array:
    """Array(), without the 60 us in which that checks its arguments."""
    strides = strides or _byte_strides(shape, dtype.itemsize)
    return kind(
        None, shape, dtype, "C", allocator, data, 0, strides,
        _fast=True, _size=math.prod(shape), _context=lane.context, _queue=lane.queue,
    )  # fmt: skip


def is_transposed(array: HostArray) -> bool:
    return array.ndim > 1 and not array.flags.c_contiguous and array.swapaxes(-1, -2).flags.c_contiguous


@lru_cache(maxsize=1024)
def _byte_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * stride for stride in dense_strides([size or 1 for size in shape]))


def _packed(array: HostArray, keep_transposed: bool) -> tuple[HostArray, tuple[int, ...] | None]:
    """The elements without gaps, and the array's strides over them unless those are C's."""
    transposed = keep_transposed and is_transposed(array)
    dense = np.asarray(array.swapaxes(-1, -2) if transposed else array, order="C")
    return dense if dense.flags.aligned else dense.copy(), array.strides if transposed else None


def _bytes_of(dense: HostArray) -> HostArray:
    return np.asarray(dense).reshape(-1).view(_BYTE)  # bfloat16 has no buffer format of its own


def _as_if_writable(raw: HostArray) -> Any:
    """pyopencl asks that of an input too, though no kernel writes to one."""
    if raw.flags.writeable:
        return raw
    alias: Any = (ctypes.c_uint8 * raw.size).from_address(raw.ctypes.data)
    alias.owner = raw
    return alias
