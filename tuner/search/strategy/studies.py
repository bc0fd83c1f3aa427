"""The search over a workload: one Optuna study for each problem, driven by ask and tell."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import optuna
from optuna.trial import TrialState

from tuner.operators.families import Config
from tuner.search.strategy.samplers import (
    ModelSampler,
    OrderedSampler,
    SnappedTPESampler,
    ValidSampler,
)
from tuner.search.strategy.spaces import Among, Ledger, Observation, Space, speed_of
from tuner.search.strategy.surrogate import Surrogate
from tuner.search.strategy.transfer import Group
from tuner.search.strategy.trials import finished_trial, quiet

STRATEGIES = ("model", "tpe", "random", "exhaustive")

_REBUILT_TRIALS = 200  # the ledger holds them all; a million in Optuna would take minutes and gigabytes


@dataclass(frozen=True, eq=False)
class Proposal:
    """A configuration to measure on the problem called `name`. It is pending until told or withdrawn."""

    name: str
    config: Config
    trial: optuna.Trial = field(repr=False)


class Search:
    """Proposes valid configurations, none twice, for problems that may be added at any time."""

    def __init__(self, strategy: str = "model", seed: int = 0) -> None:
        if strategy not in STRATEGIES:
            raise ValueError(f"strategy is {strategy!r}, but must be one of {', '.join(STRATEGIES)}")
        self._strategy = strategy
        self._rng = np.random.default_rng(seed)
        self._groups: dict[str, Group] = {}
        self._samplers: dict[str, ValidSampler] = {}
        self._studies: dict[str, optuna.Study] = {}
        self._pending: set[Proposal] = set()

    def add(self, name: str, space: Space, history: Iterable[Observation] = ()) -> None:
        """Adds a problem. Its earlier trials are not proposed again; any outside the space are ignored."""
        if name in self._studies:
            raise ValueError(f"the search already has a problem called {name!r}")
        ledger = Ledger(space, history)
        sampler = self._new_sampler(ledger)
        with quiet():
            study = optuna.create_study(study_name=name, sampler=sampler)
        for i in ledger.digest(_REBUILT_TRIALS, self._rng):
            time_us = 1 / ledger.speeds[i] if ledger.speeds[i] else None
            study.add_trial(finished_trial(sampler.params(int(i)), sampler.distributions, time_us))
        self._samplers[name], self._studies[name] = sampler, study

    def add_prior(self, source: str, space: Space, observations: Iterable[Observation]) -> None:
        """Adds timings of one problem that guide the model but never count as measured.

        `source` names where they were taken, such as another device. Each source earns its own trust.
        """
        if self._strategy == "model":
            self._group(space).add_prior(source, Ledger(space, observations))

    def ask(self, name: str, among: Among | None = None) -> Proposal | None:
        """A configuration that is neither measured nor pending, or None if there is none.

        With `among`, one that passes it, out of the first few hundred in the strategy's order. The model
        also gives None when only hopeless ones pass.
        """
        sampler = self._sampler(name)
        study, ledger = self._studies[name], sampler.ledger
        if not ledger.free.any() or (chosen := sampler.prepare(study, among)) is None:
            return None
        config = ledger.space.configs[chosen]
        trial = study.ask({param: sampler.distributions[param] for param in sampler.params(chosen)})
        ledger.reserve(chosen)
        proposal = Proposal(name, config, trial)
        self._pending.add(proposal)
        return proposal

    def tell(self, proposal: Proposal, time_us: float | None) -> None:
        """Gives a proposal's time, or None if it failed."""
        ledger = self._finish(proposal, time_us if speed_of(time_us) else None)
        ledger.record(ledger.index[proposal.config], time_us)

    def withdraw(self, proposal: Proposal) -> None:
        """Takes back a proposal that was not measured after all. It may be proposed again."""
        ledger = self._finish(proposal, None)
        ledger.release(ledger.index[proposal.config])

    def remaining(self, name: str) -> int:
        """How many configurations are neither measured nor pending."""
        return int(np.count_nonzero(self._sampler(name).ledger.free))

    def headroom(self, name: str) -> float:
        """The fraction of the present best time that the next few trials can be expected to save."""
        sampler = self._sampler(name)
        return sampler.headroom() if sampler.ledger.free.any() else 0.0

    def study(self, name: str) -> optuna.Study:
        """The problem's study: every trial of this search, and a digest of its history."""
        self._sampler(name)
        return self._studies[name]

    def _finish(self, proposal: Proposal, time_us: float | None) -> Ledger:
        if proposal not in self._pending:
            raise ValueError(f"{proposal} is not pending: it was told or withdrawn before")
        self._pending.remove(proposal)
        self._studies[proposal.name].tell(proposal.trial, time_us, None if time_us else TrialState.FAIL)
        return self._samplers[proposal.name].ledger

    def _sampler(self, name: str) -> ValidSampler:
        if name not in self._samplers:
            raise ValueError(f"the search has no problem called {name!r}; add it first")
        return self._samplers[name]

    def _group(self, space: Space) -> Group:
        return self._groups.setdefault(space.group, Group(self._rng))

    def _new_sampler(self, ledger: Ledger) -> ValidSampler:
        match self._strategy:
            case "model":
                group = self._group(ledger.space)
                group.add(ledger)
                return ModelSampler(ledger, Surrogate(ledger, group, self._rng))
            case "tpe":
                return SnappedTPESampler(ledger, self._rng)
            case "random":
                return OrderedSampler(ledger, self._rng.permutation(len(ledger.free)))
            case _:
                return OrderedSampler(ledger, np.arange(len(ledger.free)))
