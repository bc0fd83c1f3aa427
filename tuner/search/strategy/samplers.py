"""Optuna samplers that propose only valid configurations, and none twice."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from tuner.operators.families import Config, Value
from tuner.search.strategy.spaces import Among, Indices, Ledger, encode
from tuner.search.strategy.surrogate import Surrogate


def params_of(config: Config) -> dict[str, Value]:
    """Optuna's names for the parameters. Two families may give one name different ranges."""
    return {"family": config.family, **{f"{config.family}.{n}": v for n, v in vars(config).items()}}


def distributions_of(configs: Iterable[Config]) -> dict[str, BaseDistribution]:
    families: dict[tuple[str, ...], list[Iterable[Value]]] = {}
    for config in configs:
        families.setdefault((config.family, *vars(config)), []).append(vars(config).values())
    values: dict[str, set[Value]] = {}
    for (family, *names), rows in families.items():
        values.setdefault("family", set()).add(family)
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            values.setdefault(f"{family}.{name}", set()).update(column)
    return {
        name: CategoricalDistribution(sorted(choices, key=lambda value: (isinstance(value, str), value)))
        for name, choices in values.items()
    }


class ValidSampler(BaseSampler):
    """Samples whole configurations, since parameters drawn one by one seldom make a valid one.

    A study cannot decline to make a trial, so `prepare` first finds out whether there is one to make.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.distributions = distributions_of(ledger.space.configs)
        self.chosen = 0

    @abstractmethod
    def choose(self, study: Study, among: Among | None) -> int | None:
        """The index of a free configuration that passes, if any is worth measuring."""

    def headroom(self) -> float:
        """With no model: the chance that one more draw is the best so far."""
        return 1 / (1 + len(self.ledger.measured) + len(self.ledger.pending))

    def prepare(self, study: Study, among: Among | None) -> int | None:
        chosen = self.ledger.first(self.ledger.seeds, among)
        if chosen is None:
            chosen = self.choose(study, among)
        if chosen is not None:
            self.chosen = chosen
        return chosen

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return params_of(self.ledger.space.configs[self.chosen])

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is not a parameter of the chosen configuration")


class ModelSampler(ValidSampler):
    """Takes the configuration that the surrogate model ranks first."""

    def __init__(self, ledger: Ledger, surrogate: Surrogate) -> None:
        super().__init__(ledger)
        self.surrogate = surrogate

    def choose(self, study: Study, among: Among | None) -> int | None:
        return self.surrogate.choose(among)


class OrderedSampler(ValidSampler):
    """Walks the space in a given order: as listed it is exhaustive search, and shuffled it is random."""

    def __init__(self, ledger: Ledger, order: Indices) -> None:
        super().__init__(ledger)
        self.order = order

    def choose(self, study: Study, among: Among | None) -> int | None:
        return self.ledger.first(self.order[self.ledger.free[self.order]], among)


class SnappedTPESampler(ValidSampler):
    """Optuna's TPE, with each of its wishes moved to the nearest configuration that is allowed."""

    def __init__(self, ledger: Ledger, rng: np.random.Generator) -> None:
        super().__init__(ledger)
        self.rng = rng
        self.tpe = TPESampler(seed=int(rng.integers(2**32)), multivariate=False, constant_liar=False)

    def choose(self, study: Study, among: Among | None) -> int | None:
        ledger = self.ledger
        if ledger.first(np.flatnonzero(ledger.free), among) is None:
            return None
        blank = create_trial(state=TrialState.RUNNING)

        def wish(name: str) -> Any:
            return self.tpe.sample_independent(study, blank, name, self.distributions[name])

        family = wish("family")
        names = [name for name in self.distributions if name.rpartition(".")[0] == family]
        wished = encode([Config(family, **{name.rpartition(".")[2]: wish(name) for name in names})])
        distance = self.rng.random(len(ledger.free)) / 1000  # breaks ties
        for name, value in wished.items():
            weight = 1000 if name.startswith("family=") else 1
            distance += weight * np.abs(ledger.parameters.get(name, value) - value)
        order = np.argsort(distance)
        return ledger.first(order[ledger.free[order]], among)
