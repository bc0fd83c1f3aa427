"""What passes between the scheduler and a device."""

import io
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import getitem
from types import LazyImportType
from typing import NamedTuple, Protocol

import cloudpickle

from tuner.device import Device, Program
from tuner.search.builders import Candidates, Survey
from tuner.search.stopwatch import Stopwatch
from tuner.store import Trial
from tuner.workloads import Task


@dataclass(frozen=True)
class Job:
    """Trials of one problem and stage, to be run together. Each has the status STARTED."""

    number: int
    task: int
    trials: Sequence[Trial]
    best_us: float | None = None
    ragged: int | None = None  # which of the task's ragged problems to run, in place of its own
    unbuilt: Mapping[int, str] = field(default_factory=dict)  # the compiler's log, by place in `trials`


class Done(NamedTuple):
    """A job's trials, already stored. One that lost its turn to another's crash is left out."""

    job: int
    trials: Sequence[Trial]
    seconds: float = 0.0  # what the next such job can be expected to take


class Refused(NamedTuple):
    """The task cannot be measured here, through no configuration's fault."""

    task: int
    reason: str


class Lost(NamedTuple):
    """The station is gone, and will finish nothing more."""

    reason: str


Event = Done | Candidates | Refused | Lost


class Station(Protocol):
    """One device and its builders, here or on another host."""

    device: Device
    stopwatch: Stopwatch
    built: set[Program]
    builders: int
    build_seconds: float  # of a typical build

    @property
    def unbuilt(self) -> Collection[int]:
        """The numbers of the jobs that wait for a build."""

    @property
    def free_builders(self) -> int: ...

    @property
    def wants_quiet(self) -> bool:
        """Whether work in this process would disturb what is being timed."""

    def survey(self, survey: Survey) -> None: ...

    def submit(self, job: Job, programs: Sequence[frozenset[Program]]) -> None:
        """Runs the job once each trial's programs are built. It ends in a Done, or else in a Lost."""

    def cancel(self) -> None:
        """Ends the jobs that have not reached the device, with no trials."""

    def poll(self, timeout: float) -> list[Event]:
        """Moves the work along, and waits up to `timeout` seconds for news."""

    def close(self) -> None: ...


def pickled_subjects(tasks: Sequence[Task]) -> bytes:
    """The operators and problems for a worker."""
    return pickled([(task.operator, task.problem) for task in tasks])


def pickled(value: object) -> bytes:
    """An operator from a script or a notebook travels with its code."""
    try:
        _Pickler(stream := io.BytesIO()).dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(f"an operator must be fit to send to another process, but: {error}") from None
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        """That code may name a lazy import which it has not used yet. What is imported goes in its place."""
        if isinstance(value, LazyImportType):
            return getitem, ([value.resolve()], 0)
        return super().reducer_override(value)
