"""A queue as the runtime knows it, and the device memory that its plans use between their launches."""

import ctypes
import threading
from collections.abc import Sequence
from functools import lru_cache

import pyopencl as cl

from tuner.operators import Image, Scratch
from tuner.runtime.pool import Pool

_CHANNEL_TYPES = {
    1: cl.channel_type.UNSIGNED_INT8,
    2: cl.channel_type.UNSIGNED_INT16,
    4: cl.channel_type.UNSIGNED_INT32,
}
_KEPT_IMAGES = 8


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
        self.handle = ctypes.c_void_p(queue.int_ptr)
        self.pool = Pool(queue, self.is_in_order)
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

    def _buffer(self, slot: int, need: Scratch) -> cl.MemoryObject:
        if slot not in self._buffers or self._buffers[slot][0] < need.nbytes:
            self._buffers[slot] = need.nbytes, allocate(self.context, need)
        return self._buffers[slot][1]


lane_of = lru_cache(maxsize=32)(Lane)
