"""Descriptions of tensors: everything that validating and planning need, and no memory."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tuner.operators import dtypes
from tuner.operators.quantization import Quantization

MAX_RANK = 6
MAX_ALIGNMENT = 16  # elements: no kernel moves more at once


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A tensor's shape and dtype and, for a view, its strides and offset in elements."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    offset: int
    quantization: Quantization | None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        quantization: Quantization | None = None,
    ) -> None:
        try:
            shape = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(f"shape must be a sequence of integers, not {shape!r}") from None
        if any(size < 0 for size in shape):
            raise ValueError(f"shape {shape} has a negative size")
        strides = dense_strides(shape) if strides is None else tuple(strides)
        if len(strides) != len(shape):
            raise ValueError(f"strides {strides} must have one entry for each axis of shape {shape}")
        self.__dict__.update(
            shape=shape,
            dtype=dtypes.to_numpy(dtype),
            strides=strides,
            offset=offset,
            quantization=quantization,
        )

    @property
    def dtype_name(self) -> str:
        return dtypes.name_of(self.dtype, quantized=self.quantization is not None)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.size or all(size == 1 or stride == dense for size, stride, dense in axes)

    def strides_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The strides that read this tensor as if it were broadcast to `shape`."""
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(self.shape)) + tuple(own)


@dataclass(frozen=True)
class Tensor:
    """A tensor that an operator takes or gives, and what its kernels do with it."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    role: Literal["in", "out", "inout"] = "in"

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype)


def check_operand(name: str, info: TensorInfo, allowed: Sequence[str]) -> None:
    """Raises unless an operator that takes the `allowed` dtypes can take this tensor."""
    if len(info.shape) > MAX_RANK:
        raise ValueError(f"{name} has {len(info.shape)} axes, but may have at most {MAX_RANK}")
    if info.dtype_name in allowed:
        return
    if info.quantization is None and dtypes.name_of(info.dtype, quantized=True) in allowed:
        mend = f"wrap it in tuner.Quantized({name}, scale, zero_point)"
    else:
        cast = "s32" if info.dtype.kind in "iu" and "s32" in allowed else allowed[0]
        mend = f"cast it, as in {name}.astype(np.{dtypes.to_numpy(cast)})"
    found = info.dtype_name if info.quantization else info.dtype
    raise TypeError(f"{name} is {found}, but must be one of {', '.join(allowed)}: {mend}")


def check_like(name: str, info: TensorInfo, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if info.shape != shape:
        raise ValueError(f"{name} has shape {info.shape}, but must have shape {shape}")
    if info.dtype != dtype:
        raise TypeError(f"{name} is {info.dtype}, but must be {dtype}: use {name}.astype({dtype.name!r})")


def merge_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """Drops axes of size one, and joins neighbours that every tensor walks as one.

    `strides` has an entry for each tensor. Gives the shorter shape and each tensor's strides for it.
    """
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            size *= axes.pop()[0]
        axes.append((size, steps))
    return tuple(size for size, _ in axes), [
        tuple(steps[tensor] for _, steps in axes) for tensor in range(len(strides))
    ]


def alignment(*counts: int) -> int:
    """The widest vector, in elements, that divides all these offsets, strides and sizes."""
    return math.gcd(MAX_ALIGNMENT, *counts)
