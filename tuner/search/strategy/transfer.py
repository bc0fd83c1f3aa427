"""What other problems and other devices say about a problem, as forests of extra trees."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from tuner.operators.families import Config
from tuner.search.strategy.spaces import Floats, Ledger

_TREES = 12
_ROWS = 5000  # keeps a fit near a tenth of a second
_ROWS_EACH = 40  # of a problem in this search, where there are many
_LEAST_ROWS = 4
_GROWTH = 0.3  # in trials, between two fits of a group's own forest


class Forest:
    """Predicts a configuration's merit from its parameters, its features and the problem's key."""

    def __init__(self, ledgers: Sequence[Ledger], rows: int, rng: np.random.Generator, *, live: bool) -> None:
        """Each tree of a `live` forest sees half the rows, so that the other trees can judge them unseen."""
        self._rows = {ledger: ledger.digest(max(rows // len(ledgers), 2), rng) for ledger in ledgers}
        self._names = sorted({name for ledger in ledgers for name in ledger.columns})
        x = np.concatenate([ledger.matrix(self._names, rows) for ledger, rows in self._rows.items()])
        y = np.concatenate([ledger.merits(rows) for ledger, rows in self._rows.items()])
        self._trees = []
        unseen = np.zeros(len(y), np.float32)
        for _ in range(_TREES // 2):
            half = rng.permutation(len(y)) % 2 == 0
            for seen in (half, ~half) if live else (np.ones_like(half),) * 2:
                tree = ExtraTreeRegressor(max_features=0.6, random_state=int(rng.integers(2**32)))
                self._trees.append(tree.fit(x[seen], y[seen]))
                if live:
                    unseen[~seen] += tree.predict(x[~seen], check_input=False) / (_TREES // 2)
        ends = np.cumsum([len(rows) for rows in self._rows.values()])
        self._unseen = dict(zip(ledgers, np.split(unseen, ends[:-1]), strict=True))

    def predict(self, ledger: Ledger) -> Floats:
        """For a whole space. Merely repeating the ledger's own trials would earn trust that is not due."""
        x = ledger.matrix(self._names, slice(None))
        merits: Floats = np.mean([tree.predict(x, check_input=False) for tree in self._trees], 0, np.float32)
        if ledger in self._rows:
            merits[self._rows[ledger]] = self._unseen[ledger]
        return merits


class Group:
    """The problems of one operator: those being tuned, and those of each prior."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.tried: list[Config] = []  # what has run in this search, and so has been built
        self._rng = rng
        self._ledgers: list[Ledger] = []
        self._priors: dict[str, list[Ledger]] = {}
        self._prior_forests: dict[str, Forest] = {}
        self._forest: Forest | None = None
        self._fitted_trials = 0

    def add(self, ledger: Ledger) -> None:
        self._ledgers.append(ledger)

    def add_prior(self, source: str, ledger: Ledger) -> None:
        if ledger.best and len(ledger.measured) > 1:  # one timing says nothing about which is faster
            _ = ledger.columns  # encoded now, or one ask would wait for every prior at once
            self._priors.setdefault(source, []).append(ledger)
            self._prior_forests.pop(source, None)

    def forests(self, ledger: Ledger) -> list[Forest]:
        """One for each prior, and one of the group's own trials if other problems have any."""
        for source, ledgers in self._priors.items():
            if source not in self._prior_forests:
                rows = _ROWS // len(self._priors)
                self._prior_forests[source] = Forest(ledgers, rows, self._rng, live=False)
        forests = list(self._prior_forests.values())
        teachers = [other for other in self._ledgers if other.best and len(other.measured) > 1]
        trials = sum(len(teacher.measured) for teacher in teachers)
        if trials < _LEAST_ROWS or teachers == [ledger]:
            return forests
        rows = max(_ROWS, _ROWS_EACH * len(teachers))
        if not self._forest or trials > self._fitted_trials + _GROWTH * min(self._fitted_trials, rows):
            self._forest, self._fitted_trials = Forest(teachers, rows, self._rng, live=True), trials
        return [*forests, self._forest]
