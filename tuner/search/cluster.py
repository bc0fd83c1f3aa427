"""The devices of a Dask cluster's workers, as stations. Their trials are stored here, where the run is."""

import logging
import pickle
import queue
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

lazy from distributed import Client

from tuner.device import NoDeviceError, Program
from tuner.search.builders import Survey
from tuner.search.jobs import Done, Event, Job, Lost
from tuner.search.remote import News, Opening, Step, serve
from tuner.search.stopwatch import Stopwatch
from tuner.store import ResultsError, Store

_log = logging.getLogger("tuner")
_CONNECTING_S = 10


class RemoteStation:
    """A thread talks to the worker. It sends one job at a time, so a lost worker costs only that one."""

    wants_quiet = False

    def __init__(self, client: Client, worker: str, opening: Opening, store: Store, run: int) -> None:
        self._client, self._worker, self._token = client, worker, uuid.uuid4().hex
        self._store, self._run = store, run
        self.device, self.builders = self._call(opening)
        self.stopwatch, self.build_seconds = Stopwatch(), 0.5
        self.built: set[Program] = set()
        self._refused: set[Program] = set()
        self._lock = threading.Lock()
        self._jobs: dict[int, tuple[Job, Sequence[frozenset[Program]]]] = {}
        self._surveys: list[Survey] = []
        self._programs: set[Program] = set()
        self._free_builders: int = self.builders
        self._is_cancelling = self._is_closing = False
        self._running: tuple[Job, list[int]] | None = None
        self._events: queue.SimpleQueue[Event | ResultsError] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._talk, daemon=True)
        self._thread.start()

    @property
    def unbuilt(self) -> set[int]:
        with self._lock:
            return {number for number, (_, programs) in self._jobs.items() if self._missing(programs)}

    @property
    def free_builders(self) -> int:
        return self._free_builders

    def survey(self, survey: Survey) -> None:
        with self._lock:
            self._surveys.append(survey)
            self._free_builders -= 1

    def submit(self, job: Job, programs: Sequence[frozenset[Program]]) -> None:
        with self._lock:
            self._jobs[job.number] = job, programs
            self._programs |= (missing := self._missing(programs))
            self._free_builders -= len(missing)

    def cancel(self) -> None:
        with self._lock:
            for number in self._jobs:
                self._events.put(Done(number, []))
            self._jobs, self._surveys, self._programs, self._is_cancelling = {}, [], set(), True

    def poll(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        with suppress(queue.Empty):
            while True:
                if isinstance(event := self._events.get(timeout=0 if events else timeout), ResultsError):
                    raise event
                events.append(event)
        return events

    def close(self) -> None:
        self._is_closing = True
        self._thread.join(_CONNECTING_S)

    def _missing(self, programs: Sequence[frozenset[Program]]) -> set[Program]:
        return {p for needs in programs for p in needs if p not in self.built and p not in self._refused}

    def _call(self, request: Opening | Step | None) -> Any:
        answers = self._client.run(serve, self._token, pickle.dumps(request), workers=[self._worker])
        return pickle.loads(answers[self._worker])

    def _talk(self) -> None:
        try:
            while not self._is_closing:
                self._hear(self._call(self._next_step()))
            self._call(None)
            self._record(Done(0, []))
        except ResultsError as error:
            self._events.put(error)
        except Exception as error:  # whatever the network, Dask or the worker's host has done
            if self._running:  # it stays STARTED, since it may be what took the worker down
                self._events.put(Done(self._running[0].number, self._running[0].trials))
            self._events.put(Lost(f"the worker at {self._worker} failed: {error!r}"))

    def _next_step(self) -> Step:
        with self._lock:
            ready = (number for number, (_, programs) in self._jobs.items() if not self._missing(programs))
            number = None if self._running else next(ready, None)
            job = None if number is None else self._jobs.pop(number)
            step = Step(self._is_cancelling, self._surveys, list(self._programs), job)
            self._is_cancelling, self._surveys, self._programs = False, [], set()
        if job:
            self._running = job[0], [self._store.add(self._run, trial) for trial in job[0].trials]
        return step

    def _hear(self, news: News) -> None:
        with self._lock:
            self.built |= news.built
            self._refused |= news.refused
            self._free_builders = news.free_builders - len(self._surveys) - len(self._programs)
        self.build_seconds = news.build_seconds
        self.stopwatch.add(news.seconds)
        for event in news.events:
            if isinstance(event, Done):
                self._record(event)
            self._events.put(event)

    def _record(self, done: Done) -> None:
        if not self._running:
            return
        (job, ids), self._running = self._running, None
        outcomes = {trial.config: trial for trial in done.trials}
        for started, trial_id in zip(job.trials, ids, strict=True):
            if outcome := outcomes.get(started.config):
                self._store.update(trial_id, outcome)
            else:
                self._store.discard(trial_id)


@contextmanager
def cluster_stations(
    address: str, device: str | None, subjects: bytes, patience: float, store: Store, run: int
) -> Iterator[list[RemoteStation]]:
    """A station for each worker that is there now and has a device."""
    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECTING_S, set_as_default=False))  # type: ignore[no-untyped-call]
        except ImportError:
            raise ValueError("a scheduler needs Dask: install this package's `dask` extra") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"there is no Dask scheduler at {address}: {error}") from None
        hosts = {worker: worker.rpartition(":")[0] for worker in client.nthreads()}
        stations, reasons, neighbours = [], [], Counter(hosts.values())
        for worker, host in hosts.items():
            opening = Opening(device, subjects, patience, neighbours[host])
            try:
                stations.append(
                    stack.enter_context(closing(RemoteStation(client, worker, opening, store, run)))
                )
            except (NoDeviceError, ImportError, OSError) as error:
                reasons.append(f"{worker}: {error}")
                _log.warning("not using the worker at %s", reasons[-1])
        if not stations:
            cause = "; ".join(reasons) or "start one for each device with `dask worker`"
            raise NoDeviceError(f"the scheduler at {address} has no worker with a device: {cause}")
        yield stations
