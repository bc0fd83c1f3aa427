"""Identical devices that share one search: who has which job, and what came of it."""

import itertools
import logging
import statistics
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.compiler.verdicts import is_fault
from tuner.operators import Config, key_of
from tuner.search.builders import Candidates
from tuner.search.contest import Contest
from tuner.search.jobs import Done, Job, Lost, Refused, Station
from tuner.store import Stage, Status, Trial

_log = logging.getLogger("tuner")
_STEADY = 0.05  # a drift this small is the reference's own noise

Then = Callable[[Sequence[Trial]], None]


class _Order(NamedTuple):
    station: Station
    contest: Contest
    job: Job
    then: Then


class Drift:
    """How much slower a device is than it was, by the last few timings of known configurations."""

    def __init__(self) -> None:
        self.factor = 1.0
        self._ratios = deque([1.0, 1.0], maxlen=5)

    def observe(self, ratio: float) -> None:
        self._ratios.append(ratio)
        median = statistics.median(self._ratios)
        self.factor = median if abs(median - 1) > _STEADY else 1.0


class Crew:
    def __init__(self, stations: Sequence[Station], contests: Sequence[Contest]) -> None:
        self.stations, self.contests = list(stations), contests
        self.orders: dict[int, _Order] = {}
        self.drifts = {station: Drift() for station in stations}
        self.statuses: Counter[Status] = Counter()
        self.surveyed: deque[Candidates] = deque()
        self._numbers = itertools.count()

    def backlog(self, station: Station) -> float:
        """Seconds of work that the station has been given, and does not have to build for first."""
        waiting = (order for order in self.orders.values() if order.station is station)
        return sum(o.contest.trial_seconds for o in waiting if o.job.number not in station.unbuilt)

    def order(
        self,
        station: Station,
        contest: Contest,
        configs: Sequence[Config],
        stage: Stage,
        then: Then = lambda trials: None,
        ragged: int | None = None,
    ) -> None:
        """`then` gets the trials that were run, which may be none of them."""
        number, drift = next(self._numbers), self.drifts[station].factor
        turn = 1 + max((t.round for t in contest.trials), default=0) if stage is Stage.CONFIRM else 0
        trials = [contest.trial(station.device.identity, config, stage, drift, turn) for config in configs]
        if ragged is None:
            programs = [contest.programs(config) for config in configs]
        else:
            problem = contest.operator.ragged(contest.problem)[ragged]
            programs = [contest.operator.plan(problem, config, contest.device).programs for config in configs]
            trials = [replace(trial, key=key_of(problem), is_default=False) for trial in trials]
        best_us = contest.best_us * drift if contest.times and ragged is None else None
        job = Job(number, contest.index, trials, best_us, ragged)
        self.orders[number] = _Order(station, contest, job, then)
        station.submit(job, programs)

    def poll(self, timeout: float) -> None:
        for station in list(self.stations):
            for event in station.poll(timeout / max(1, len(self.stations))):
                match event:
                    case Done():
                        self._finish(event)
                    case Candidates():
                        self.surveyed.append(event)
                    case Refused():
                        self.contests[event.task].skipped = event.reason
                    case Lost():
                        _log.warning("lost %s: %s", station.device.identity, event.reason)
                        self.stations.remove(station)
                        for number in [n for n, order in self.orders.items() if order.station is station]:
                            self._finish(Done(number, []))

    def _finish(self, done: Done) -> None:
        _, contest, job, then = self.orders.pop(done.job)
        for trial in done.trials:
            self.statuses[trial.status] += 1
            contest.note(trial)
            if is_fault(trial):
                contest.faults.add((trial.config, trial.version))
        if done.trials and job.trials[0].stage is Stage.SEARCH:
            contest.searched += 1
            if done.trials[0].status in (Status.OK, Status.TOO_SLOW):
                contest.trial_seconds += (done.seconds - contest.trial_seconds) / min(contest.searched, 8)
        then(done.trials)
