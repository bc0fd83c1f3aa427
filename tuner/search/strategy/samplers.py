"""Optuna samplers that propose only valid configurations, and none twice."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial
from threadpoolctl import ThreadpoolController

from tuner.operators.families import Value
from tuner.search.strategy.spaces import Among, Indices, Ledger, encode
from tuner.search.strategy.surrogate import Surrogate
from tuner.search.strategy.trials import config_of, distributions_of, params_of

_FEW_TRIALS = 3
_DOUBT = 0.5  # the share of the headroom without a model that the model cannot take away

_thread_pools = cache(ThreadpoolController)


class ValidSampler(BaseSampler):
    """Samples whole configurations, since parameters drawn one by one seldom make a valid one.

    So a trial has one parameter, its configuration's index, which also halves Optuna's share of the time.
    A study cannot decline to make a trial, so `prepare` first finds out whether there is one to make.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.distributions: dict[str, BaseDistribution] = {
            "index": IntDistribution(0, max(len(ledger.free) - 1, 0))
        }
        self.chosen = 0

    def params(self, i: int) -> dict[str, Value]:
        return {"index": i}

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
        return self.params(self.chosen)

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
        with _thread_pools().limit(limits=1):  # spinning BLAS threads would disturb a CPU device's timings
            return self.surrogate.choose(among)

    def headroom(self) -> float:
        """The model's expectation, on top of a share that keeps a model's mistake from being final."""
        if not self.ledger.best:
            return super().headroom()
        expected = _FEW_TRIALS * self.surrogate.promise / 2  # merit is a square
        return min(expected + _DOUBT * super().headroom(), 1)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if state == TrialState.COMPLETE:
            self.surrogate.group.tried.append(self.ledger.space.configs[trial.params["index"]])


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
        self.distributions = distributions_of(ledger.space.configs)

    def params(self, i: int) -> dict[str, Value]:
        """TPE learns from the real parameters."""
        return params_of(self.ledger.space.configs[i])

    def choose(self, study: Study, among: Among | None) -> int | None:
        ledger = self.ledger
        blank = create_trial(state=TrialState.RUNNING)

        def wish(name: str) -> Any:
            return self.tpe.sample_independent(study, blank, name, self.distributions[name])

        family = wish("family")
        names = [name for name in self.distributions if name.rpartition(".")[0] == family]
        wished = encode([config_of({"family": family} | {name: wish(name) for name in names})])
        distance = self.rng.random(len(ledger.free)) / 1000  # breaks ties
        for name, value in wished.items():
            weight = 1000 if name.startswith("family=") else 1
            distance += weight * np.abs(ledger.parameters.get(name, value) - value)
        order = np.argsort(distance)
        return ledger.first(order[ledger.free[order]], among)
