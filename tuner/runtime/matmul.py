"""Matrix multiplication, configured once or in one call."""

import numbers
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from tuner.operators import Config, TensorInfo, dtypes
from tuner.operators.activations import Activation
from tuner.operators.matmul import MATMUL, MatMulProblem
from tuner.operators.matmul.describe import MatMulCall
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import check_like
from tuner.runtime.configured import Configured
from tuner.runtime.functions import configured
from tuner.runtime.operands import Description, Operand, as_float32, info_of, queue_of, signature
from tuner.tables import TableSource


class MatMul(Configured[MatMulProblem]):
    """`activation(alpha * lhs @ rhs + beta * c + bias)`, configured from arrays or their descriptions.

    `adj_lhs` and `adj_rhs` transpose an operand's last two axes. Quantized operands need either `out_quant`
    or a float `out_dtype`. With `constant_rhs`, `rhs` is an array that must not change, and calls omit it.
    """

    _keeps_transposed = True

    def __init__(
        self,
        lhs: Description,
        rhs: Description,
        *,
        adj_lhs: bool = False,
        adj_rhs: bool = False,
        bias: Description | None = None,
        activation: str | Activation | None = None,
        alpha: float = 1.0,
        beta: float | None = None,
        c: Description | None = None,
        out: Description | None = None,
        out_dtype: DTypeLike | None = None,
        out_quant: tuple[float, int] | None = None,
        constant_rhs: bool = False,
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        call, views = _describe(
            lhs, rhs, adj_lhs=adj_lhs, adj_rhs=adj_rhs, bias=bias, activation=activation, alpha=alpha,
            beta=beta, c=c, out=out, out_dtype=out_dtype, out_quant=out_quant, constant_rhs=constant_rhs,
        )  # fmt: skip
        if constant_rhs and isinstance(getattr(rhs, "values", rhs), TensorInfo):
            raise TypeError("rhs is a description, but with constant_rhs=True it must be the array itself")
        self._has_bias, self._has_c, self._takes_c = "bias" in views, "c" in views, c is not None
        super().__init__(
            MATMUL,
            views,
            call.problem,
            in_place=["c"],
            constants={"rhs": rhs} if constant_rhs else {},  # type: ignore[dict-item]
            queue=queue or queue_of(lhs, rhs, bias, c, out),
            config=config,
            table=table,
        )

    @staticmethod
    def validate(lhs: Description, rhs: Description, **options: Any) -> TensorInfo:
        """Raises what configuring would, without a device. Gives the result's description."""
        described = {
            name: value for name, value in options.items() if name not in ("queue", "config", "table")
        }
        call, views = _describe(lhs, rhs, **described)
        call.problem(views)
        return views["out"]

    def __call__(
        self,
        lhs: Operand,
        rhs: Operand | None = None,
        *,
        bias: Operand | None = None,
        c: Operand | None = None,
        out: Operand | None = None,
        queue: cl.CommandQueue | None = None,
    ) -> Any:
        given = [out, lhs]
        if self._has_bias:
            given.append(bias)
        elif bias is not None:
            raise TypeError("bias is given, but the operator was configured without one")
        if self._has_c:
            given.append(c)
        elif c is not None and not self._takes_c:
            raise TypeError("c is given, but the operator was configured without it")
        if not self._constants:
            given.append(rhs)
        elif rhs is not None:
            raise TypeError("rhs is given, but with constant_rhs=True the operator already holds it")
        return self._run(given, queue)[0]


def matmul(
    lhs: Operand,
    rhs: Operand,
    *,
    adj_lhs: bool = False,
    adj_rhs: bool = False,
    bias: Operand | None = None,
    activation: str | Activation | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Operand | None = None,
    out: Operand | None = None,
    out_dtype: DTypeLike | None = None,
    out_quant: tuple[float, int] | None = None,
    queue: cl.CommandQueue | None = None,
) -> Any:
    """As MatMul, in one call. Host arrays give a host array; with a device array, it does not wait."""
    queue = queue or queue_of(lhs, rhs, bias, c, out)
    operator = configured(
        _configure,
        signature("lhs", lhs, keep_transposed=True),
        signature("rhs", rhs, keep_transposed=True),
        None if bias is None else signature("bias", bias),
        None if c is None else signature("c", c, keep_transposed=True),
        None if out is None else signature("out", out),
        *(adj_lhs, adj_rhs, activation, alpha, beta, out_dtype, out_quant, queue),
    )
    return operator(lhs, rhs, bias=bias, c=c, out=out, queue=queue)


def _configure(lhs: Description, rhs: Description, *options: Any) -> MatMul:
    names = "bias c out adj_lhs adj_rhs activation alpha beta out_dtype out_quant queue"
    return MatMul(lhs, rhs, **dict(zip(names.split(), options, strict=True)))


def _describe(
    lhs: Description,
    rhs: Description,
    *,
    adj_lhs: bool = False,
    adj_rhs: bool = False,
    bias: Description | None = None,
    activation: str | Activation | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Description | None = None,
    out: Description | None = None,
    out_dtype: DTypeLike | None = None,
    out_quant: tuple[float, int] | None = None,
    constant_rhs: bool = False,
) -> tuple[MatMulCall, dict[str, TensorInfo]]:
    """Gives the call's options, and its tensors in the order in which they run."""
    beta = float(c is not None) if beta is None else beta
    for name, number in (("alpha", alpha), ("beta", beta)):
        if not isinstance(number, numbers.Real):
            raise TypeError(f"{name} is {number!r}, but must be a number")
        as_float32(name, number)
    for name, flag in (("adj_lhs", adj_lhs), ("adj_rhs", adj_rhs), ("constant_rhs", constant_rhs)):
        if not isinstance(flag, int | np.bool_ | np.integer) or flag not in (0, 1):
            raise TypeError(f"{name} is {flag!r}, but must be True or False")
    if beta and c is None:
        raise ValueError(f"beta is {beta}, but there is no c for it to scale: pass c=")
    call = MatMulCall(
        bool(adj_lhs), bool(adj_rhs), float(alpha), float(beta), Activation.of(activation), bool(constant_rhs)
    )
    given: dict[str, Any] = {"lhs": lhs, "bias": bias, "c": c if beta else None, "rhs": rhs}
    views = {
        name: info_of(name, operand, keep_transposed=True)
        for name, operand in given.items()
        if operand is not None or name in ("lhs", "rhs")
    }
    target = None if out is None else info_of("out", out)
    quantization = Quantization.from_pair(out_quant) if out_quant is not None else None
    if target and views["lhs"].quantization:  # `out` can stand in for the two options
        quantization, out_dtype = quantization or target.quantization, out_dtype or target.dtype
    out_name = None if out_dtype is None else dtypes.name_of(dtypes.to_numpy(out_dtype))
    result = call.result(views["lhs"], views["rhs"], out_name, quantization)
    if target:
        check_like("out", target, result.shape, result.dtype)
        if target.quantization not in (None, result.quantization):
            raise ValueError(f"out has {target.quantization}, but the result has {result.quantization}")
        result = TensorInfo(target.shape, target.dtype, target.strides, target.offset, result.quantization)
    return call, {"out": result, **views}
