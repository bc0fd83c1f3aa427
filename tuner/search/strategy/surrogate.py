"""The model that ranks one problem's unmeasured configurations."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tuner.search.strategy.process import Kernel, Points, Process, expected_improvement
from tuner.search.strategy.spaces import ABSENT, Among, Floats, Indices, Ledger
from tuner.search.strategy.transfer import Forest, Group

_BLIND_TRIALS = 4  # drawn at random when there is nothing to go on
_ROWS = 192  # the most trials that the process starts from
_FIT_ROWS = 96  # and that its kernel is fitted to
_CELLS = 400_000  # trials x pool: bounds the time and memory of an ask
_GROWTH = 0.4  # in trials, between two scans of the whole space
_LOOK = 150  # candidates from one ranking that are shown to `among`
_LOCAL_EVERY = 3  # turns, of which one changes a single parameter of the best
_FAMILY_EVERY = 10  # turns, of which one goes to each family in rotation
_BOLD_AFTER = 60  # trials, from which one turn in three takes the highest ceiling, to escape a local optimum
_CEILING = 4  # standard deviations above the mean
_HOPELESS = 0.6  # a ceiling, where the best has a merit of 1

# Beliefs before any trial, in units of merit.
_RELEVANCE = 5.0  # of all a configuration's coordinates together
_AMPLITUDE = 0.05  # variance
_NOISE = 1e-3  # variance
_OFFSET = 0.3  # deviation of the mean
_TRUST = 0.3  # deviation of a forest's weight


class Surrogate:
    """A Gaussian process on the problem's own trials, which corrects what the group's forests expect.

    Now and then a scan of the whole space refits it and picks a pool of candidates. Between scans each trial
    updates the posterior over that pool exactly.
    """

    def __init__(self, ledger: Ledger, group: Group, rng: np.random.Generator) -> None:
        self.ledger, self.group, self.rng = ledger, group, rng
        self.promise = 0.0  # the merit that the last ranking expected to gain
        self._coordinates, relevance = _coordinates(ledger)
        self._belief = self._kernel = Kernel(relevance, _AMPLITUDE, _NOISE)
        self._opinions: dict[Forest, Floats] = {}
        self._built = np.zeros_like(ledger.free)  # probably: it ran on another problem
        self._built_seen = 0
        self._pool: _Pool | None = None
        self._turn = 0

    def choose(self, among: Among | None) -> int | None:
        ledger = self.ledger
        for config in self.group.tried[self._built_seen :]:
            if (i := ledger.index.get(config)) is not None:
                self._built[i] = True
        self._built_seen = len(self.group.tried)

        forests = self.group.forests(ledger)
        if not forests and (len(ledger.measured) < _BLIND_TRIALS or not ledger.best):
            order = self._blind_order()
            return ledger.first([*order[:_LOOK], *order[self._built[order]][:_LOOK]], among)
        if not self._pool or self._pool.spent() or self._outdated(self._pool, forests):
            self._pool = self._scan(forests)
        gain, ceiling = self._pool.rank()
        self.promise = float(gain.max())
        bold = len(ledger.measured) > _BOLD_AFTER and self._turn % _LOCAL_EVERY == 1
        scores, members = ceiling if bold else gain, self._pool.members
        eligible = ledger.free[members] & ((ceiling > _HOPELESS) | (among is None))
        for allowed in self._moves(members, among):
            positions = np.flatnonzero(eligible & allowed)
            best = positions[_top(scores[positions], _LOOK if among else 1)]
            if (chosen := ledger.first(members[best].tolist(), among)) is not None:
                self._turn += 1
                return chosen
        return None

    def _moves(self, members: Indices, among: Among | None) -> Iterator[NDArray[np.bool]]:
        """Where in the pool to look, in order. Some turns go where a mistaken model never would."""
        ledger = self.ledger
        if ledger.best and self._turn % _FAMILY_EVERY == _FAMILY_EVERY - 1:
            yield ledger.families[members] == self._turn // _FAMILY_EVERY % (ledger.families.max() + 1)
        elif ledger.best and self._turn % _LOCAL_EVERY == _LOCAL_EVERY - 1:
            yield ledger.neighbours(members)
        yield np.ones(len(members), dtype=bool)
        if among:
            yield self._built[members]

    def _blind_order(self) -> Indices:
        """The free configurations at random, but with the families taking turns, the least tried first."""
        ledger = self.ledger
        order = self.rng.permutation(np.flatnonzero(ledger.free))
        turns = np.empty(len(order))
        for family, tried in enumerate(np.bincount(ledger.families, ~ledger.free)):
            members = ledger.families[order] == family
            turns[members] = tried + np.arange(np.count_nonzero(members))
        return order[np.argsort(turns, kind="stable")]

    def _outdated(self, pool: _Pool, forests: list[Forest]) -> bool:
        """Whether there is a new teacher, or other problems have been tried much since the scan."""
        return len(forests) != len(self._opinions) or len(self.group.tried) > 2 * pool.group_trials + 4

    def _scan(self, forests: list[Forest]) -> _Pool:
        ledger, points = self.ledger, self._points(forests)
        known = ledger.digest(_ROWS, self.rng)
        if len(sample := ledger.digest(_FIT_ROWS, self.rng)) > 1:
            self._kernel = self._belief.fitted(points.take(sample), ledger.merits(sample), self._kernel)
        room = 2 + int(_GROWTH * len(known))
        size = _CELLS // (len(known) + room + 32)
        candidates = np.flatnonzero(ledger.free)
        if len(candidates) > size:
            free = points.take(candidates)
            mean = self._kernel.mean(points.take(known), ledger.merits(known), free)
            built = np.flatnonzero(self._built[candidates])
            shares = [
                candidates[_top(mean, size // 2)],
                candidates[built[_top(mean[built], size // 4)]],
                candidates[ledger.neighbours(candidates)][: size // 4],
                self._blind_order()[: size // 4],
            ]
            candidates = np.concatenate(shares)
        members = np.unique(
            np.concatenate([known, candidates, np.array([*ledger.pending, *ledger.seeds], int)])
        )
        members = self.rng.permutation(members)  # so that ties do not go to the first listed
        return _Pool(ledger, self._kernel, points, members, known, room, len(self.group.tried))

    def _points(self, forests: list[Forest]) -> Points:
        """The forests' mean is what is expected, and the trends let trials reweigh or overrule each."""
        old = self._opinions
        self._opinions = {f: old[f] if f in old else f.predict(self.ledger) for f in forests}
        offset = np.full(len(self._coordinates), _OFFSET, np.float32)
        if not forests:
            return Points(self._coordinates, offset[:, None], np.zeros_like(offset))
        opinions = list(self._opinions.values())
        expected = np.mean(opinions, axis=0)
        trends = [expected - expected.mean(), *(opinion - expected for opinion in opinions)]
        return Points(self._coordinates, np.column_stack([offset, *(_TRUST * t for t in trends)]), expected)


class _Pool:
    """The candidates of one scan, and the process that follows the ledger over them."""

    def __init__(
        self,
        ledger: Ledger,
        kernel: Kernel,
        points: Points,
        members: Indices,
        known: Indices,
        room: int,
        group_trials: int,
    ) -> None:
        self.ledger, self.members, self.group_trials = ledger, members, group_trials
        self._positions = np.full(len(ledger.free), -1)
        self._positions[members] = np.arange(len(members))
        self._process = Process(kernel, points.take(members), self._positions[known], room)
        self._trials = len(ledger.measured)
        self._last_trial = self._trials + room
        self._mean = self._posterior_mean()
        self._doubt_left: dict[int, Floats] = {}  # the share of each variance that a pending trial leaves

    def spent(self) -> bool:
        return len(self.ledger.measured) > self._last_trial or not self.ledger.free[self.members].any()

    def rank(self) -> tuple[Floats, Floats]:
        """Each member's expected gain in merit, and the most that its merit could plausibly be."""
        ledger, process = self.ledger, self._process
        if new := ledger.measured[self._trials :]:
            for position in self._positions[new]:
                process.observe(position)
            self._trials, self._mean = len(ledger.measured), self._posterior_mean()
        variance = process.variance
        self._doubt_left = {i: self._doubt_after(i) for i in ledger.pending}
        for share in self._doubt_left.values():
            variance = variance * share
        best = 1.0 if ledger.best else float(self._mean.max())
        gain = expected_improvement(self._mean, variance, best) * ledger.free[self.members]
        return gain, self._mean + _CEILING * np.sqrt(variance)

    def _doubt_after(self, i: int) -> Floats:
        if i in self._doubt_left:
            return self._doubt_left[i]
        explained = self._process.influence(self._positions[i]) ** 2
        left: Floats = np.maximum(1 - explained / (self._process.variance + 1e-8), 0)
        return left

    def _posterior_mean(self) -> Floats:
        return self._process.mean(self.ledger.merits(self.members[self._process.observed]))


def _coordinates(ledger: Ledger) -> tuple[Floats, Floats]:
    """The parameters and features that vary, each spanning 1, and a first guess at their relevance."""
    columns, shares = [], []
    for name, values in (ledger.parameters | ledger.features).items():
        present = (
            values != ABSENT if name in ledger.parameters and "=" not in name else np.full(len(values), True)
        )
        if present.any() and (span := np.ptp(values[present])):
            columns.append(np.where(present, (values - values[present].mean()) / span, 0))
            shares.append(present.mean())
    coordinates = np.array(columns, np.float32).reshape(len(columns), len(ledger.free)).T.copy()
    return coordinates, np.full(len(columns), _RELEVANCE / max(sum(shares), 1))


def _top(scores: Floats, count: int) -> Indices:
    """Where the highest scores are, highest first."""
    top = np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
