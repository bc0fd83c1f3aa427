"""Whether views of one device buffer share memory."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from pyopencl.array import Array

from tuner.operators import TensorInfo

_Layout = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and element size


def check_writable(name: str, view: TensorInfo) -> None:
    """Raises for a view in which two elements may be one."""
    reach = 0
    for stride, size in sorted((abs(s), n) for s, n in zip(view.strides, view.shape, strict=True) if n > 1):
        if stride <= reach and view.size:
            raise ValueError(
                f"{name} has strides {view.strides}, so it overlaps itself and cannot be written"
            )
        reach += stride * (size - 1)


def check_apart(out_name: str, out: Array, name: str, array: Array, *, may_be_out: bool) -> None:
    """For two views of one buffer."""
    if (may_be_out and _same_elements(array, out)) or not (out.size and array.size):
        return
    layouts = ((each.shape, each.strides, each.dtype.itemsize) for each in (array, out))
    if _overlap(*layouts, out.offset - array.offset):
        mend = "be that very view or lie apart" if may_be_out else "lie apart"
        raise ValueError(f"{out_name} overlaps {name}, but must {mend} from it")


def _same_elements(first: Array, second: Array) -> bool:
    """Whether the two views walk the same memory in the same order."""

    def walk(array: Array) -> list[tuple[int, int]]:
        axes = zip(array.shape, array.strides, strict=True)
        return [(array.offset, array.dtype.itemsize), *(axis for axis in axes if axis[0] > 1)]

    return first is second or walk(first) == walk(second)


@lru_cache(maxsize=1024)
def _overlap(first: _Layout, second: _Layout, distance: int) -> bool:
    # numpy solves this exactly from addresses alone, so the stand-ins need no memory behind them.
    starts = as_strided(np.zeros(8, np.uint8), (2, 8), (distance, 1))
    one, other = (
        as_strided(start.view(f"u{size}"), shape, strides)
        for start, (shape, strides, size) in zip(starts, (first, second), strict=True)
    )
    return bool(np.shares_memory(one, other))
