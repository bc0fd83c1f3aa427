"""One measurement of one configuration on one problem."""

from dataclasses import dataclass
from enum import StrEnum

from tuner.device import Identity
from tuner.operators import Config, Key


class Stage(StrEnum):
    """Why it was measured."""

    SEARCH = "search"
    REFERENCE = "reference"  # a known configuration again, to show whether the device's speed drifts
    CONFIRM = "confirm"  # a finalist, timed in turns with the others of its round
    RAGGED = "ragged"  # a finalist, checked on an awkward problem and not timed


class Status(StrEnum):
    OK = "ok"
    STARTED = "started"  # stored before the launch, and stays if the trial took the whole run down
    BUILD_FAILED = "build_failed"
    OVER_LIMIT = "over_limit"  # needs more local memory, registers or workspace than the device has
    LAUNCH_FAILED = "launch_failed"
    WRONG = "wrong"  # wrong values, or output left unwritten
    OUT_OF_BOUNDS = "out_of_bounds"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    TOO_SLOW = "too_slow"  # not run in full, since an estimate showed that it is hopeless or unsafe
    BAD_TIMER = "bad_timer"


# A configuration that has shown one of these on any problem is served for none.
FAULTS = frozenset({Status.WRONG, Status.OUT_OF_BOUNDS, Status.CRASHED})


@dataclass(frozen=True)
class Trial:
    device: Identity
    operator: str
    key: Key
    config: Config
    version: str  # of the configuration's family
    stage: Stage
    status: Status
    time_us: float | None = None
    noise: float | None = None  # the samples' spread as a fraction of the time; None for a single sample
    drift: float = 1.0  # how much slower the device was then than when the problem's default was first timed
    is_default: bool = False
    round: int = 0  # CONFIRM trials of one run, problem and round were timed against each other
    message: str = ""
