"""The process that launches candidates, and the supervisor that replaces it when one takes it down."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from tuner.device import select_device
from tuner.search.bench import Bench, Result
from tuner.search.children import Child, Died, Receive, Send
from tuner.search.fixtures import Subject
from tuner.search.jobs import Done, Event, Job, Refused
from tuner.search.stopwatch import Stopwatch
from tuner.search.turns import DeviceLock
from tuner.store import ResultsError, Status, Store, Trial

_SLACK = 10  # times a launch's expected length, before it counts as endless
_MOST_BLAMELESS_DEATHS = 2


class Journal(NamedTuple):
    """Where a worker stores its trials. It does so itself, so that a busy sampler never holds it up."""

    path: Path
    run: int


class _Launching(NamedTuple):
    index: int  # type: ignore[assignment]
    trial_id: int | None
    expected_s: float


class _Ended(NamedTuple):
    trials: Sequence[Trial]
    seconds: dict[str, float]
    is_spoiled: bool
    refusal: str = ""


class Worker:
    """Runs jobs in order. A launch that is silent for `patience` seconds is taken to be endless."""

    def __init__(
        self, place: str, folder: Path, subjects: bytes, journal: Journal | None, patience: float
    ) -> None:
        self.jobs: deque[Job] = deque()
        self.stopwatch = Stopwatch()
        self._arguments, self._subjects, self._patience = (place, folder, journal), subjects, patience
        self._store = Store(journal.path) if journal else None
        self._launching: _Launching | None = None
        self._started: dict[int, int | None] = {}  # the ids in the store, by place in the job
        self._blameless_deaths = 0
        self._start()

    def expect(self, task: int) -> None:
        """Its test data can be made while its first programs are built."""
        self.child.send(task)

    def run(self, job: Job) -> None:
        self.jobs.append(job)
        self.child.send(job)

    def collect(self) -> Iterator[Event]:
        for message in self.child.messages():
            if isinstance(message, _Launching):
                self._launching = message
                self._started[message.index] = message.trial_id
                self.child.deadline = time.monotonic() + self._patience + _SLACK * message.expected_s
            elif isinstance(message, _Ended):
                job = self.jobs.popleft()
                self._launching, self._started, self.child.deadline = None, {}, float("inf")
                self._is_fresh, self._blameless_deaths = False, 0
                self.stopwatch.add(message.seconds)
                if message.refusal:
                    yield Refused(job.task, message.refusal)
                lasting = sum(
                    s for name, s in message.seconds.items() if name not in ("preparing", "waiting")
                )
                yield Done(job.number, message.trials, lasting)
                if message.is_spoiled:
                    self.child.kill()
                    self._start()
                    return
            else:
                yield from self._mourn(message)
                self._start()

    def close(self) -> None:
        """The trial that is cut short here is not at fault, and may be tried again."""
        try:
            for message in self.child.last_words():
                if isinstance(message, _Launching):
                    self._started[message.index] = message.trial_id
            self._discard()
        finally:
            if self._store:
                self._store.close()

    def _start(self) -> None:
        self.child = Child(_serve, *self._arguments)
        self._launching, self._started, self._is_fresh = None, {}, True
        for message in (self._subjects, *self.jobs):
            self.child.send(message)

    def _mourn(self, death: Died) -> Iterator[Event]:
        if (launching := self._launching) is None:
            self._blameless_deaths += 1
            if self._blameless_deaths > _MOST_BLAMELESS_DEATHS:
                if not self.jobs:
                    raise RuntimeError(f"the device cannot be opened: {death.reason}")
                job, self._blameless_deaths = self.jobs.popleft(), 0
                yield Refused(job.task, f"its test data could not be made: {death.reason}")
                yield Done(job.number, [])
        # An earlier kernel's stray write, or someone's kill, ends a process too: blame needs a fresh one.
        elif death.was_overdue or self._is_fresh:
            job, status = self.jobs.popleft(), Status.TIMED_OUT if death.was_overdue else Status.CRASHED
            trial = replace(job.trials[launching.index], status=status, message=death.reason)
            if self._store and launching.trial_id is not None:
                self._store.update(launching.trial_id, trial)
            yield Done(job.number, [trial])
        self._discard()

    def _discard(self) -> None:
        for trial_id in self._started.values():
            if self._store and trial_id is not None:
                self._store.discard(trial_id)


def _serve(receive: Receive, send: Send, place: str, folder: Path, journal: Journal | None) -> None:
    subjects: Sequence[Subject] = cloudpickle.loads(receive())
    handle = select_device(place)
    lock, bench = DeviceLock(handle), Bench(handle, folder)
    store = Store(journal.path) if journal else None
    while not bench.is_spoiled:
        job: Job | int = receive()
        if isinstance(job, int):
            bench.fixtures.prefetch(*subjects[job])
            continue
        recorder = _Recorder(job, store, journal.run if journal else 0, send, bench.stopwatch)
        with ExitStack() as stack:
            with bench.stopwatch("waiting"):
                stack.enter_context(lock.turn())
            refusal = _run(bench, subjects[job.task], job, recorder)
        send(_Ended(recorder.finish(), bench.stopwatch.take(), bench.is_spoiled, refusal))


class _Recorder:
    """Stores each trial of a job before its first launch, and again with its outcome."""

    def __init__(self, job: Job, store: Store | None, run: int, send: Send, stopwatch: Stopwatch) -> None:
        self.results = {i: Result(Status.BUILD_FAILED, message=log) for i, log in job.unbuilt.items()}
        self._job, self._store, self._run, self._send, self._stopwatch = job, store, run, send, stopwatch
        self._ids: dict[int, int | None] = {}
        self._told: int | None = None

    def launching(self, index: int, expected_us: float) -> None:
        if index not in self._ids:
            with self._stopwatch("storing"):
                self._ids[index] = (
                    self._store.add(self._run, self._job.trials[index]) if self._store else None
                )
        if index != self._told or expected_us > 10_000:
            self._told = index
            self._send(_Launching(index, self._ids[index], expected_us / 1e6))

    def finish(self) -> list[Trial]:
        trials = {i: replace(self._job.trials[i], **result._asdict()) for i, result in self.results.items()}
        with self._stopwatch("storing"):
            if self._store:
                self._write(self._store, trials)
        return [trials[index] for index in sorted(trials)]

    def _write(self, store: Store, trials: dict[int, Trial]) -> None:
        for index in sorted({*trials, *self._ids}):
            if (trial_id := self._ids.get(index)) is None:
                store.add(self._run, trials[index])
            elif index in trials:
                store.update(trial_id, trials[index])
            else:
                store.discard(trial_id)


def _run(bench: Bench, subject: Subject, job: Job, recorder: _Recorder) -> str:
    """Gives the reason if the problem itself cannot be measured."""
    operator, problem = subject
    if not (places := [index for index in range(len(job.trials)) if index not in job.unbuilt]):
        return ""
    try:
        results = bench.run(
            operator,
            problem if job.ragged is None else operator.ragged(problem)[job.ragged],
            [job.trials[index].config for index in places],
            job.trials[0].stage,
            job.best_us,
            lambda place, expected_us: recorder.launching(places[place], expected_us),
        )
    except ResultsError:
        raise
    except Exception as error:  # no room for the data, or a fault in the operator's own Python
        return str(error) if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
    recorder.results.update((index, result) for index, result in zip(places, results, strict=True) if result)
    return ""
