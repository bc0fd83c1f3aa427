"""What the elementwise operators compute: in numpy, and as arguments for kernels/streaming/values.h."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tuner.operators import dtypes
from tuner.operators.activations import Activation
from tuner.operators.dtypes import HostArray
from tuner.operators.quantization import Quantization

ALL_DTYPES = (*dtypes.FLOATS, "u8", "s16", "s32", "u32", *dtypes.QUANTIZED.values())


class Operation(NamedTuple):
    """kernels/streaming/elementwise.cl has an expression of the same name."""

    name: str
    formula: Callable[[HostArray, HostArray], Any]
    dtypes: tuple[str, ...] = ALL_DTYPES
    ulps: float = 0.0  # how far OpenCL lets a float32 result be from the true one, if not rounded correctly
    wraps: bool = True  # signed integers give the same bits as unsigned ones, whose overflow C defines


def _divide(x: HostArray, y: HostArray) -> Any:
    if x.dtype.kind == "f":
        return x / y
    return np.where(y == 0, 0, x / y).astype(np.int64).astype(x.dtype)  # float64 is exact enough to truncate


OPERATIONS = (
    Operation("add", np.add),
    Operation("subtract", np.subtract),
    Operation("multiply", np.multiply),
    Operation("squared_difference", lambda x, y: np.square(x - y)),
    Operation("maximum", np.maximum, wraps=False),
    Operation("minimum", np.minimum, wraps=False),
    Operation("divide", _divide, (*dtypes.FLOATS, "s32"), ulps=2.5, wraps=False),
    Operation("power", np.power, dtypes.FLOATS, ulps=16),
)


def _scale(quantization: Quantization) -> HostArray:
    return np.asarray(quantization.scale, np.float32)


def dequantize(stored: HostArray, quantization: Quantization) -> HostArray:
    return (stored.astype(np.float32) - quantization.zero_point) * _scale(quantization)


def quantize(real: HostArray, quantization: Quantization, activation: Activation, dtype: Any) -> HostArray:
    low, high = activation.clamp(quantization, dtype)
    steps = real / _scale(quantization) + np.float32(quantization.zero_point)
    return np.asarray(np.fmin(np.fmax(np.rint(steps), low), high)).astype(dtype)


def is_moderate(*values: Any) -> bool:
    """Whether quantized arithmetic with these scales and numbers stays far from float32's limits."""
    return all(value == 0 or 2.0**-30 <= abs(value) <= 2.0**30 for value in values)


def decoding(quantization: Quantization | None) -> HostArray:
    """A decoding_t."""
    return np.array((quantization.scale, quantization.zero_point) if quantization else (1, 0), np.float32)


def encoding(quantization: Quantization | None, activation: Activation, dtype: np.dtype[Any]) -> HostArray:
    """An encoding_t."""
    if quantization is None:
        with np.errstate(over="ignore"):
            return np.array([activation.a, activation.b, 0, 0, 0, 0, 0, 0], np.float32)
    scale, zero_point = float(_scale(quantization)), quantization.zero_point
    # A power of two changes no rounding. This one keeps the division clear of overflow and underflow.
    prescale = 1.0 if is_moderate(scale) else 2.0 ** min(max(-math.frexp(scale)[1], -100), 100)
    divisor = np.float32(scale * prescale)
    lowest, highest = ((stored - zero_point) * divisor for stored in activation.clamp(quantization, dtype))
    return np.array([0, 0, prescale, lowest, highest, divisor, 1 / divisor, zero_point], np.float32)
