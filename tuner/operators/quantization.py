"""How stored integers stand for real numbers: real = scale * (q - zero_point)."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tuner.operators import dtypes


class Quantization(NamedTuple):
    scale: float | tuple[float, ...]  # a tuple has one for each output column of a matmul
    zero_point: int = 0

    @classmethod
    def checked(cls, scale: Any, zero_point: Any, name: str) -> Quantization:
        """From a caller's values, with each scale rounded to float32, as the kernels take it."""
        try:
            with np.errstate(over="ignore"):
                scales = np.asarray(scale, np.float32)
            zero = operator.index(zero_point)
        except TypeError, ValueError:
            raise TypeError(
                f"{name} needs a float scale and an integer zero point, not {scale!r} and {zero_point!r}"
            ) from None
        if scales.ndim > 1 or not scales.size or not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError(f"{name}'s scale is {scale!r}, but must be a positive float32 or a list of them")
        return cls(scales.item() if scales.size == 1 else tuple(scales.tolist()), zero)

    @classmethod
    def from_pair(cls, pair: Any, name: str = "out_quant") -> Quantization:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{name} is {pair!r}, but must be a pair (scale, zero_point)")
        return cls.checked(pair[0], pair[1], name)

    def check_fits(self, dtype: np.dtype[Any], name: str, *, per_column: bool = False) -> None:
        stored = dtypes.name_of(dtype)
        if stored not in dtypes.QUANTIZED:
            raise TypeError(f"{name} is quantized, so it must be uint8, int8 or int16, not {dtype}")
        low, high = (0, 0) if stored == "s16" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= self.zero_point <= high:
            raise ValueError(f"{name}'s zero point is {self.zero_point}, but {dtype} allows {low} to {high}")
        if isinstance(self.scale, tuple) and not per_column:
            raise ValueError(f"{name} has {len(self.scale)} scales, but must have one")

    def quantize(self, real: float, dtype: np.dtype[Any]) -> int:
        """The stored value nearest to `real`, ties away from zero."""
        limits = np.iinfo(dtype)
        with np.errstate(over="ignore"):
            steps = float(np.clip(np.divide(real, self.scale, dtype=np.float32), -(2.0**20), 2.0**20))
        nearest = int(math.copysign(math.floor(abs(steps) + 0.5), steps))
        return min(max(nearest + self.zero_point, limits.min), limits.max)
