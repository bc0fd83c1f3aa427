"""The model that ranks a problem's unmeasured configurations."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from tuner.search.strategy.spaces import Among, Ledger


class Group:
    """What the problems of one operator teach each other."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.ledgers: list[Ledger] = []
        self.forest: ExtraTreesRegressor | None = None
        self.names: list[str] = []
        self.fitted = 0

    def add(self, ledger: Ledger) -> None:
        self.ledgers.append(ledger)

    def add_prior(self, source: str, ledger: Ledger) -> None:
        self.ledgers.append(ledger)

    def refit(self) -> None:
        known = [ledger for ledger in self.ledgers if ledger.best]
        count = sum(len(ledger.measured) for ledger in known)
        if count < 5 or count <= 1.1 * self.fitted:
            return
        self.fitted = count
        self.names = sorted({name for ledger in known for name in ledger.columns})
        rows = [self.rng.permutation(ledger.measured)[: 1 + 6000 // len(known)] for ledger in known]
        x = np.concatenate([ledger.matrix(self.names, r) for ledger, r in zip(known, rows, strict=True)])
        y = np.concatenate([ledger.speeds[r] / ledger.best for ledger, r in zip(known, rows, strict=True)])
        self.forest = ExtraTreesRegressor(12, random_state=0).fit(x, y)


class Surrogate:
    def __init__(self, ledger: Ledger, group: Group, rng: np.random.Generator) -> None:
        self.ledger, self.group = ledger, group
        self.order = rng.permutation(len(ledger.free))
        self.fitted = 0

    def choose(self, among: Among | None) -> int | None:
        group, ledger = self.group, self.ledger
        group.refit()
        if group.forest and self.fitted != group.fitted:
            self.fitted = group.fitted
            x = ledger.matrix(group.names, np.arange(len(ledger.free)))
            trees = np.array([tree.predict(x) for tree in group.forest.estimators_])
            self.order = np.argsort(-trees.mean(0) - trees.std(0))
        return ledger.first(self.order[ledger.free[self.order]][:300], among)
