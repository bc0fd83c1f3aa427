"""Runs a matmul on guarded device views, and holds it to the documented bounds against float64."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import tuner
from tuner.operators import dtypes

GUARD = 0x7F  # as a float of any width, this is huge or NaN, so a stray read spoils the result
VIEWS = ("dense", "padded", "misaligned", "stepped")
DTYPES = ("f32", "f16", "bf16", "qasymm8", "qasymm8_signed")
BATCHES = [((), ()), ((), ()), ((3,), (3,)), ((2,), ()), ((), (2,)), ((2, 1), (1, 3))]


class Placed:
    """A host array as a view in the middle of a device buffer full of guard bytes."""

    def __init__(self, queue, array, view="dense"):
        step, padding, offset = {
            "dense": (1, 0, 16),
            "padded": (1, 16, 32),
            "misaligned": (1, 3, 17),
            "stepped": (2, 1, 5),
        }[view]
        strides, reach = [], step
        for size in reversed(array.shape):
            strides.insert(0, reach * array.itemsize)
            reach = reach * size + padding
        self._bytes = np.full((2 * offset + reach) * array.itemsize, GUARD, np.uint8)
        self._where = {"shape": array.shape, "offset": offset * array.itemsize, "strides": tuple(strides)}
        self._within(self._bytes, array.dtype)[...] = array
        data = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._bytes)
        self.device = cla.Array(queue, dtype=array.dtype, data=data, **self._where)

    def _within(self, raw, dtype):
        return np.ndarray(dtype=dtype, buffer=raw, **self._where)

    def read(self):
        raw = np.empty_like(self._bytes)
        cl.enqueue_copy(self.device.queue, raw, self.device.base_data, wait_for=self.device.events)
        values = self._within(raw, self.device.dtype).copy()
        self._within(self._bytes, self.device.dtype)[...] = values
        assert np.array_equal(raw, self._bytes), "bytes outside the view were written"
        return values


def requantized(total, multiplier):
    """The documented steps, one integer at a time."""
    fraction, exponent = math.frexp(float(multiplier))
    scaled = (int(total) * 2 ** max(exponent, 0) * int(fraction * 2**31) + 2**30) // 2**31
    divisor = 2 ** max(-exponent, 0)
    magnitude = (2 * abs(scaled) + divisor) // (2 * divisor)
    return magnitude if scaled >= 0 else -magnitude


@dataclass
class Case:
    dtype: str = "f32"
    rhs_dtype: str = ""
    out_dtype: str = ""
    adj_lhs: bool = False
    adj_rhs: bool = False
    lhs_batch: tuple = ()
    rhs_batch: tuple = ()
    views: tuple = ("dense", "dense", "dense")
    bias: bool = False
    relu: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    per_column: bool = False
    zero_points: tuple = (5, 7)
    constant_rhs: bool = False
    options: dict = field(default_factory=dict)

    def check(self, queue, rng, m, n, k):
        quantized = self.dtype.startswith("q")
        out_dtype = dtypes.to_numpy(self.out_dtype or self.dtype)
        lhs = _random(rng, (*self.lhs_batch, m, k), self.dtype)
        rhs = _random(rng, (*self.rhs_batch, k, n), self.rhs_dtype or self.dtype)
        shape = (*np.broadcast_shapes(self.lhs_batch, self.rhs_batch), m, n)
        bias = None
        if self.bias:
            is_integer = out_dtype.kind in "iu"
            bias = rng.integers(-9999, 9999, n, np.int32) if is_integer else _random(rng, n, out_dtype)
        c = _random(rng, shape, out_dtype)

        stored = (lhs.mT if self.adj_lhs else lhs, rhs.mT if self.adj_rhs else rhs, c)
        *inputs, out = (Placed(queue, array, view) for array, view in zip(stored, self.views, strict=True))
        operands = [placed.device for placed in inputs]
        options = {"adj_lhs": self.adj_lhs, "adj_rhs": self.adj_rhs, "constant_rhs": self.constant_rhs}
        tensors = {
            "out": out.device,
            "bias": None if bias is None else Placed(queue, bias, self.views[0]).device,
        }
        if quantized:
            scales = (0.02, rng.uniform(0.01, 0.03, n).astype(np.float32) if self.per_column else 0.015)
            operands = [
                tuner.Quantized(*each) for each in zip(operands, scales, self.zero_points, strict=True)
            ]
            out_quant = (0.15 * math.sqrt(k + 1), 11) if out_dtype.kind in "iu" else None
            options |= {"out_quant": out_quant, "out_dtype": out_dtype}
            expected, bound = self._quantized(lhs, rhs, bias, scales, out_quant, out_dtype)
        else:
            options |= {"alpha": self.alpha, "beta": self.beta}
            tensors["c"] = out.device
            expected, bound = self._float(lhs, rhs, bias, c)
        op = tuner.MatMul(
            *operands, activation="relu" if self.relu else None, **tensors, **options, **self.options
        )
        op(*operands[: 2 - self.constant_rhs], **tensors)

        wrong = ~(np.abs(out.read().astype(np.float64) - expected) <= bound)
        assert not wrong.any(), f"{wrong.sum()} wrong, first at {np.argwhere(wrong)[0]}: {(m, n, k)} {self}"
        return op

    def _float(self, lhs, rhs, bias, c):
        roundoff = dtypes.unit_roundoff(c.dtype)
        lhs, rhs, c = (array.astype(np.float64) for array in (lhs, rhs, c))
        terms = [self.alpha * (lhs @ rhs), self.beta * c, 0 if bias is None else bias.astype(np.float64)]
        summing = abs(self.alpha) * (lhs.shape[-1] + 4) * 2.0**-24 * (np.abs(lhs) @ np.abs(rhs))
        return self._rounded(terms, summing, roundoff)

    def _quantized(self, lhs, rhs, bias, scales, out_quant, out_dtype):
        total = (lhs.astype(np.int64) - self.zero_points[0]) @ (rhs.astype(np.int64) - self.zero_points[1])
        product = np.float32(scales[0]) * np.float32(scales[1])
        if out_quant is None:
            terms = [total * np.float64(product), 0 if bias is None else bias.astype(np.float64)]
            return self._rounded(terms, 0, dtypes.unit_roundoff(out_dtype))
        total = total + (0 if bias is None else bias)
        steps = np.vectorize(requantized, otypes=[np.int64])(total, product / np.float32(out_quant[0]))
        limits = np.iinfo(out_dtype)
        return np.clip(steps + out_quant[1], out_quant[1] if self.relu else limits.min, limits.max), 0

    def _rounded(self, terms, summing, roundoff):
        value = sum(terms)
        bound = summing + 4 * 2.0**-24 * sum(map(np.abs, terms))
        smallest_half = 2.0**-24 * (roundoff == 2.0**-11)
        return np.maximum(value, 0) if self.relu else value, bound + roundoff * (
            np.abs(value) + bound
        ) + smallest_half


def pick(rng, values):
    return values[rng.integers(len(values))]


def draw_case(rng, dtype, aligned):
    def coin():
        return bool(rng.integers(2))

    lhs_batch, rhs_batch = pick(rng, BATCHES)
    case = Case(dtype, adj_lhs=coin(), adj_rhs=coin(), lhs_batch=lhs_batch, rhs_batch=rhs_batch)
    case.views = tuple(pick(rng, VIEWS[:2] if aligned else VIEWS) for _ in range(3))
    case.bias, case.relu, case.constant_rhs = coin(), coin(), coin()
    if dtype.startswith("q"):
        case.rhs_dtype, case.out_dtype = pick(rng, DTYPES[3:]), pick(rng, (dtype, *DTYPES[:2], *DTYPES[3:]))
        case.per_column, case.zero_points = coin(), (pick(rng, (0, 3, 127)), pick(rng, (0, 100)))
    else:
        case.alpha, case.beta = pick(rng, [(1, 0), (-0.5, 0), (2, 0.25)])
    return case


def _random(rng, shape, dtype):
    dtype = dtypes.to_numpy(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)
