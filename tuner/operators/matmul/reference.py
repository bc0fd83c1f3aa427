"""Right answers for a matmul, from numpy alone."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.operators import dtypes
from tuner.operators.checks import Expected, sample_positions
from tuner.operators.dtypes import HostArray
from tuner.operators.matmul.problem import MatMulProblem

Positions = NDArray[np.int64]

_SAMPLED_MATRICES = 4
_SAMPLED_LINES = 8
_MOST_OF_A_LINE = 2048
_CHUNK_ELEMENTS = 1 << 20


def requantize(totals: HostArray, multipliers: HostArray) -> HostArray:
    """Arm Compute Library's fixed-point scaling, in Python's unbounded integers."""
    fractions, exponents = np.frexp(multipliers.astype(np.float64))
    mantissas = (fractions * 2**31).astype(np.int64).astype(object)
    left, right = (np.maximum(shift, 0).astype(object) for shift in (exponents, -exponents))
    scaled = ((totals.astype(np.int64).astype(object) << left) * mantissas + 2**30) >> 31
    return np.asarray(np.sign(scaled) * ((abs(scaled) + (1 << right >> 1)) >> right))


def results(
    problem: MatMulProblem, inputs: Mapping[str, HostArray], batch: int, rows: Positions, columns: Positions
) -> HostArray:
    """Some rows and columns of one matrix of the result, in float64 and not yet rounded to its dtype."""
    zeros = (
        (problem.scaling.lhs.zero_point, problem.scaling.rhs.zero_point) if problem.is_quantized else (0, 0)
    )
    value: Any = np.zeros((rows.size, columns.size))
    for lhs, rhs in _chunks(problem, inputs, batch, rows, columns):
        value += (lhs - zeros[0]) @ (rhs - zeros[1]) if problem.is_quantized else lhs @ rhs

    alpha, beta, bias_type, activation = problem.epilogue
    bias = inputs["bias"][columns].astype(np.float64) if bias_type else 0
    if bias_type == "s32":
        value, bias = value + bias, 0
    if problem.is_quantized:
        scale = np.broadcast_to(problem.scaling.multipliers(), problem.n)[columns]
        if out := problem.scaling.out:
            limits = activation.clamp(out, dtypes.to_numpy(problem.out_dtype))
            return np.asarray(np.clip(requantize(value, scale) + out.zero_point, *limits), np.float64)
        value *= scale
    c = inputs["c"][batch][np.ix_(rows, columns)].astype(np.float64) if beta else 0
    return activation.apply(alpha * value + beta * c + bias)


def sampled(
    problem: MatMulProblem, inputs: Mapping[str, HostArray], rng: np.random.Generator, *, exact: bool
) -> Expected:
    """Whole rows and whole columns, so that every tile is met. With `exact`, the sums have no rounding."""
    dtype = dtypes.to_numpy(problem.out_dtype)
    roundoff, tiny = dtypes.unit_roundoff(dtype), 2.0**-24 * (problem.out_dtype == "f16")
    where, values, bounds = [], [], []
    for batch in sample_positions(problem.batch, rng, _SAMPLED_MATRICES).tolist():
        for most_rows, most_columns in ((_SAMPLED_LINES, _MOST_OF_A_LINE), (_MOST_OF_A_LINE, _SAMPLED_LINES)):
            rows = sample_positions(problem.m, rng, most_rows)
            columns = sample_positions(problem.n, rng, most_columns)
            value = results(problem, inputs, batch, rows, columns)
            if exact and not problem.is_quantized:
                value, bound = value.astype(dtype).astype(np.float64), np.zeros_like(value)
            else:
                bound = (4 * roundoff * np.abs(value) + tiny) if roundoff else np.zeros_like(value)
            if not exact:
                for lhs, rhs in _chunks(problem, inputs, batch, rows, columns):
                    bound += (problem.k + 4) * 2.0**-24 * (np.abs(lhs) @ np.abs(rhs))
            where.append((batch * problem.m + rows[:, None]) * problem.n + columns)
            values.append(value)
            bounds.append(bound)
            if rows.size == problem.m:
                break
    flat = (np.concatenate([part.ravel() for part in parts]) for parts in (where, values, bounds))
    return Expected(*flat)


def _chunks(
    problem: MatMulProblem, inputs: Mapping[str, HostArray], batch: int, rows: Positions, columns: Positions
) -> Iterator[tuple[HostArray, HostArray]]:
    """The operands in float64, a piece of K at a time, so that large ones are never copied whole."""
    lhs, rhs = inputs["lhs"][batch % problem.lhs_matrices], inputs["rhs"][batch % problem.rhs_matrices]
    lhs, rhs = lhs.T if problem.adj_lhs else lhs, rhs.T if problem.adj_rhs else rhs
    wanted_rows, wanted_columns = (
        slice(None) if wanted.size == size else wanted
        for wanted, size in ((rows, problem.m), (columns, problem.n))
    )
    step = max(1, _CHUNK_ELEMENTS // max(1, rows.size, columns.size))
    for start in range(0, problem.k, step):
        part = slice(start, start + step)
        yield lhs[wanted_rows, part].astype(np.float64), rhs[part, wanted_columns].astype(np.float64)
