"""Check a call's tensors, and reduce them to a problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.operators import dtypes
from tuner.operators.activations import Activation
from tuner.operators.matmul.problem import (
    BYTE_TYPES,
    DEQUANTIZED_TYPES,
    OPERAND_TYPES,
    Epilogue,
    Layout,
    MatMulProblem,
    Scaling,
    View,
)
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import TensorInfo, alignment, check_like, check_operand, merge_axes


@dataclass(frozen=True)
class MatMulCall:
    """A call's options. Its tensors are `lhs`, `rhs`, `out`, and `bias` and `c` where it has them."""

    adj_lhs: bool
    adj_rhs: bool
    alpha: float
    beta: float
    activation: Activation
    constant_rhs: bool

    def result(
        self, lhs: TensorInfo, rhs: TensorInfo, out_dtype: str | None, out_quant: Quantization | None
    ) -> TensorInfo:
        """The dense result of these operands."""
        for name, operand in (("lhs", lhs), ("rhs", rhs)):
            check_operand(name, operand, OPERAND_TYPES)
            if not operand.shape:
                raise ValueError(f"{name} is a scalar, but must have at least one axis")
        quantized = lhs.quantization is not None
        if quantized != (rhs.quantization is not None):
            raise TypeError(f"lhs is {lhs.dtype_name} and rhs is {rhs.dtype_name}: quantize both or neither")
        if not quantized:
            check_like("rhs", rhs, rhs.shape, lhs.dtype)
            if out_quant or out_dtype not in (None, lhs.dtype_name):
                raise TypeError(f"out_quant and out_dtype are for quantized operands, not {lhs.dtype}")
        elif out_quant is None and out_dtype not in DEQUANTIZED_TYPES:
            raise ValueError(
                "quantized operands need out_quant=(scale, zero_point), or a float32 or float16 out_dtype"
            )
        elif out_quant and out_dtype and dtypes.stored_as(out_dtype) not in ("u8", "s8"):
            raise ValueError(f"out_dtype is {out_dtype}, but with out_quant it must be uint8 or int8")

        (*lhs_batch, m, k), _ = self._matrices(lhs, "lhs")
        (*rhs_batch, rhs_k, n), _ = self._matrices(rhs, "rhs")
        if k != rhs_k:
            raise ValueError(
                f"lhs {lhs.shape} has K = {k}, but rhs {rhs.shape} has K = {rhs_k}: "
                f"they must agree (adj_lhs is {self.adj_lhs} and adj_rhs is {self.adj_rhs})"
            )
        try:
            batch = np.broadcast_shapes(tuple(lhs_batch), tuple(rhs_batch))
        except ValueError:
            raise ValueError(
                f"the batch axes of lhs {lhs.shape} and rhs {rhs.shape} do not broadcast"
            ) from None
        shape = (*batch, *[m] * (len(lhs.shape) > 1), *[n] * (len(rhs.shape) > 1))
        return TensorInfo(shape, out_dtype or lhs.dtype, quantization=out_quant)

    def problem(self, views: Mapping[str, TensorInfo]) -> MatMulProblem:
        """`out` must have the shape and dtype that result() gives."""
        lhs, rhs, out = views["lhs"], views["rhs"], views["out"]
        (*lhs_batch, m, k), lhs_strides = self._matrices(lhs, "lhs")
        (*rhs_batch, _, n), rhs_strides = self._matrices(rhs, "rhs")
        batch_shape = np.broadcast_shapes(tuple(lhs_batch), tuple(rhs_batch))
        self._check_addends(views, n)

        def as_matrices(view: TensorInfo) -> Sequence[int]:
            """Its strides when it is broadcast to the result, with the axes of 1-D operands put back."""
            strides = list(view.strides_for(out.shape))
            if len(rhs.shape) == 1:
                strides.append(0)
            if len(lhs.shape) == 1:
                strides.insert(-1, 0)
            return strides

        c, bias = views.get("c", out), views.get("bias", TensorInfo((), out.dtype))
        m, layout = _fold(
            batch_shape,
            m,
            [lhs_strides, rhs_strides, as_matrices(out), as_matrices(c), bias.strides_for((1, n))],
            [tensor.offset for tensor in (lhs, rhs, out, c, bias)],
        )
        return MatMulProblem(
            m=m,
            n=n,
            k=k,
            batch=math.prod(layout.batch_shape),
            dtype=lhs.dtype_name,
            rhs_dtype=rhs.dtype_name,
            out_dtype=out.dtype_name,
            adj_lhs=_is_transposed(layout.lhs, self.adj_lhs),
            adj_rhs=_is_transposed(layout.rhs, self.adj_rhs),
            broadcast="rhs" if not any(layout.rhs.batch) else "none" if any(layout.lhs.batch) else "lhs",
            constant_rhs=self.constant_rhs,
            epilogue=Epilogue(
                self.alpha, self.beta, views["bias"].dtype_name if "bias" in views else None, self.activation
            ),
            views=layout,
            scales=self._scaling(lhs, rhs, out, n),
        )

    def _matrices(self, operand: TensorInfo, side: str) -> tuple[Sequence[int], Sequence[int]]:
        """An operand's shape and strides as a stack of M by K, or of K by N, matrices."""
        shape, strides = list(operand.shape), list(operand.strides_for(operand.shape))
        if len(shape) == 1:
            missing = 0 if side == "lhs" else 1
            shape.insert(missing, 1)
            strides.insert(missing, 0)
        elif self.adj_lhs if side == "lhs" else self.adj_rhs:
            for axes in (shape, strides):
                axes[-2], axes[-1] = axes[-1], axes[-2]
        return shape, strides

    def _check_addends(self, views: Mapping[str, TensorInfo], n: int) -> None:
        out, quantized = views["out"], views["lhs"].quantization is not None
        if quantized and (self.alpha != 1 or self.beta):
            raise ValueError(
                "alpha, beta and c are for float operands; quantized ones take scales and a bias"
            )
        if bias := views.get("bias"):
            in_sum_units = quantized and (out.quantization is not None or bias.dtype.kind == "i")
            dequantized_f32 = quantized and bias.dtype == np.float32
            dtype = "s32" if in_sum_units else "f32" if dequantized_f32 else out.dtype
            check_like("bias", bias, (n,), dtypes.to_numpy(dtype))
        if c := views.get("c"):
            check_like("c", c, c.shape, out.dtype)
            trailing = zip(reversed(c.shape), reversed(out.shape), strict=False)
            if len(c.shape) > len(out.shape) or any(size not in (1, full) for size, full in trailing):
                raise ValueError(
                    f"c has shape {c.shape}, but must broadcast to the result's shape {out.shape}"
                )
        for name in ("bias", "c"):
            if name in views and views[name].quantization:
                raise TypeError(f"{name} is quantized, but must be a plain array")

    def _scaling(self, lhs: TensorInfo, rhs: TensorInfo, out: TensorInfo, n: int) -> Scaling | None:
        if lhs.quantization is None or rhs.quantization is None:
            return None
        lhs.quantization.check_fits(lhs.dtype, "lhs")
        rhs.quantization.check_fits(rhs.dtype, "rhs", per_column=True)
        if isinstance(scales := rhs.quantization.scale, tuple) and len(scales) != n:
            raise ValueError(
                f"rhs has {len(scales)} scales, but must have one, or one for each of {n} columns"
            )
        if out.quantization:
            check_operand("out", out, BYTE_TYPES)
            out.quantization.check_fits(out.dtype, "out_quant")
            self.activation.clamp(out.quantization, out.dtype)
        return Scaling(lhs.quantization, rhs.quantization, out.quantization)


def _fold(
    batch_shape: Sequence[int], m: int, strides: Sequence[Sequence[int]], offsets: Sequence[int]
) -> tuple[int, Layout]:
    """Merges batch axes, and makes rows of the last if it shares the RHS. Tensors are in Layout's order."""
    padded = [(0,) * (len(batch_shape) + 2 - len(each)) + tuple(each) for each in strides]
    shape, batches = merge_axes(batch_shape, [each[:-2] for each in padded])
    lhs, rhs, *addends = (
        View(each[-2], each[-1], batch, alignment(offset))
        for each, batch, offset in zip(padded, batches, offsets, strict=True)
    )
    with_rows = [lhs, *addends]
    if shape and not rhs.batch[-1] and (m == 1 or all(view.batch[-1] == m * view.row for view in with_rows)):
        lhs, *addends = (
            v._replace(row=v.row if m > 1 else v.batch[-1], batch=v.batch[:-1]) for v in with_rows
        )
        rhs, m, shape = rhs._replace(batch=rhs.batch[:-1]), m * shape[-1], shape[:-1]
    return m, Layout(shape, lhs, rhs, *addends)


def _is_transposed(view: View, as_asked: bool) -> bool:
    """How the matrix really lies, which for a view may not be what its flag says."""
    return abs(view.row) < abs(view.column) if view.row and view.column else as_asked
