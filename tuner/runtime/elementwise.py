"""The elementwise operators, configured once or in one call."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyopencl as cl

from tuner.operators import Config, TensorInfo, dtypes
from tuner.operators.activations import IDENTITY, Activation
from tuner.operators.quantization import Quantization
from tuner.operators.streaming.elementwise import ELEMENTWISE, ElementwiseProblem
from tuner.operators.streaming.walks import Placement, Walk
from tuner.operators.tensors import check_like, check_operand
from tuner.runtime.aliasing import check_writable
from tuner.runtime.configured import Configured, Views
from tuner.runtime.functions import configured
from tuner.runtime.operands import Description, Operand, as_float32, info_of, queue_of, signature
from tuner.tables import TableSource

_NUMBERS = (int, float, np.integer, np.floating)


class Elementwise(Configured[ElementwiseProblem]):
    """`activation(operation(lhs, rhs))` with numpy's broadcasting, configured from arrays or descriptions.

    One operand may be a number, which is then fixed. Quantized operands need `out_quant`.
    """

    _name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls._name = name or cls._name

    def __init__(
        self,
        lhs: Description | float,
        rhs: Description | float,
        *,
        activation: str | Activation | None = None,
        out: Description | None = None,
        out_quant: tuple[float, int] | None = None,
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        views, problem_of = _describe(self._name, lhs, rhs, activation, out, out_quant)
        super().__init__(
            ELEMENTWISE[self._name],
            views,
            problem_of,
            in_place=("lhs", "rhs"),
            queue=queue or queue_of(lhs, rhs, out),
            config=config,
            table=table,
        )
        self._number = lhs if "lhs" not in views else rhs if "rhs" not in views else None

    @classmethod
    def validate(
        cls,
        lhs: Description | float,
        rhs: Description | float,
        *,
        activation: str | Activation | None = None,
        out: Description | None = None,
        out_quant: tuple[float, int] | None = None,
    ) -> TensorInfo:
        """Raises what configuring would, without a device. Gives the result's description."""
        views, problem_of = _describe(cls._name, lhs, rhs, activation, out, out_quant)
        problem_of(views)
        return views["out"]

    def __call__(
        self,
        lhs: Operand | float,
        rhs: Operand | float,
        *,
        out: Operand | None = None,
        queue: cl.CommandQueue | None = None,
    ) -> Any:
        if self._number is None:
            return self._run((out, lhs, rhs), queue)[0]
        name, number, tensor = ("rhs", rhs, lhs) if "lhs" in self._views else ("lhs", lhs, rhs)
        if number is not self._number and _key_of(name, number) != _key_of(name, self._number):
            raise ValueError(
                f"{name} must be {self._number!r}, as the operator was configured: "
                f"for a number that changes, call tuner.{self._name} or pass an array of one element"
            )
        return self._run((out, tensor), queue)[0]


class Add(Elementwise, name="add"):
    """`lhs + rhs`"""


class Subtract(Elementwise, name="subtract"):
    """`lhs - rhs`"""


class Multiply(Elementwise, name="multiply"):
    """`lhs * rhs`"""


class Divide(Elementwise, name="divide"):
    """`lhs / rhs`. Integers truncate toward zero, and give 0 for a divisor of 0."""


class Maximum(Elementwise, name="maximum"):
    """The larger of `lhs` and `rhs`, or NaN if either is."""


class Minimum(Elementwise, name="minimum"):
    """The smaller of `lhs` and `rhs`, or NaN if either is."""


class SquaredDifference(Elementwise, name="squared_difference"):
    """`(lhs - rhs) ** 2`"""


class Power(Elementwise, name="power"):
    """`lhs ** rhs`, as C's pow()."""


def _one_call(kind: type[Elementwise]) -> Callable[..., Any]:
    def configure(lhs: Any, rhs: Any, out: Any, activation: Any, out_quant: Any, queue: Any) -> Elementwise:
        lhs, rhs = (key[0] if type(key) is tuple else key for key in (lhs, rhs))
        return kind(lhs, rhs, activation=activation, out=out, out_quant=out_quant, queue=queue)

    def function(
        lhs: Operand | float,
        rhs: Operand | float,
        *,
        activation: str | Activation | None = None,
        out: Operand | None = None,
        out_quant: tuple[float, int] | None = None,
        queue: cl.CommandQueue | None = None,
    ) -> Any:
        queue = queue or queue_of(lhs, rhs, out)
        target = None if out is None else signature("out", out)
        operator = configured(
            configure, _key_of("lhs", lhs), _key_of("rhs", rhs), target, activation, out_quant, queue
        )
        return operator(lhs, rhs, out=out, queue=queue)

    function.__name__ = function.__qualname__ = kind._name
    function.__doc__ = f"{kind.__doc__}\n\nAs {kind.__name__}, in one call."
    return function


add = _one_call(Add)
subtract = _one_call(Subtract)
multiply = _one_call(Multiply)
divide = _one_call(Divide)
maximum = _one_call(Maximum)
minimum = _one_call(Minimum)
squared_difference = _one_call(SquaredDifference)
power = _one_call(Power)


def _key_of(name: str, operand: Any) -> Any:
    """An array's signature, or a number and its sign, since 0.0 equals -0.0."""
    if not isinstance(operand, _NUMBERS):
        return signature(name, operand)
    if operand != operand:
        return math.nan, False  # this one object, which a tuple takes to equal itself
    return operand, operand == 0 and math.copysign(1, operand) < 0


def _describe(
    operation: str, lhs: Any, rhs: Any, activation: Any, out: Any, out_quant: Any
) -> tuple[Views, Callable[[Views], ElementwiseProblem]]:
    """Gives the tensors in the order in which they run, and what makes their problem."""
    given = {"lhs": lhs, "rhs": rhs}
    inputs = {name: info_of(name, value) for name, value in given.items() if not isinstance(value, _NUMBERS)}
    if not inputs:
        raise TypeError("lhs and rhs are both numbers, but one must be an array")
    for name, info in inputs.items():
        check_operand(name, info, ELEMENTWISE[operation].operation.dtypes)
    first, *others = inputs.values()
    if others and others[0].dtype_name != first.dtype_name:
        quantized = first.quantization or others[0].quantization
        mend = "quantize both alike" if quantized else f"use rhs.astype({first.dtype.name!r})"
        raise TypeError(f"rhs is {others[0].dtype_name}, but must be {first.dtype_name} as lhs is: {mend}")
    try:
        shape = np.broadcast_shapes(*(info.shape for info in inputs.values()))
    except ValueError:
        raise ValueError(
            f"rhs has shape {others[0].shape}, which does not broadcast with lhs's {first.shape}: "
            "counted from the last axis, sizes must be equal or 1"
        ) from None

    result = TensorInfo(shape, first.dtype) if out is None else info_of("out", out)
    check_like("out", result, shape, first.dtype)
    check_writable("out", result)
    result = replace(result, quantization=_result_quantization(first, result, out_quant))
    activation = Activation.of(activation)
    if activation != IDENTITY and not (first.quantization or first.dtype_name in dtypes.FLOATS):
        raise ValueError(f"activation is {activation.name!r}, but a result of {first.dtype} takes none")
    constant = next(((n, _number(n, v, first)) for n, v in given.items() if n not in inputs), None)

    return {"out": result, **inputs}, partial(_problem, constant, activation)


def _result_quantization(operand: TensorInfo, result: TensorInfo, out_quant: Any) -> Quantization | None:
    quantization = result.quantization if out_quant is None else Quantization.from_pair(out_quant)
    if result.quantization not in (None, quantization):
        raise ValueError(f"out has {result.quantization}, but out_quant is {out_quant}")
    if operand.quantization and not quantization:
        raise ValueError("out_quant is missing: quantized operands need out_quant=(scale, zero_point)")
    if quantization and not operand.quantization:
        name = "out" if out_quant is None else "out_quant"
        raise TypeError(f"{name} asks for a quantized result, so the operands must be tuner.Quantized")
    return quantization


def _number(name: str, value: Any, tensor: TensorInfo) -> float:
    if tensor.quantization or tensor.dtype_name in dtypes.FLOATS:
        if tensor.quantization and value != value:
            raise ValueError(f"{name} is NaN, but a quantized result needs a real number")
        return as_float32(name, value)
    limits = np.iinfo(tensor.dtype)
    if not (limits.min <= value <= limits.max and value == int(value)):
        raise ValueError(
            f"{name} is {value!r}, but with {tensor.dtype} it must be a whole number from {limits.min} "
            f"to {limits.max}: or cast the array, as in astype(np.float32)"
        )
    return int(value)


def _problem(constant: tuple[str, float] | None, activation: Activation, views: Views) -> ElementwiseProblem:
    out = views["out"]
    for name, view in views.items():
        if view.quantization:
            view.quantization.check_fits(view.dtype, name)
    if out.quantization:
        activation.clamp(out.quantization, out.dtype)
    tensors = [views.get(name, TensorInfo((), out.dtype)) for name in ("out", "lhs", "rhs")]
    return ElementwiseProblem.walking(
        Walk.of(out.shape, *(Placement(view.strides_for(out.shape), view.offset) for view in tensors)),
        out.dtype_name,
        constant=constant,
        quantizations=tuple(view.quantization for view in tensors),
        activation=activation,
    )
