"""What is known of one task on one kind of device."""

import math
from collections.abc import Collection, Iterable

from tuner.compiler import Verdict, winner
from tuner.device import Device, Identity, Program
from tuner.operators import Config, key_of
from tuner.operators.families import is_among
from tuner.search.fixtures import too_large
from tuner.search.reports import TaskResult
from tuner.store import Stage, Status, Trial
from tuner.workloads import Task

Faults = set[tuple[Config, str]]  # configurations with their versions, as in Store.faulty

_HOW_TO_RETRY = (
    "That was in an earlier run. Failures are remembered until the family's source or options change: "
    "after mending an operator's Python, give its Family an option such as -DREVISION=2"
)


class Contest:
    """`faults` is shared by all the contests of an operator."""

    def __init__(
        self, index: int, task: Task, device: Device, faults: Faults, families: Collection[str] | None = None
    ) -> None:
        self.index, self.name, self.task, self.device, self.faults = index, str(index), task, device, faults
        self.operator, self.problem, self.key = task.operator, task.problem, key_of(task.problem)
        self.families = self.operator.families_among(families)
        self.trials: list[Trial] = []
        self.times: dict[Config, float] = {}  # with the drift taken out
        self.failed: set[Config] = set()
        self.best_us = math.inf
        self.searched = 0  # in this run
        self.trial_seconds = 0.02
        self.incumbent: Config | None = None  # what the tables choose now
        self.default: Config | None = None
        self.skipped = too_large(self.operator, self.problem, device) or ""
        self.planned: dict[Config, frozenset[Program]] = {}
        if not self.skipped:
            try:
                self.default = self.operator.default(self.problem, device, self.families)
            except ValueError as error:
                self.skipped = str(error)

    def programs(self, config: Config) -> frozenset[Program]:
        if config not in self.planned:
            self.planned[config] = self.operator.plan(self.problem, config, self.device).programs
        return self.planned[config]

    def trial(
        self, device: Identity, config: Config, stage: Stage, drift: float = 1.0, turn: int = 0
    ) -> Trial:
        """One that is yet to be run."""
        return Trial(
            *(device, self.operator.name, self.key, config, self.operator.family(config).version),
            *(stage, Status.STARTED),
            drift=drift,
            is_default=config == self.default,
            round=turn,
        )

    def is_faulty(self, config: Config) -> bool:
        return bool(self.faults) and (config, self.operator.family(config).version) in self.faults

    def is_usable(self, config: Config) -> bool:
        return config not in self.failed and not self.is_faulty(config)

    def recall(self, stored: Iterable[Trial], builds: Collection[str]) -> None:
        """Takes the earlier trials that still hold: those of these drivers and of today's kernels."""
        versions = {family.name: family.version for family in self.operator.families}
        for trial in stored:
            is_current = trial.device.build in builds and trial.version == versions.get(trial.config.family)
            if is_current and is_among(trial.config, self.families):
                self.note(trial)

    def note(self, trial: Trial) -> None:
        self.trials.append(trial)
        if trial.stage is Stage.RAGGED:
            return
        if trial.status is Status.OK and trial.time_us:
            self.failed.discard(trial.config)
            if trial.stage is not Stage.REFERENCE:
                self.times[trial.config] = trial.time_us / trial.drift
                self.best_us = min(self.best_us, self.times[trial.config])
        # A run that was killed while timing a proven configuration again says nothing against it.
        elif trial.status not in (Status.STARTED, Status.BAD_TIMER) or trial.config not in self.times:
            self.failed.add(trial.config)

    def leaders(self) -> list[Config]:
        return sorted(filter(self.is_usable, self.times), key=self.times.__getitem__)

    def verdict(self) -> Verdict | None:
        return winner(self.trials, self.faults)

    def standing(self) -> TaskResult:
        """The search's own times, which are quick to give."""
        best = min(filter(self.is_usable, self.times), key=self.times.__getitem__, default=None)
        default_us, best_us = (self.times.get(config) if config else None for config in (self.default, best))
        return TaskResult(
            self.task, self.searched, self.default, default_us, best, best_us, False, self.skipped
        )

    def result(self) -> TaskResult:
        """What the table gets."""
        if verdict := self.verdict():
            times = verdict.default_us, verdict.config, verdict.time_us, verdict.confirmed
            return TaskResult(self.task, self.searched, self.default, *times)
        reason = self.skipped or "the run ended before it was timed"
        if not self.skipped and (last := next((t for t in reversed(self.trials) if t.message), None)):
            reason = f"no configuration worked; the last was {last.status}: {last.message}"
            if not self.searched:
                reason += f"\n{_HOW_TO_RETRY}"
        return TaskResult(self.task, self.searched, self.default, skipped=reason)
