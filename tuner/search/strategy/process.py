"""A Gaussian process over a fixed pool of points, which takes in each observation without a refit.

scikit-learn's process can only start again, at many times the cost; docs/sampler.md has the figures.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from tuner.search.strategy.spaces import Floats, Indices

_LEAST_NOISE = 1e-4  # a variance that also keeps float32 covariances positive definite
_SPREAD = 1.2  # of the logarithm of each of a kernel's values, around the prior belief
_FIT_STEPS = 10
_CHUNK = 1024  # points whose covariances fit in a processor's cache


class Points(NamedTuple):
    """Configurations as the process sees them, a row for each."""

    coordinates: Floats  # near points have like values
    trends: Floats  # a value is partly a sum of these, with weights that are learnt
    expected: Floats  # the value before any observation

    def take(self, rows: Indices | slice) -> Points:
        return Points(*(array[rows] for array in self))


class Kernel(NamedTuple):
    """A Matern 3/2 covariance with a relevance for each coordinate, plus a linear one in the trends."""

    relevance: Floats
    amplitude: float
    noise: float

    @staticmethod
    def from_logs(logs: Floats) -> Kernel:
        values = np.exp(logs)
        return Kernel(values[:-2], float(values[-2]), float(values[-1]))

    def logs(self) -> Floats:
        logs: Floats = np.log([*self.relevance, self.amplitude, self.noise])
        return logs

    def scale(self, points: Points) -> Points:
        """The points with coordinates in which plain distance is what counts."""
        return points._replace(coordinates=points.coordinates * np.sqrt(self.relevance, dtype=np.float32))

    def covariance(self, a: Points, b: Points) -> Floats:
        """Between points that have been scaled."""
        distance = _distances(a.coordinates, b.coordinates)
        covariance: Floats = self.amplitude * (1 + distance) * np.exp(-distance) + a.trends @ b.trends.T
        return covariance

    def factor(self, points: Points) -> Floats:
        """Cholesky's, of the covariance of noisy observations at scaled points."""
        exact = Points(*(array.astype(float) for array in points))
        noise = (self.noise + _LEAST_NOISE) * np.eye(len(exact.expected))
        return np.linalg.cholesky(self.covariance(exact, exact) + noise)

    def mean(self, known: Points, values: Floats, points: Points) -> Floats:
        """The posterior mean alone, which is cheap enough to take over a whole space."""
        known, points = self.scale(known), self.scale(points)
        weights = linalg.cho_solve((self.factor(known), True), values - known.expected).astype(np.float32)
        chunks = (points.take(slice(i, i + _CHUNK)) for i in range(0, len(points.expected), _CHUNK))
        return np.concatenate([chunk.expected + weights @ self.covariance(known, chunk) for chunk in chunks])

    def fitted(self, known: Points, values: Floats, start: Kernel) -> Kernel:
        """The most probable kernel given these observations, with this one as the prior belief."""
        coordinates, trends, expected = (array.astype(float) for array in known)
        residuals, centre, identity = values - expected, self.logs(), np.eye(len(values))
        fixed = trends @ trends.T + _LEAST_NOISE * identity

        def loss(logs: Floats) -> tuple[float, Floats]:
            relevance, amplitude, noise = Kernel.from_logs(logs)
            scaled = coordinates * np.sqrt(relevance)
            distance = _distances(scaled, scaled)
            decay = amplitude * np.exp(-distance)
            smooth = (1 + distance) * decay
            factor = np.linalg.cholesky(smooth + fixed + noise * identity)
            inverse = linalg.cho_solve((factor, True), identity, check_finite=False)
            weights = inverse @ residuals
            slope = (inverse - np.outer(weights, weights)) / 2  # of the loss, along each covariance
            pull = slope * decay
            by_relevance = (scaled * (pull @ scaled)).sum(0) - pull.sum(0) @ scaled**2
            gradient = np.array([*by_relevance, (slope * smooth).sum(), noise * np.trace(slope)])
            surprise = (logs - centre) / _SPREAD
            value = residuals @ weights / 2 + np.log(factor.diagonal()).sum() + surprise @ surprise / 2
            return value, gradient + surprise / _SPREAD

        bounds = optimize.Bounds(centre - 3 * _SPREAD, centre + 3 * _SPREAD)
        found = optimize.minimize(loss, start.logs(), jac=True, bounds=bounds, options={"maxfun": _FIT_STEPS})
        return Kernel.from_logs(found.x)


class Process:
    """The posterior at every point of a pool. One more observation costs O(observations x pool)."""

    def __init__(self, kernel: Kernel, pool: Points, observed: Indices, room: int) -> None:
        """`observed` are positions in the pool, and up to `room` more may follow."""
        self.kernel, self.pool = kernel, kernel.scale(pool)
        self.observed: list[int] = observed.tolist()
        count, known = len(observed), self.pool.take(observed)
        factor = kernel.factor(known)
        self._whitener = np.zeros((count + room, count + room))  # the inverse of that factor
        self._whitener[:count, :count] = whitener = np.linalg.inv(factor)
        self._whitened = np.empty((count + room, len(pool.expected)), np.float32)
        self._whitened[:count] = whitener.astype(np.float32) @ kernel.covariance(known, self.pool)
        explained = (self._whitened[:count] ** 2).sum(0)
        self.variance: Floats = np.maximum(kernel.amplitude + (pool.trends**2).sum(1) - explained, 0)

    def influence(self, position: int) -> Floats:
        """How far each point's mean would move if this one came out a standard deviation above its own."""
        whitened = self._whitened[: len(self.observed)]
        prior = self.kernel.covariance(self.pool.take(slice(position, position + 1)), self.pool)[0]
        influence: Floats = (prior - whitened[:, position] @ whitened) / self._deviation(position)
        return influence

    def observe(self, position: int) -> None:
        n = len(self.observed)
        row = np.append(-self._whitened[:n, position] @ self._whitener[:n, :n], 1)
        self._whitener[n, : n + 1] = row / self._deviation(position)
        self._whitened[n] = self.influence(position)
        self.variance = np.maximum(self.variance - self._whitened[n] ** 2, 0)
        self.observed.append(position)

    def mean(self, values: Floats) -> Floats:
        """Takes all the observed values each time, because a new best rescales them."""
        n = len(self.observed)
        surprises = self._whitener[:n, :n] @ (values - self.pool.expected[self.observed])
        mean: Floats = self.pool.expected + surprises.astype(np.float32) @ self._whitened[:n]
        return mean

    def _deviation(self, position: int) -> float:
        return float(np.sqrt(self.variance[position] + self.kernel.noise + _LEAST_NOISE))


def expected_improvement(mean: Floats, variance: Floats, best: float) -> Floats:
    deviation = np.sqrt(variance + 1e-8)
    lead = (mean - best) / deviation
    density = np.exp(-(lead**2) / 2) / (2 * np.pi) ** 0.5
    improvement: Floats = deviation * (lead * special.ndtr(lead) + density)
    return improvement


def _distances(a: Floats, b: Floats) -> Floats:
    squares = -2 * a @ b.T
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    distances: Floats = np.sqrt(np.abs(squares, out=squares), out=squares)  # rounding may go below zero
    return distances
