"""One kind of device's run, from its history to its table."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.compiler import check_table, seconds_to_fit, table_path, update_table
from tuner.grouping import grouped
from tuner.operators.families import is_among
from tuner.search.contest import Contest
from tuner.search.crew import Crew
from tuner.search.finals import Finals
from tuner.search.jobs import Station
from tuner.search.priors import priors
from tuner.search.reports import DeviceReport, Phase, Progress
from tuner.search.scheduler import Scheduler
from tuner.search.stopwatch import Stopwatch
from tuner.search.strategy import Search
from tuner.store import Store
from tuner.tables import are_siblings, choices
from tuner.tables.shelf import findable_tables
from tuner.workloads import Task

_MOST_FOR_FINALS, _MOST_FOR_FITTING = 0.4, 0.3  # of the budget
_LEEWAY_FOR_FINALS, _LEEWAY_FOR_COMPILING = 0.6, 0.25
_COMPILED_PER_S = 40_000  # trials
_AFTER_INTERRUPT_S = 3.0
_WAIT_FOR_A_FIRST_TRIAL_S = 20.0  # past the budget: starting up and one build may outlast a short one
_CORE_OPERATIONS_PER_S, _FEWEST_LAUNCHES = 1e11, 30
_BESIDE_THE_WORKER = ("building", "listing", "sampling")


def _leeway(seconds: float) -> float:
    """How much longer than this a run may take."""
    return max(5.0, seconds / 10)


def _too_long(contest: Contest, budget: float) -> str:
    """On a CPU, one launch of a problem that was meant for a GPU would leave no time for the others."""
    rate = _CORE_OPERATIONS_PER_S * contest.device.compute_units
    needed = _FEWEST_LAUNCHES * contest.operator.work(contest.problem).operations / rate
    if not contest.device.is_cpu or needed <= budget:
        return ""
    return f"too large: on this CPU it needs a budget of {math.ceil(needed):,} s or more"


@dataclass
class Clock:
    budget: float
    started: float = field(default_factory=time.monotonic)
    interrupted_at: float | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        """A run may go a little past its budget, rather than leave a winner unchecked."""
        return self.budget + _LEEWAY_FOR_FINALS * _leeway(self.budget) - self.elapsed

    def is_over(self, kept_s: float) -> bool:
        is_cut_short = (
            self.interrupted_at is not None and self.elapsed > self.interrupted_at + _AFTER_INTERRUPT_S
        )
        return is_cut_short or self.left < kept_s


@dataclass(frozen=True)
class Settings:
    table: Path | None
    strategy: str
    families: Collection[str] | None
    seed: int
    use_prior: bool


class Campaign:
    def __init__(
        self,
        stations: Sequence[Station],
        tasks: Sequence[Task],
        store: Store,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._stations, self._store, self._settings, self._clock = stations, store, settings, clock
        self._device = device = stations[0].device
        self._phase: Phase = "searching"
        self._stopwatch = Stopwatch()
        has_table = check_table(settings.table, device.identity) is not None
        present = table_path(settings.table, device.identity) if has_table else None
        faults = {name: store.faulty(device.identity, name) for name in {t.operator.name for t in tasks}}
        contests = [
            Contest(i, task, device, faults[task.operator.name], settings.families)
            for i, task in enumerate(tasks)
        ]
        for contest in contests:
            contest.skipped = contest.skipped or _too_long(contest, clock.budget)
        has_tables = has_table or any(are_siblings(t.device, device.identity) for _, t in findable_tables())
        builds = {station.device.identity.build for station in stations}
        for contest in (contest for contest in contests if not contest.skipped):
            contest.recall(store.trials(device.identity, contest.operator.name, contest.key), builds)
            if has_tables:
                offered = choices(contest.operator, contest.problem, device, present)
                contest.incumbent = next(
                    (c.config for c in offered if is_among(c.config, contest.families)), None
                )
        self._kin = grouped(contests, lambda c: (c.operator.name, c.operator.geometry.kin(c.key))).values()
        self.crew = Crew(stations, contests)

    def steps(self) -> Iterator[bool]:
        """Yields whenever the stations should be polled: true if it has more to do without their news."""
        crew, clock, finals = self.crew, self._clock, Finals(self.crew)
        yield from self._search(finals)
        self._phase = "confirming"
        for station in crew.stations:
            station.cancel()
        fitting_s = self._fitting_s
        while crew.stations and not clock.is_over(fitting_s):
            is_quiet = any(station.wants_quiet for station in crew.stations)
            if not is_quiet and not finals.advance(with_rounds=clock.interrupted_at is None):
                break
            yield not crew.orders
        self._phase = "done"

    def progress(self) -> Progress:
        tasks = [c.result() if self._phase == "done" else c.standing() for c in self.crew.contests]
        clock, trials = self._clock, self.crew.statuses.total()
        return Progress(
            self._device.identity, self._phase, clock.elapsed, clock.budget, trials, self._builds, tasks
        )

    def conclude(self, run: int) -> DeviceReport:
        """Updates the table from this run, and from as many earlier ones as there is time to compile."""
        self._phase = "done"
        identity, spent = self._device.identity, Stopwatch()
        for stopwatch in (self._stopwatch, *(station.stopwatch for station in self._stations)):
            spent.add(stopwatch.seconds)
        busy = sum(seconds for name, seconds in spent.seconds.items() if name not in _BESIDE_THE_WORKER)
        spent.add({"idle": max(0.0, len(self._stations) * self._clock.elapsed - busy)})
        spare_s = _LEEWAY_FOR_COMPILING * _leeway(self._clock.elapsed)
        since_run = min(run, self._store.first_run_within(int(spare_s * _COMPILED_PER_S)))
        operators = [contest.operator for contest in self.crew.contests]
        kept_s, clock = self._fitting_s, self._clock
        fitting_s = max(kept_s, min(clock.left, kept_s + _LEEWAY_FOR_COMPILING * _leeway(clock.budget)))
        tables = update_table(
            [self._store.path], self._settings.table, identity, since_run, operators, fitting_s
        )
        results = [contest.result() for contest in self.crew.contests]
        statuses = dict(self.crew.statuses)
        return DeviceReport(identity, results, statuses, self._builds, spent.take(), next(iter(tables), None))

    @property
    def _builds(self) -> int:
        return sum(len(station.built) for station in self._stations)

    @property
    def _fitting_s(self) -> float:
        """The budget's last part, which is kept for fitting the models of this workload."""
        needed = sum(seconds_to_fit([len(c.times) for c in kin if c.times]) for kin in self._kin)
        return min(needed, _MOST_FOR_FITTING * self._clock.budget)

    def _grace(self, reserve: float) -> float:
        """How much longer to search for the sake of tasks that have had no trial."""
        if not self.crew.statuses:
            return _WAIT_FOR_A_FIRST_TRIAL_S
        is_begun = all(contest.trials or contest.skipped for contest in self.crew.contests)
        return 0 if is_begun else min(reserve, _LEEWAY_FOR_FINALS * _leeway(0))

    def _search(self, finals: Finals) -> Iterator[bool]:
        crew, clock, settings = self.crew, self._clock, self._settings
        search = Search(settings.strategy, settings.seed)
        scheduler = Scheduler(crew, search, settings.use_prior, clock.budget)
        if not scheduler.is_crowded:
            scheduler.feed(0)
            yield True  # the builders start up while the priors are read
        open_ = (contest for contest in crew.contests if settings.use_prior and not contest.skipped)
        with self._stopwatch("sampling"):
            for contests in grouped(open_, lambda contest: contest.operator.name).values():
                for prior in priors(contests, self._store):
                    scheduler.add_prior(*prior)
        has_vetted = self._device.is_cpu  # there, builds cannot go on beside the search
        while crew.stations and clock.interrupted_at is None and not scheduler.is_exhausted:
            reserve = min(finals.seconds_needed(), _MOST_FOR_FINALS * clock.budget)
            end = clock.budget - reserve - self._fitting_s
            left = end - clock.elapsed
            if left <= 0 and -left >= self._grace(reserve):
                return
            if not has_vetted and left < reserve:
                has_vetted = True
                finals.vet_leaders()
            with self._stopwatch("sampling"):
                has_more = scheduler.feed(clock.elapsed / end)
                finals.settle(scheduler.closed)
            yield has_more
