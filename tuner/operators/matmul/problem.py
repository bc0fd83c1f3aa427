"""What a matmul computes, and where its tensors lie."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.operators import dtypes
from tuner.operators.activations import IDENTITY, Activation
from tuner.operators.problems import detail
from tuner.operators.quantization import Quantization

BYTE_TYPES = ("qasymm8", "qasymm8_signed")
OPERAND_TYPES = (*dtypes.FLOATS, *BYTE_TYPES)
DEQUANTIZED_TYPES = ("f32", "f16")
_MOST_PRODUCTS = 1 << 62


class View(NamedTuple):
    """A stack of matrices in a buffer: strides in elements, and its offset's alignment."""

    row: int
    column: int
    batch: tuple[int, ...] = ()
    alignment: int = 0


class Layout(NamedTuple):
    """The LHS is seen as M by K and the RHS as K by N, however they are stored."""

    batch_shape: tuple[int, ...]
    lhs: View
    rhs: View
    out: View
    c: View
    bias: View


class Scaling(NamedTuple):
    lhs: Quantization
    rhs: Quantization
    out: Quantization | None  # None for a float result

    def multipliers(self) -> dtypes.HostArray:
        """What turns a sum into a result: one float32, or one for each column."""
        with np.errstate(over="ignore", under="ignore"):
            product = np.float32(self.lhs.scale) * np.array(self.rhs.scale, np.float32, ndmin=1)
            return product if self.out is None else np.divide(product, self.out.scale, dtype=np.float32)


class Epilogue(NamedTuple):
    alpha: float = 1.0
    beta: float = 0.0  # c is read only if this is not zero
    bias: str | None = None  # its dtype
    activation: Activation = IDENTITY


@dataclass(frozen=True)
class MatMulProblem:
    """`batch` products of an m by k and a k by n matrix. `broadcast` names an operand that they all share."""

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "f32"
    rhs_dtype: str = ""  # these two are `dtype` unless given
    out_dtype: str = ""
    adj_lhs: bool = False
    adj_rhs: bool = False
    broadcast: str = "none"
    constant_rhs: bool = False

    epilogue: Epilogue = detail(Epilogue())
    views: Layout | None = detail(None)
    scales: Scaling | None = detail(None)

    def __post_init__(self) -> None:
        for name in ("m", "n", "k", "batch"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} is {getattr(self, name)}, but must not be negative")
        if self.batch * self.m * self.n * self.k >= _MOST_PRODUCTS:
            raise ValueError("batch x m x n x k must be under 2^62")
        self.__dict__.update(rhs_dtype=self.rhs_dtype or self.dtype, out_dtype=self.out_dtype or self.dtype)
        allowed = {
            "dtype": OPERAND_TYPES,
            "rhs_dtype": BYTE_TYPES if self.is_quantized else (self.dtype,),
            "out_dtype": (*BYTE_TYPES, *DEQUANTIZED_TYPES) if self.is_quantized else (self.dtype,),
            "broadcast": ("none", "lhs", "rhs"),
        }
        for name, values in allowed.items():
            if getattr(self, name) not in values:
                raise ValueError(f"{name} is {getattr(self, name)!r}, but must be one of {', '.join(values)}")
        if self.views is None and self.broadcast == "rhs" and not self.adj_lhs:
            self.__dict__.update(m=self.m * self.batch, batch=1)  # as a call on such arrays does
        if self.batch == 1:
            self.__dict__.update(broadcast="none")

    @property
    def is_quantized(self) -> bool:
        return self.dtype in BYTE_TYPES

    @property
    def word_elements(self) -> int:
        """How many elements along K one multiply-add takes."""
        return 4 if self.is_quantized else 1

    @property
    def lhs_along_k(self) -> bool:
        return not self.adj_lhs or self.m == 1

    @property
    def rhs_along_k(self) -> bool:
        return self.adj_rhs or self.n == 1

    @property
    def lhs_matrices(self) -> int:
        return 1 if self.broadcast == "lhs" else self.batch

    @property
    def rhs_matrices(self) -> int:
        return 1 if self.broadcast == "rhs" else self.batch

    @cached_property
    def element_bytes(self) -> int:
        return dtypes.to_numpy(self.dtype).itemsize

    @cached_property
    def layout(self) -> Layout:
        """The call's own views, or those of dense tensors."""

        def dense(matrices: int, rows: int, columns: int, transposed: bool = False) -> View:
            row, column = (1, rows) if transposed else (columns, 1)
            return View(row * (rows > 1), column * (columns > 1), (rows * columns * (matrices > 1),))

        if self.views:
            return self.views
        lhs = dense(self.lhs_matrices, self.m, self.k, self.adj_lhs)
        rhs = dense(self.rhs_matrices, self.k, self.n, self.adj_rhs)
        out = dense(self.batch, self.m, self.n)
        return Layout((self.batch,), lhs, rhs, out, c=out, bias=dense(1, 1, self.n))

    @cached_property
    def scaling(self) -> Scaling:
        """The call's own scales, or typical ones that spread random bytes over the result's range."""

        def typical(dtype: str, scale: float, off_centre: int) -> Quantization:
            return Quantization(scale, off_centre + (128 if dtype == "qasymm8" else 0))

        if self.scales:
            return self.scales
        out = typical(self.out_dtype, math.sqrt(self.k + 1) / 32, 2) if self.out_dtype in BYTE_TYPES else None
        weights = typical(self.rhs_dtype, 1 / 64, 1 if self.rhs_dtype == "qasymm8" else 0)
        return Scaling(typical(self.dtype, 1 / 64, -3), weights, out)
