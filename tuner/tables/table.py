"""What a heuristic table holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.device import Identity
from tuner.operators import Config, Key
from tuner.tables.model import Kernel, Kind, Model


class Entry(NamedTuple):
    """The configuration that won on one problem."""

    operator: str
    key: Key
    config: Config
    version: str  # of the configuration's family
    time_us: float
    default_us: float | None
    confirmed: bool  # timed in turns with its rivals, and not only during the search
    build: str  # of the driver
    date: str
    spare: Kernel | None = None  # a later, slower winner, for when `config` is no longer valid
    checked: bool = False  # on ragged problems, so that it may serve other shapes than its own

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.config, self.version)


class Fault(NamedTuple):
    """A configuration that gave wrong results or crashed, and so is never served."""

    operator: str
    config: Config
    version: str


@dataclass(frozen=True)
class Table:
    device: Identity
    entries: Sequence[Entry] = ()
    models: Sequence[Model] = ()
    faults: Sequence[Fault] = ()

    @property
    def date(self) -> str:
        """When its latest timing was taken."""
        return max((entry.date for entry in self.entries), default="")

    def model_for(self, operator: str, key: Key) -> tuple[Model, Kind] | None:
        found = ((model, model.kind_of(key)) for model in self.models if model.operator == operator)
        return next(((model, kind) for model, kind in found if kind), None)


def are_siblings(one: Identity, other: Identity) -> bool:
    """Whether what is quick on one is likely quick on the other. A device is its own sibling."""
    return one.key == other.key or one.model == other.model or one.architecture == other.architecture != ""
