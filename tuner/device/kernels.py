"""Make kernel objects, even where the home folder is read-only."""

import os
from functools import cache

import platformdirs
import pyopencl as cl


def make_kernel(program: cl.Program, name: str) -> cl.Kernel:
    _spare_unusable_cache()
    return cl.Kernel(program, name)


@cache
def _spare_unusable_cache() -> None:
    """pyopencl keeps each kernel's Python wrapper on disk, and raises where it cannot."""
    folder = platformdirs.user_cache_path("pytools", "pytools")
    existing = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        cl._PYOPENCL_NO_CACHE = True
