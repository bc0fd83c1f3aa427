"""Kernel objects, without the costs that pyopencl adds to them."""

import os
import weakref
from collections import deque
from functools import cache, lru_cache

import platformdirs
import pyopencl as cl

_MOST_SPARES = 64  # each holds 13 kB, and growing shapes leave one program after another behind


def lease_kernel(program: cl.Program, name: str, holder: object) -> cl.Kernel:
    """A kernel object that is `holder`'s alone while that lives. Its arguments are all yet to be set.

    pyopencl spends 0.2 ms on each new one. Without its disk cache, it also never frees its wrapper's source.
    """
    spares = _spares(program, name)
    try:
        kernel = spares.pop()
    except IndexError:
        _avoid_unusable_cache()
        kernel = cl.Kernel(program, name)
    weakref.finalize(holder, spares.append, kernel)
    return kernel


def set_value(kernel: cl.Kernel, index: int, value: bytes) -> None:
    """Kernel.set_arg() first tries it as each kind of memory, which takes 10 us of C++ exceptions."""
    kernel._set_arg_buf(index, value)  # type: ignore[attr-defined]


@lru_cache(maxsize=512)
def _spares(program: cl.Program, name: str) -> deque[cl.Kernel]:
    return deque(maxlen=_MOST_SPARES)


@cache
def _avoid_unusable_cache() -> None:
    """pyopencl keeps each kernel's Python wrapper on disk, and raises where it cannot."""
    folder = platformdirs.user_cache_path("pytools", "pytools")
    existing = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        cl._PYOPENCL_NO_CACHE = True
