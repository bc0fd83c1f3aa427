"""Which configuration won on one problem."""

import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tuner.operators import Config
from tuner.store import FAULTS, Stage, Status, Trial

TOLERANCE = 0.01  # times this close count as equal
_SINGLE_SAMPLE_NOISE = 0.1
# These say nothing of the configuration itself.
_INCONCLUSIVE = frozenset({Status.STARTED, Status.BAD_TIMER})


class Timing(NamedTuple):
    time_us: float
    noise: float

    def beats(self, other: Timing) -> bool:
        """Whether it is quicker by more than the noise."""
        return self.time_us * (1 + max(self.noise, other.noise, TOLERANCE)) < other.time_us


class Verdict(NamedTuple):
    config: Config
    default: Config | None  # None if the default was not timed, or is faulty
    confirmed: bool
    timings: Mapping[Config, Timing]  # the winner's and its rivals'

    @property
    def time_us(self) -> float:
        return self.timings[self.config].time_us

    @property
    def default_us(self) -> float | None:
        return self.timings[self.default].time_us if self.default else None


def winner(trials: Sequence[Trial], faulty: Collection[tuple[Config, str]] = ()) -> Verdict | None:
    """Judges one problem's trials on one device, oldest first. None if nothing usable was timed.

    The latest round decides, or else the search. Either way the default stays unless it is clearly beaten.
    `faulty` lists the configurations, with their versions, that showed a fault on other problems.
    """
    evidence = Evidence(trials, faulty)
    return evidence.judge_round(latest_round(trials)) or evidence.judge_search()


class Evidence:
    """What still holds of one problem's trials: those of the newest driver and kernel sources."""

    def __init__(self, trials: Sequence[Trial], faulty: Collection[tuple[Config, str]]) -> None:
        telling = [t for t in trials if t.stage is not Stage.RAGGED and t.status not in _INCONCLUSIVE]
        self.versions = {trial.config.family: trial.version for trial in telling}
        self.build = telling[-1].device.build if telling else ""
        current = [trial for trial in telling if self._is_current(trial)]
        last = {trial.config: trial for trial in current}
        faults = {(trial.config, trial.version) for trial in trials if is_fault(trial)}
        self.failed = dict.fromkeys(  # in order, which a set's would not be from one process to the next
            config
            for config, trial in last.items()
            if trial.status is not Status.OK
            or (kernel := (config, trial.version)) in faults
            or kernel in faulty
        )
        self.timed = [trial for trial in current if _is_timed(trial) and trial.config not in self.failed]

    def counts(self, trial: Trial) -> bool:
        return _is_timed(trial) and self._is_current(trial) and trial.config not in self.failed

    def judge_round(self, trials: Sequence[Trial]) -> Verdict | None:
        """A lone trial was compared with nothing, and a round is void once its best kernel has changed."""
        finalists = list(filter(self.counts, trials))
        if len(trials) < 2 or not finalists:
            return None
        if not self._is_current(min(filter(_is_timed, trials), key=lambda trial: trial.time_us or 0)):
            return None
        return _decide(finalists, timings_of(finalists, with_drift=False), confirmed=True)

    def judge_search(self) -> Verdict | None:
        if not self.timed:
            return None
        verdict = _decide(self.timed, timings_of(self.timed, with_drift=True), confirmed=False)
        # Where the default is the only finalist, timing it again is all the confirming there is.
        last = self.timed[-1]
        return verdict._replace(confirmed=last.stage is Stage.CONFIRM and last.config == verdict.config)

    def _is_current(self, trial: Trial) -> bool:
        return trial.version == self.versions.get(trial.config.family) and trial.device.build == self.build


def is_fault(trial: Trial) -> bool:
    # Ragged problems are tiny, so a kernel that times out on one is endless and not merely slow.
    return trial.status in FAULTS or (trial.status is Status.TIMED_OUT and trial.stage is Stage.RAGGED)


def _is_timed(trial: Trial) -> bool:
    is_sane = 0 < (trial.time_us or 0) < math.inf and 0 < trial.drift < math.inf
    return is_sane and trial.status is Status.OK and trial.stage is not Stage.RAGGED


def latest_round(trials: Sequence[Trial]) -> list[Trial]:
    """Runs number their rounds alike, so a round also ends where a configuration comes up again."""
    found: dict[Config, Trial] = {}
    number = None
    for trial in reversed(trials):
        if trial.stage is Stage.CONFIRM and trial.status is not Status.STARTED:
            if number not in (None, trial.round) or trial.config in found:
                break
            number, found[trial.config] = trial.round, trial
        elif found and trial.stage is Stage.SEARCH:
            break
    return list(reversed(found.values()))


def timings_of(trials: Iterable[Trial], *, with_drift: bool) -> dict[Config, Timing]:
    samples: dict[Config, list[Timing]] = {}
    for trial in trials:
        time_us = (trial.time_us or 0) / (trial.drift if with_drift else 1)
        noise = _SINGLE_SAMPLE_NOISE if trial.noise is None else trial.noise
        samples.setdefault(trial.config, []).append(Timing(time_us, noise))
    return {
        config: Timing(*map(statistics.median, zip(*found, strict=True))) if len(found) > 1 else found[0]
        for config, found in samples.items()
    }


def _decide(trials: Sequence[Trial], timings: Mapping[Config, Timing], *, confirmed: bool) -> Verdict:
    # The quickest of hundreds of search timings is likely a lucky one, so there the noise counts against it.
    best = min(timings, key=lambda c: timings[c].time_us * (1 if confirmed else 1 + timings[c].noise))
    default = next((trial.config for trial in reversed(trials) if trial.is_default), None)
    if default and not timings[best].beats(timings[default]):
        best = default
    return Verdict(best, default, confirmed, timings)
