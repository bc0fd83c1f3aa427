"""What a run tells its caller, while it goes on and when it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuner.device import Identity
from tuner.operators import Config
from tuner.store import Status
from tuner.workloads import Task

Phase = Literal["searching", "confirming", "done"]


@dataclass(frozen=True)
class TaskResult:
    task: Task
    trials: int = 0  # configurations that this run's search tried
    default: Config | None = None
    default_us: float | None = None
    best: Config | None = None
    best_us: float | None = None
    confirmed: bool = False  # the two times are of one interleaved round
    skipped: str = ""  # why there is no best, once that is certain

    @property
    def speedup(self) -> float | None:
        return self.default_us / self.best_us if self.default_us and self.best_us else None


@dataclass(frozen=True)
class Progress:
    """One kind of device's state. With several kinds, each reports in turn."""

    device: Identity
    phase: Phase
    elapsed: float
    budget: float
    trials: int
    builds: int
    tasks: Sequence[TaskResult]


@dataclass(frozen=True)
class DeviceReport:
    """`seconds` add up over processes. Building, listing and sampling go on beside the rest."""

    device: Identity
    tasks: Sequence[TaskResult]
    statuses: Mapping[Status, int]  # of this run's trials, whatever their stage
    builds: int
    seconds: Mapping[str, float]
    table: Path | None  # None if nothing could be timed

    @property
    def trials(self) -> int:
        return sum(self.statuses.values())

    @property
    def skipped(self) -> list[TaskResult]:
        return [result for result in self.tasks if result.skipped]


@dataclass(frozen=True)
class Report:
    devices: Sequence[DeviceReport]
    results: Path
    elapsed: float
    interrupted: bool

    @property
    def tables(self) -> list[Path]:
        return [device.table for device in self.devices if device.table]
