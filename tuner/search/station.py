"""A device of this machine, with its builders and its worker."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import wait

import pyopencl as cl

from tuner.device import Program, describe, find_devices
from tuner.search.builders import Builders, Survey, builder_count
from tuner.search.folders import BuildFolder
from tuner.search.jobs import Done, Event, Job, Refused
from tuner.search.worker import Journal, Worker


class LocalStation:
    """`subjects` are the tasks' operators and problems, pickled. Nothing happens between calls of `poll`."""

    def __init__(
        self,
        handle: cl.Device,
        subjects: bytes,
        journal: Journal | None,
        patience: float,
        neighbours: int = 1,
    ) -> None:
        self.device = describe(handle)
        self.built: set[Program] = set()
        self.builders, self.build_seconds = max(1, builder_count(self.device) // neighbours), 0.5
        self._folder = BuildFolder()
        place, folder = f"#{find_devices().index(handle)}", self._folder.path
        self._worker = Worker(place, folder, subjects, journal, patience)
        self._builders = Builders(place, self.builders, folder, is_cpu=self.device.is_cpu)
        self.stopwatch = self._worker.stopwatch
        self._ordered: set[Program] = set()
        self.logs: dict[Program, str] = {}  # of the programs that failed to build
        self.unbuilt: dict[int, tuple[Job, Sequence[frozenset[Program]]]] = {}
        self._ready: list[Job] = []
        self._events: list[Event] = []
        self._built_last = False

    @property
    def free_builders(self) -> int:
        return self.builders - self._builders.running - len(self._builders.waiting)

    @property
    def wants_quiet(self) -> bool:
        return self.device.is_cpu and bool(self._worker.jobs)

    def survey(self, survey: Survey) -> None:
        self._builders.waiting.append(survey)
        self.expect(survey.task)

    def expect(self, task: int) -> None:
        self._worker.expect(task)

    def build(self, programs: Collection[Program]) -> None:
        self._builders.waiting.extend(program for program in programs if program not in self._ordered)
        self._ordered.update(programs)

    def submit(self, job: Job, programs: Sequence[frozenset[Program]]) -> None:
        missing = {p for needs in programs for p in needs if p not in self.built and p not in self.logs}
        if missing:
            self.build(missing)
            self.unbuilt[job.number] = job, programs
            return
        logs = {i: self.logs[p] for i, needs in enumerate(programs) for p in needs if p in self.logs}
        job = replace(job, unbuilt=logs) if logs else job
        if self.device.is_cpu:
            self._ready.append(job)
        else:
            self._worker.run(job)

    def cancel(self) -> None:
        self._events += [Done(number, []) for number in (*self.unbuilt, *(job.number for job in self._ready))]
        self._ready, self.unbuilt = [], {}
        self.cancel_builds()

    def cancel_builds(self) -> None:
        self._ordered -= {order for order in self._builders.waiting if isinstance(order, Program)}
        self._builders.waiting.clear()

    def poll(self, timeout: float) -> list[Event]:
        self._dispatch()
        wait([self._worker.child.connection, *self._builders.connections], 0 if self._events else timeout)
        events, self._events = [*self._events, *self._worker.collect()], []
        finished = list(self._builders.collect())
        for order, seconds, error, candidates in finished:
            self.stopwatch.add({"building" if isinstance(order, Program) else "listing": seconds})
            if isinstance(order, Survey):
                events.append(
                    candidates or Refused(order.task, f"its candidates could not be listed: {error}")
                )
            elif error:
                self.logs[order] = error
            else:
                self.built.add(order)
                self.build_seconds += (seconds - self.build_seconds) / min(len(self.built), 10)
        if finished:
            blocked, self.unbuilt = self.unbuilt, {}
            for job, programs in blocked.values():
                self.submit(job, programs)
        return events

    def close(self) -> None:
        with closing(self._folder):
            self._builders.close()
            self._worker.close()

    def _dispatch(self) -> None:
        """A CPU device builds and times in turns, since each would disturb the other."""
        builders = self._builders
        if not self.device.is_cpu:
            builders.start()
        elif not builders.running and not self._worker.jobs:
            self._built_last = bool(builders.waiting) and not (self._built_last and self._ready)
            if self._built_last:
                builders.start()
            else:
                for job in self._ready:
                    self._worker.run(job)
                self._ready = []
