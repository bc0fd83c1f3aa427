"""What a heuristic table holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tuner.device import Identity
from tuner.operators import Config, Key
from tuner.tables.keys import Fields, fields_of
from tuner.tables.model import Kernel, Model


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

    @cached_property
    def _entries(self) -> dict[tuple[str, Fields], Entry]:
        return {(entry.operator, fields_of(entry.key)): entry for entry in self.entries}
