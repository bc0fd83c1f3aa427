"""What a device's tables say of one operator, worked out once so that each lookup has little left to do."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from tuner.device import Device
from tuner.operators import Config, Key, Operator
from tuner.operators.problems import key_fields, spelled
from tuner.tables.keys import kind_of, sizes_of
from tuner.tables.model import Forecast, Kernel, Kind, Model, Neighbours
from tuner.tables.shelf import Shelf, Source
from tuner.tables.table import Entry, Fault
from tuner.units import duration

Values = tuple[Any, ...]  # of a key's fields, in the problem's own order

# How far from a tuned shape a model, and an entry, may serve: in doublings of the sizes.
_MODEL_REACH, _ENTRY_REACH = 5, 3


@dataclasses.dataclass(frozen=True)
class Choice:
    config: Config
    source: str  # "exact", "predicted", "default", or "given" for a caller's own config=
    table: Path | None = None
    reason: str = ""
    verified: bool = True  # false if the table's timings are of another device, driver or kernel source
    sibling: bool = False  # the table is another, similar device's


class Guide:
    def __init__(self, operator: Operator[Any], shelf: Shelf) -> None:
        self.operator, self.device = operator, shelf.device
        self.names = list(key_fields(cast(type, operator.problem_type)))
        self.values_of = _getter(self.names)
        self._families = {family.name: family for family in operator.families}
        self.banned = {
            fault.config
            for source in shelf.given + shelf.found
            for fault in source.table.faults
            if fault.operator == operator.name and self.is_current(fault)
        }
        self._tiers = [tier for tier in (shelf.given, shelf.found) if tier]
        self._advisors: dict[Values, list[list[Advisor]]] = {}

    def advisors(self, values: Values) -> list[list[Advisor]]:
        """For this kind of problem: those of the caller's own tables, then those of the others."""
        kind = tuple([int if type(value) is int else value for value in values])
        if (found := self._advisors.get(kind)) is None:
            key = dict(zip(self.names, values, strict=True))
            found = self._advisors[kind] = [
                [Advisor(self, source, key) for source in tier] for tier in self._tiers
            ]
        return found

    def is_current(self, timed: Kernel | Entry | Fault) -> bool:
        family = self._families.get(timed.config.family)
        return family is not None and timed.version == family.version

    def choice(self, source: Source, kernel: Kernel, build: str, how: str, reason: str) -> Choice:
        if source.is_sibling:
            doubt, how = f"a fallback from the sibling device {source.table.device}", "predicted"
        elif not self.is_current(kernel):
            doubt = "unverified, since the kernel has changed"
        elif build != self.device.build:
            doubt = f"unverified, since the driver was then {build}"
        else:
            return Choice(kernel.config, how, source.path, reason)
        return Choice(kernel.config, how, source.path, f"{reason}; {doubt}", False, source.is_sibling)


class Advisor:
    """What one table knows of one kind of problem."""

    def __init__(self, guide: Guide, source: Source, key: Key) -> None:
        self._guide, self._source, self.is_sibling = guide, source, source.is_sibling
        name, kind, table = guide.operator.name, kind_of(key), source.table
        own = (e for e in table.entries if e.operator == name and e.key.keys() == key.keys())
        self.entries = {tuple(map(e.key.get, guide.names)): e for e in own if kind_of(e.key) == kind}
        self._sizes = list(sizes_of(key))
        self._size_places = [guide.names.index(name) for name in self._sizes]
        fitted = table.model_for(name, key)
        self._predictor = _Predictor(guide, source, *fitted) if fitted and fitted[0].beats_defaults else None

    def tuned(self, entry: Entry) -> Iterator[Choice]:
        reason = f"tuned for this problem on {entry.date[:10]}: {duration(entry.time_us)}"
        yield self._guide.choice(self._source, entry.kernel, entry.build, "exact", reason)
        if entry.spare:
            yield self._guide.choice(self._source, entry.spare, entry.build, "exact", "this problem's spare")

    def predicted(self, problem: Any, values: Values, device: Device) -> Iterable[Choice]:
        """The model's ranking, or else the nearest entry, if either can be trusted this far."""
        if self._predictor and (ranking := self._predictor.ranking(values)):
            return ranking
        if not self._lenders:
            return ()
        place, distance = self._neighbours.nearest([max(values[place], 1) for place in self._size_places])
        entry = self._lenders[place]
        is_near = distance < _ENTRY_REACH
        if not (is_near and _has_same_default(self._guide.operator, problem, entry.key, device)):
            return ()
        reason = f"tuned for the nearest shape, {spelled(sizes_of(entry.key))}, which has the same default"
        return [self._guide.choice(self._source, entry.kernel, entry.build, "predicted", reason)]

    @cached_property
    def _lenders(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.checked and self._guide.is_current(entry)]

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours([[sizes_of(entry.key)[name] for name in self._sizes] for entry in self._lenders])


class _Predictor:
    def __init__(self, guide: Guide, source: Source, model: Model, kind: Kind) -> None:
        self._guide, self._source, self._model, self._kind = guide, source, model, kind
        self._size_places = [guide.names.index(name) for name in model.sizes]
        self._choice = cache(self._make_choice)

    def ranking(self, values: Values) -> Iterator[Choice] | None:
        sizes = [max(values[place], 1) for place in self._size_places]
        is_near = self._neighbours.nearest(sizes)[1] < _MODEL_REACH
        return map(self._choice, self._forecast.ranking(sizes)) if is_near else None

    def _make_choice(self, place: int) -> Choice:
        model, kernel = self._model, self._forecast.kernel(place)
        reason = f"the quickest by a model of {len(model.shapes)} tuned shapes"
        return self._guide.choice(self._source, kernel, model.build, "predicted", reason)

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._model, self._kind, self._guide.device.compute_units)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._model.shapes)


def _has_same_default(operator: Operator[Any], problem: Any, changes: Key, device: Device) -> bool:
    """Whether the operator itself treats the changed problem like this one."""
    try:
        other = dataclasses.replace(problem, **changes)
    except TypeError, ValueError:
        return False
    one, another = (next(iter(operator.defaults(each, device)), None) for each in (problem, other))
    return one == another


def _getter(names: Sequence[str]) -> Callable[[Any], Values]:
    if len(names) > 1:
        return attrgetter(*names)
    return lambda problem: tuple(getattr(problem, name) for name in names)
