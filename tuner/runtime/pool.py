"""Device buffers that serve again: a new one costs NVIDIA's driver 0.5 ms, and a CPU its page faults.

A queue that is in order may reuse a buffer as soon as Python drops it, provided that no other queue can have
work on it. So a buffer returns to its pool only if nobody but that queue's operators ever held it.
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import pyopencl as cl
from pyopencl.array import Array

_MOST_IDLE_BYTES = 1 << 30
_SIZE_BITS = 4  # sizes are rounded up to so many leading bits, so that near ones share buffers
_pools: WeakValueDictionary[int, Pool] = WeakValueDictionary()


class Pool:
    """It has no lock, since the garbage collector may give a buffer back in the midst of anything."""

    def __init__(self, queue: cl.CommandQueue, is_in_order: bool) -> None:
        self.queue, self._context = queue, queue.context
        self.limit = min(_MOST_IDLE_BYTES, queue.device.global_mem_size // 16) if is_in_order else 0
        self.idle_bytes = 0
        self._idle: defaultdict[int, list[cl.Buffer]] = defaultdict(list)
        _pools[id(self)] = self

    def lease(self, nbytes: int) -> Lease:
        spare_bits = max(0, nbytes.bit_length() - _SIZE_BITS)
        size = -(-nbytes >> spare_bits) << spare_bits
        if size > self.limit:
            return Lease(self._allocate(nbytes), nbytes, None)
        try:
            buffer = self._idle[size].pop()
            self.idle_bytes -= size
        except IndexError:
            self._limit_all()
            buffer = self._allocate(size)
        return Lease(buffer, size, self)

    def give_back(self, buffer: cl.Buffer, size: int) -> None:
        if self.idle_bytes + size > self.limit:  # the sizes in use have moved on
            self._empty()
        self._idle[size].append(buffer)
        self.idle_bytes += size

    def _limit_all(self) -> None:
        """A program that makes a queue for each request must not keep a full pool for each."""
        others = [pool for ref in _pools.valuerefs() if (pool := ref()) and pool is not self]
        if sum(pool.idle_bytes for pool in others) > self.limit:
            for pool in others:
                pool._empty()

    def _empty(self) -> None:
        self._idle, self.idle_bytes = defaultdict(list), 0

    def _allocate(self, size: int) -> cl.Buffer:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)


class Lease:
    """When this is dropped, its buffer goes back to `pool`, or to the driver if that is None."""

    def __init__(self, buffer: cl.Buffer, size: int, pool: Pool | None) -> None:
        self.buffer, self.size, self.pool = buffer, size, pool

    def __del__(self) -> None:
        if self.pool:
            self.pool.give_back(self.buffer, self.size)


def _sharing_lease(make_view: Callable[..., Any]) -> Any:
    def method(self: PooledArray, *arguments: Any, **named: Any) -> Any:
        view = make_view(self.unwatched(), *arguments, **named)
        if type(view) is PooledArray and view.buffer is self.buffer:
            view.lease = self.lease
        else:  # indexing by an array launches a kernel
            self.keep_from_pool()
        return view

    return method


class PooledArray(Array):
    """An array that notices when its buffer is taken out, as it must be for any other kernel or copy."""

    lease: Lease | None = None

    @property
    def base_data(self) -> Any:
        self.keep_from_pool()
        return self.buffer

    @base_data.setter
    def base_data(self, buffer: Any) -> None:
        self.buffer = buffer

    def keep_from_pool(self) -> None:
        if self.lease:
            self.lease.pool = None

    def buffer_for(self, queue: cl.CommandQueue) -> Any:
        """For an operator on this queue, which keeps it no longer than it keeps the array."""
        pool = self.lease and self.lease.pool
        return self.buffer if pool and (pool.queue is queue or pool.queue == queue) else self.base_data

    def unwatched(self) -> PooledArray:
        """The same array, for a use that ends while this one lives."""
        twin = copy.copy(self)
        twin.lease = None
        return twin

    def get(self, *arguments: Any, **named: Any) -> Any:
        return Array.get(self.unwatched(), *arguments, **named)

    __getitem__ = _sharing_lease(Array.__getitem__)
    reshape = _sharing_lease(Array.reshape)
    squeeze = _sharing_lease(Array.squeeze)
    transpose = _sharing_lease(Array.transpose)
    view = _sharing_lease(Array.view)
