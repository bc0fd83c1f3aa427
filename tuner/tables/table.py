"""What a heuristic table holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tuner.device import Identity
from tuner.operators import Config, Key
from tuner.tables.keys import Fields, fields_of
from tuner.tables.model import Kernel, Model, Shape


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

    def entry(self, operator: str, key: Key) -> Entry | None:
        return self._entries.get((operator, fields_of(key)))

    def losses(self, entry: Entry) -> Iterator[tuple[Kernel, float, bool]]:
        """What the models hold for an entry's problem, as Model.losses gives it."""
        if found := self._shapes.get((entry.operator, fields_of(entry.key))):
            yield from found[0].losses(found[1])

    @cached_property
    def _shapes(self) -> dict[tuple[str, Fields], tuple[Model, Shape]]:
        pairs = ((model, shape) for model in self.models for shape in model.shapes)
        return {(model.operator, fields_of(model.key(shape))): (model, shape) for model, shape in pairs}

    @cached_property
    def _entries(self) -> dict[tuple[str, Fields], Entry]:
        return {(entry.operator, fields_of(entry.key)): entry for entry in self.entries}


def are_siblings(one: Identity, other: Identity) -> bool:
    """Whether what is quick on one is likely quick on the other. A device is its own sibling."""
    return one.key == other.key or one.model == other.model or one.architecture == other.architecture != ""
