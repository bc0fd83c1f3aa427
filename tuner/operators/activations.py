"""Activations, which matmul and the elementwise operators fuse. kernels/activation.h has their code."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tuner.operators.dtypes import HostArray
from tuner.operators.quantization import Quantization


class _Definition(NamedTuple):
    formula: Callable[[HostArray, float, float], Any]
    constants: dict[str, float | None]  # those it takes, with their defaults


def _logistic(x: HostArray) -> Any:
    return np.exp(-np.logaddexp(0, -x))


_erfc = np.vectorize(math.erfc, otypes=[float])
_DEFINITIONS = {
    "identity": _Definition(lambda x, a, b: x, {}),
    "relu": _Definition(lambda x, a, b: np.maximum(x, 0), {}),
    "bounded_relu": _Definition(lambda x, a, b: np.minimum(a, np.maximum(x, 0)), {"a": 6.0}),
    "lu_bounded_relu": _Definition(lambda x, a, b: np.minimum(a, np.maximum(x, b)), {"a": None, "b": None}),
    "leaky_relu": _Definition(lambda x, a, b: np.where(x >= 0, x, a * x), {"a": 0.01}),
    "soft_relu": _Definition(lambda x, a, b: np.logaddexp(0, x), {}),
    "elu": _Definition(lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)), {"a": 1.0}),
    "logistic": _Definition(lambda x, a, b: _logistic(x), {}),
    "tanh": _Definition(lambda x, a, b: a * np.tanh(b * x), {"a": 1.0, "b": 1.0}),
    "abs": _Definition(lambda x, a, b: np.abs(x), {}),
    "square": _Definition(lambda x, a, b: x * x, {}),
    "sqrt": _Definition(lambda x, a, b: np.sqrt(x), {}),
    "linear": _Definition(lambda x, a, b: a * x + b, {"a": None, "b": None}),
    "hard_swish": _Definition(lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6, {}),
    "swish": _Definition(lambda x, a, b: x * _logistic(a * x), {"a": 1.0}),
    "gelu": _Definition(lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2, {}),
    "gelu_tanh": _Definition(
        lambda x, a, b: x * _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), {}
    ),
}
NAMES = tuple(_DEFINITIONS)
_CLAMPS = ("identity", "relu", "bounded_relu", "lu_bounded_relu")


@dataclass(frozen=True, init=False)
class Activation:
    """An activation by name, with the constants `a` and `b` where it has them."""

    name: str
    a: float
    b: float

    def __init__(self, name: str, a: float | None = None, b: float | None = None) -> None:
        if name not in NAMES:
            raise ValueError(f"activation is {name!r}, but must be one of {', '.join(NAMES)}")
        takes = _DEFINITIONS[name].constants
        for letter, given in (("a", a), ("b", b)):
            if given is not None and letter not in takes:
                raise ValueError(f"activation {name!r} takes no constant {letter}")
            value = takes.get(letter, 0.0) if given is None else given
            if not isinstance(value, numbers.Real) or math.isnan(value):
                raise ValueError(f"activation {name!r} needs a number: Activation({name!r}, {letter}=...)")
            self.__dict__[letter] = float(value)
        self.__dict__["name"] = name
        if name in ("bounded_relu", "lu_bounded_relu") and self.a < self.b:
            raise ValueError(f"activation {name!r}: a is the upper bound, but {self.a} is below {self.b}")

    @classmethod
    def of(cls, activation: str | Activation | None) -> Activation:
        if activation is None:
            return IDENTITY
        return activation if isinstance(activation, Activation) else cls(activation)

    @property
    def kernel_name(self) -> str:
        """The value for -DACTIVATION."""
        return f"activation_{self.name}"

    def apply(self, x: HostArray) -> HostArray:
        """The reference, in float64."""
        with np.errstate(all="ignore"):
            return np.asarray(_DEFINITIONS[self.name].formula(x.astype(np.float64), self.a, self.b))

    def clamp(self, quantization: Quantization, dtype: np.dtype[Any]) -> tuple[int, int]:
        """The lowest and highest stored value of a quantized result."""
        if self.name not in _CLAMPS:
            raise ValueError(
                f"activation is {self.name!r}, but a quantized result takes {', '.join(_CLAMPS)}"
            )
        low, high = self.apply(np.array([-np.inf, np.inf]))
        return quantization.quantize(low, dtype), quantization.quantize(high, dtype)


IDENTITY = Activation("identity")
