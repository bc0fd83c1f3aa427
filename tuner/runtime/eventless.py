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


@cache
def _enqueue_function() -> Any:
    # Looking through pyopencl's own module finds the loader that it is linked with.
    function = ctypes.CDLL("OpenCL" if sys.platform == "win32" else cl._cl.__file__).clEnqueueNDRangeKernel
    pointer, count = ctypes.c_void_p, ctypes.c_uint32
    function.argtypes = pointer, pointer, count, pointer, pointer, pointer, count, pointer, pointer
    return function


class EventlessLaunch:
    def __init__(self, kernel: cl.Kernel, launch: Launch) -> None:
        self._kernel, self._launch = kernel, launch
        axes = len(launch.global_size)
        sizes = ((ctypes.c_size_t * axes)(*size) for size in (launch.global_size, launch.local_size))
        self._arguments = kernel.int_ptr, axes, None, *sizes

    def __call__(self, queue: cl.CommandQueue, wait_for: Sequence[cl.Event]) -> None:
        count = len(wait_for)
        events = (ctypes.c_void_p * count)(*[event.int_ptr for event in wait_for]) if count else None
        if _enqueue_function()(queue.int_ptr, *self._arguments, count, events, None):
            # Nothing was enqueued. pyopencl meets the same refusal, and raises its usual error.
            sizes = self._launch.global_size, self._launch.local_size
            cl.enqueue_nd_range_kernel(queue, self._kernel, *sizes, None, wait_for)
