"""Launch a kernel without asking for its event, which pyopencl always does.

On an H100 an empty launch takes 3.9 us of the device's time with an event, and 1.7 us without.
"""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyopencl as cl

from tuner.operators import Launch
from tuner.runtime.workspace import Lane


@cache
def _enqueue_function() -> Any:
    # Looking through pyopencl's own module finds the loader that it is linked with.
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else cl._cl.__file__).clEnqueueNDRangeKernel


class EventlessLaunch:
    """Its arguments have their C types already: converting them by `argtypes` would double the cost."""

    def __init__(self, kernel: cl.Kernel, launch: Launch) -> None:
        self._kernel, self._launch, self._function = kernel, launch, _enqueue_function()
        self._handle, self._axes = ctypes.c_void_p.from_param(kernel.int_ptr), len(launch.global_size)
        sizes = ctypes.c_size_t * self._axes
        self._items = ctypes.byref(sizes(*launch.global_size))
        self._group = ctypes.byref(sizes(*launch.local_size))

    def enqueue(self, lane: Lane, wait_for: Sequence[cl.Event]) -> None:
        count = len(wait_for)
        events = (ctypes.c_void_p * count)(*[event.int_ptr for event in wait_for]) if count else None
        if self._function(
            lane.handle, self._handle, self._axes, None, self._items, self._group, count, events, None
        ):
            # Nothing was enqueued. pyopencl meets the same refusal, and raises its usual error.
            sizes = self._launch.global_size, self._launch.local_size
            cl.enqueue_nd_range_kernel(lane.queue, self._kernel, *sizes, None, wait_for)
