"""Fit a sum of products of powers to timings, so that it ranks each problem's configurations well."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from tuner.tables.model import Floats

_TERMS, _STEPS = 16, 300
_RIDGE, _KERNEL_RIDGE = 1.0, 10.0
_SHARED_ERROR = 0.95  # the part of an error that is forgiven if all of a problem's timings have it
_NOISE = 0.1  # larger errors count by their size and not its square, so that a few cliffs bend nothing
_TELLING_LOSS = 0.3  # a timing that is this far behind its problem's best counts half
_MARGIN_WEIGHT = 0.1  # of a problem's ranking, against all of its timings' errors
_WIDEST_MARGIN, _SOFTNESS = 0.5, 0.05
_LEAST_VARIANCE = 0.05
_FIRST_SPREAD = 0.1


class Samples(NamedTuple):
    """A row for each timing, and for each configuration that could be picked but was not timed."""

    features: Floats
    problems: NDArray[np.intp]  # numbered from 0
    kernels: NDArray[np.intp]  # or -1 for one that is never picked, and gets no weights of its own
    log_times: NDArray[np.float64]  # NaN if it was not timed
    losses: NDArray[np.float64]  # the logarithm of its time over its problem's best


def regress(samples: Samples, kernel_count: int) -> tuple[Floats, Floats]:
    """Weights for each feature and each kernel, a column for each term: time^2 = sum(exp(x @ w + own)).

    A kernel's own weights are drawn toward those that all share, since most are timed on few problems.
    The margins count too, or a kernel could look quickest on shapes where nobody timed it.
    """
    features, problems, kernels, log_times, losses = samples
    is_timed = ~np.isnan(log_times)
    rows, centre, level = int(is_timed.sum()), features.mean(axis=0), log_times[is_timed].mean()
    centred = np.column_stack([features - centre, np.ones(len(features), np.float32)])
    importance = is_timed / (1 + losses / _TELLING_LOSS)
    importance *= rows / importance.sum()
    share = _SHARED_ERROR * importance / np.bincount(problems, importance)[problems]
    by_kernel = sparse.csr_array(kernels == np.arange(kernel_count)[:, None], dtype=np.float32)
    margins, margin_weight = _Margins(samples), _MARGIN_WEIGHT * rows / (problems.max() + 1)

    # The optimiser works in coordinates in which the loss is about as steep in every direction.
    variances, axes = np.linalg.eigh(centred.T.astype(float) @ centred / len(centred))
    basis = (axes / np.sqrt(variances + _LEAST_VARIANCE)).astype(np.float32)
    whitened, is_drawn = centred @ basis, (np.arange(len(basis)) < len(centre))[:, None]
    scale = np.sqrt(rows / 4 / (by_kernel @ is_timed + 5 * _KERNEL_RIDGE), dtype=np.float32)[:, None]

    def unpacked(point: NDArray[np.float64]) -> tuple[Floats, Floats]:
        shared, own = np.split(point.astype(np.float32).reshape(-1, _TERMS), [len(basis)])
        return shared, own * scale

    def loss(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        shared, own = unpacked(point)
        terms = np.exp(np.clip(whitened @ shared + by_kernel.T @ own, -25, 25))
        totals = terms @ np.ones(_TERMS, np.float32)
        predicted = np.log(totals / _TERMS) / 2 + level
        errors = np.where(is_timed, predicted - log_times, 0)
        errors -= np.bincount(problems, share * errors)[problems]
        costs = np.hypot(errors, _NOISE)
        slopes = importance * errors / costs
        slopes -= share * np.bincount(problems, slopes)[problems]
        shortfall, its_slopes = margins.shortfall(predicted)
        slopes += margin_weight * its_slopes
        terms *= (slopes / totals / 2).astype(np.float32)[:, None]
        drawn = is_drawn * (basis @ shared)
        value = importance @ costs + margin_weight * shortfall
        value += _RIDGE * (drawn**2).sum() + _KERNEL_RIDGE * (own**2).sum()
        gradient = [
            whitened.T @ terms + 2 * _RIDGE * basis.T @ drawn,
            (by_kernel @ terms + 2 * _KERNEL_RIDGE * own) * scale,
        ]
        return value / rows, np.concatenate(gradient, dtype=float).ravel() / rows

    first = is_drawn * np.random.default_rng(0).normal(0, _FIRST_SPREAD, (len(basis), _TERMS))
    start = np.concatenate([np.linalg.solve(basis, first), np.zeros((kernel_count, _TERMS))]).ravel()
    options = {"maxiter": _STEPS, "ftol": 0, "gtol": 0}
    shared, own = unpacked(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
    weights = basis @ shared
    return weights[:-1], own + weights[-1] - centre @ weights[:-1] + 2 * level - np.log(_TERMS)


class _Margins:
    """How far each problem's best offered configuration is from leading every other by that one's loss."""

    def __init__(self, samples: Samples) -> None:
        offered = np.flatnonzero(samples.kernels >= 0)
        self._rows = offered[np.lexsort((samples.losses[offered], samples.problems[offered]))]
        _, self._bests, self._problems = np.unique(
            samples.problems[self._rows], return_index=True, return_inverse=True
        )
        self._wanted = np.minimum(samples.losses[self._rows], _WIDEST_MARGIN)

    def shortfall(self, predicted: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        """The sum over the problems of a soft maximum, and its slope in each predicted logarithm."""
        gaps = self._wanted - predicted[self._rows] + predicted[self._rows[self._bests]][self._problems]
        worst = np.maximum.reduceat(gaps, self._bests)
        odds = np.exp((gaps - worst[self._problems]) / _SOFTNESS)
        totals, slopes = np.add.reduceat(odds, self._bests), np.zeros_like(predicted)
        slopes[self._rows] = -odds / totals[self._problems]
        slopes[self._rows[self._bests]] += 1
        return (worst + _SOFTNESS * np.log(totals)).sum(), slopes
