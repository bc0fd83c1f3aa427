"""Device memory that a queue keeps: for plans between their launches, and for host arrays in transit."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tuner.operators import Image, Scratch

_CHANNEL_TYPES = {
    1: cl.channel_type.UNSIGNED_INT8,
    2: cl.channel_type.UNSIGNED_INT16,
    4: cl.channel_type.UNSIGNED_INT32,
}
_KEPT_IMAGES = 8
MOST_STAGED_BYTES = 1 << 27


def allocate(context: cl.Context, need: Scratch | Image) -> cl.MemoryObject:
    if isinstance(need, Scratch):
        return cl.Buffer(context, cl.mem_flags.READ_WRITE, max(1, need.nbytes))
    layout = cl.ImageFormat(cl.channel_order.RGBA, _CHANNEL_TYPES[need.channel_bytes])
    return cl.create_image(context, cl.mem_flags.READ_WRITE, layout, shape=(need.width, need.height))


class Lane:
    """A queue, and the workspace that all plans on it share, one after another."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        if not isinstance(queue, cl.CommandQueue):
            raise TypeError(f"queue is a {type(queue).__name__}, but must be a pyopencl CommandQueue")
        self.queue = queue
        self.is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        # Whoever profiles wants each launch's own event.
        self.may_owe_events = not queue.properties
        self.context: cl.Context = queue.context
        self.device: cl.Device = queue.device
        self.place = (self.context.int_ptr, self.device.int_ptr)  # lanes of one place can share kernels
        self.itself = frozenset([self])
        self.handle = ctypes.c_void_p(queue.int_ptr)
        self.lock = threading.Lock()
        self.last_use: list[cl.Event] = []  # of the workspace, on a queue that is out of order
        self._buffers: dict[int, tuple[int, cl.MemoryObject]] = {}
        self._image = lru_cache(_KEPT_IMAGES)(lambda _, need, c=self.context: allocate(c, need))

    def borrow(self, needs: Sequence[Scratch | Image]) -> list[cl.MemoryObject]:
        """Memory for one plan. Hold the lock until it is enqueued, after `last_use`."""
        return [
            self._buffer(slot, need) if isinstance(need, Scratch) else self._image(slot, need)
            for slot, need in enumerate(needs)
        ]

    def staging(self, nbytes: int) -> Any:
        """A buffer for this queue alone. Once dropped, it serves again: drivers are slow to make new ones."""
        if nbytes > MOST_STAGED_BYTES or not self.is_in_order:
            return allocate(self.context, Scratch(nbytes))
        if self._pool.managed_bytes - self._pool.active_bytes > 3 * MOST_STAGED_BYTES:
            self._pool.free_held()
        return self._pool.allocate(nbytes)

    @cached_property
    def _pool(self) -> MemoryPool:
        return MemoryPool(ImmediateAllocator(self.queue))

    def _buffer(self, slot: int, need: Scratch) -> cl.MemoryObject:
        if slot not in self._buffers or self._buffers[slot][0] < need.nbytes:
            self._buffers[slot] = need.nbytes, allocate(self.context, need)
        return self._buffers[slot][1]


lane_of = lru_cache(maxsize=32)(Lane)
