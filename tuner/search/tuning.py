"""Tune a workload within a budget."""

import math
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tuner.compiler import check_room
from tuner.device import select_device
from tuner.grouping import grouped
from tuner.operators import key_of
from tuner.search.campaign import Campaign, Clock, Settings
from tuner.search.cluster import cluster_stations
from tuner.search.jobs import Station, pickled_subjects
from tuner.search.reports import Progress, Report
from tuner.search.station import LocalStation
from tuner.search.strategy import Search
from tuner.search.worker import Journal
from tuner.store import Demand, ResultsError, Store, default_results_path
from tuner.tables import TableError
from tuner.workloads import Task

_POLL_S = 0.02
_PROGRESS_S = 0.25


def tune(
    tasks: Sequence[Task],
    *,
    budget: float,
    started: float | None = None,
    device: str | None = None,
    results: Path | None = None,
    table: Path | None = None,
    strategy: str = "model",
    families: Collection[str] | None = None,
    seed: int = 0,
    use_prior: bool = True,
    scheduler: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Report:
    """Searches for `budget` seconds in all, stores every trial in `results`, and updates `table`.

    `started` is when the caller began, by time.monotonic(): up to half of the budget may be spent by now.
    `scheduler` is the address of a Dask scheduler, whose workers' devices are then tuned.
    Ctrl-C ends the search early, and the report says so.
    """
    clock, settings = Clock(budget), Settings(table, strategy, families, seed, use_prior)
    _check_arguments(tasks, budget, settings)
    if started is not None:
        clock.started = max(started, clock.started - budget / 2)
    tasks = _merged(tasks)
    handle = None if scheduler else select_device(device)
    subjects, patience = pickled_subjects(tasks), min(max(budget / 10, 3.0), 30.0)
    campaigns: list[Campaign] = []
    with Store(results or default_results_path()) as store:
        workload = (Demand(t.operator.name, key_of(t.problem), t.count, t.name) for t in tasks)
        journal = Journal(store.path, store.start_run(workload))
        try:
            with ExitStack() as stack:
                stations: Sequence[Station]
                if handle is not None:
                    stations = [
                        stack.enter_context(closing(LocalStation(handle, subjects, journal, patience)))
                    ]
                else:
                    cluster = cluster_stations(str(scheduler), device, subjects, patience, store, journal.run)
                    stations = stack.enter_context(cluster)
                for identical in _by_kind(stations, table):
                    campaigns.append(Campaign(identical, tasks, store, settings, clock))
                _drive(campaigns, clock, on_progress)
        except ResultsError:
            with suppress(ResultsError, TableError):  # what was stored may still make a table
                for campaign in campaigns:
                    campaign.conclude(journal.run)
            raise
        reports = [campaign.conclude(journal.run) for campaign in campaigns]
    if on_progress:
        for campaign in campaigns:
            on_progress(campaign.progress())
    return Report(reports, journal.path, clock.elapsed, clock.interrupted_at is not None)


def _check_arguments(tasks: Sequence[Task], budget: float, settings: Settings) -> None:
    if not tasks:
        raise ValueError("there is nothing to tune: the workload has no problems")
    if not 0 < budget < math.inf:
        raise ValueError(f"budget is {budget}, but must be a positive number of seconds")
    Search(settings.strategy, settings.seed)
    check_families(tasks, settings.families)


def check_families(tasks: Sequence[Task], families: Collection[str] | None) -> None:
    if isinstance(families, str):
        raise TypeError(f"families must be a list, such as [{families!r}]")
    known = dict.fromkeys(family.name for task in tasks for family in task.operator.families)
    if unknown := [name for name in families or () if name not in known]:
        raise ValueError(f"there is no family {unknown[0]!r}; this workload has {', '.join(known)}")


def _merged(tasks: Sequence[Task]) -> list[Task]:
    alike = grouped(tasks, lambda task: (task.operator.name, task.problem)).values()
    return [replace(same[0], count=sum(task.count for task in same)) for same in alike]


def _by_kind(stations: Sequence[Station], table: Path | None) -> list[list[Station]]:
    kinds = list(grouped(stations, lambda station: station.device.identity.key).values())
    check_room(table, [identical[0].device.identity for identical in kinds])
    return kinds


def _drive(
    campaigns: Sequence[Campaign], clock: Clock, on_progress: Callable[[Progress], None] | None
) -> None:
    running, report_at = {campaign: campaign.steps() for campaign in campaigns}, 0.0
    with _interruptible(clock):
        while running:
            for campaign, steps in list(running.items()):
                if (has_more := next(steps, None)) is None:
                    del running[campaign]
                else:
                    campaign.crew.poll(0 if has_more else _POLL_S / len(running))
            if on_progress and clock.elapsed >= report_at:
                for campaign in running:
                    on_progress(campaign.progress())
                report_at = clock.elapsed + _PROGRESS_S


@contextmanager
def _interruptible(clock: Clock) -> Iterator[None]:
    """A first Ctrl-C ends the search, and leaves a moment to check the winners. A second ends that too."""

    def interrupt(*_: object) -> None:
        if clock.interrupted_at is not None:
            raise KeyboardInterrupt
        clock.interrupted_at = clock.elapsed

    is_ours = threading.current_thread() is threading.main_thread()
    is_ours = is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        clock.interrupted_at = clock.elapsed
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
