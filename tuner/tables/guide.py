"""What a device's tables say of one operator, worked out once so that each lookup has little left to do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from tuner.operators import Config, Key, Operator
from tuner.operators.problems import key_fields
from tuner.tables.keys import kind_of, sizes_of
from tuner.tables.model import Kernel, Model
from tuner.tables.shelf import Shelf, Source

Values = tuple[Any, ...]  # of a key's fields, in the problem's own order

_LEAST_BORROWED_GAIN = 1.1  # a configuration seldom keeps all of its lead on another kind of problem
_BORROWING_HANDICAP = 3


@dataclass(frozen=True)
class Choice:
    config: Config
    source: str  # "exact", "predicted", "default", or "given" for a caller's own config=
    table: Path | None = None
    reason: str = ""
    verified: bool = True  # false if the table's timings are of another device, driver or kernel source
    sibling: bool = False  # the table is another, similar device's


class Guide:
    def __init__(self, operator: Operator[Any], shelf: Shelf) -> None:
        self.operator, self._build = operator, shelf.device.build
        self.names = list(key_fields(cast(type, operator.problem_type)))
        self.values_of = _getter(self.names)
        self._versions = {family.name: family.version for family in operator.families}
        sources = shelf.given + shelf.found
        self.banned = {
            fault.config
            for source in sources
            for fault in source.table.faults
            if fault.operator == operator.name and fault.version == self._versions.get(fault.config.family)
        }
        self.sibling_entries = {
            source.path: self.entries([source]) for source in sources if source.is_sibling
        }
        # The caller's own table answers first, but only for the kinds of problem that it knows.
        first = [Tier(self, shelf.given, may_borrow=False)] if shelf.given else []
        self.tiers = [*first, Tier(self, sources, may_borrow=True)]

    def entries(self, sources: Iterable[Source]) -> dict[Values, list[Choice]]:
        """For each tuned problem, the sources' entries and their spares."""
        found: dict[Values, list[Choice]] = {}
        for source in sources:
            how = "predicted" if source.is_sibling else "exact"
            for entry in source.table.entries:
                if entry.operator != self.operator.name or entry.key.keys() != set(self.names):
                    continue
                choices = found.setdefault(tuple(map(entry.key.get, self.names)), [])
                reason = f"tuned for this problem on {entry.date[:10]}: {entry.time_us:g} us"
                choices.append(
                    self.choice(source, Kernel(entry.config, entry.version), entry.build, how, reason)
                )
                if entry.spare:
                    choices.append(self.choice(source, entry.spare, entry.build, how, "this problem's spare"))
        return found

    def choice(self, source: Source, kernel: Kernel, build: str, how: str, reason: str) -> Choice:
        if source.is_sibling:
            doubt = f"a fallback from the sibling device {source.table.device}"
        elif kernel.version != self._versions.get(kernel.config.family):
            doubt = "unverified, since the kernel has changed"
        elif build != self._build:
            doubt = f"unverified, since the driver was then {build}"
        else:
            return Choice(kernel.config, how, source.path, reason)
        return Choice(kernel.config, how, source.path, f"{reason}; {doubt}", False, source.is_sibling)


class Advisor:
    """One table's model for a kind of problem. Its `handicap`, in doublings, adds to its distances."""

    def __init__(self, guide: Guide, source: Source, place: int, model: Model, kind: Key) -> None:
        self._guide, self._source, self.model = guide, source, model
        self.is_borrowed = model.kind != kind
        self.handicap = place + _BORROWING_HANDICAP * self.is_borrowed
        self.size_places = [guide.names.index(name) for name in model.sizes]
        self._unlike = {name: value for name, value in model.kind.items() if value != kind[name]}
        self._entries = guide.sibling_entries.get(source.path, {})
        self._choice = cache(self._make_choice)

    def choices(self, values: Values, order: Iterable[int], nearest: int) -> Iterator[Choice]:
        predictions = map(self._choice, order, repeat(nearest))
        return chain(self._entries.get(values, ()), predictions) if self._entries else predictions

    def _make_choice(self, place: int, nearest: int) -> Choice:
        model = self.model
        fields = dict(zip(model.sizes, model.shapes[nearest].sizes, strict=True)) | self._unlike
        spelled = ",".join(f"{name}={value}" for name, value in fields.items())
        reason = f"loses least time on the tuned shapes nearby; the nearest is {spelled}"
        return self._guide.choice(self._source, model.kernels[place], model.build, "predicted", reason)


class Tier:
    """Sources among which any exact entry comes before every prediction."""

    def __init__(self, guide: Guide, sources: Sequence[Source], *, may_borrow: bool) -> None:
        self._guide, self._sources, self._may_borrow = guide, sources, may_borrow
        self._advisors: dict[Values, list[Advisor]] = {}
        self.exact = guide.entries(source for source in sources if not source.is_sibling)

    def advisors(self, values: Values) -> list[Advisor]:
        kind = tuple([int if type(value) is int else value for value in values])
        if kind not in self._advisors:
            key = dict(zip(self._guide.names, values, strict=True))
            self._advisors[kind] = [
                Advisor(self._guide, source, place, model, kind_of(key))
                for place, source in enumerate(self._sources)
                for model in self._models(source, key)
            ]
        return self._advisors[kind]

    def _models(self, source: Source, key: Key) -> list[Model]:
        """The model of this problem's kind, or else the closest that is worth borrowing."""
        kind, fields = kind_of(key), (self._guide.operator.name, kind_of(key).keys(), sorted(sizes_of(key)))
        alike = [m for m in source.table.models if (m.operator, m.kind.keys(), sorted(m.sizes)) == fields]
        if (own := [model for model in alike if model.kind == kind]) or not self._may_borrow:
            return own
        lenders = [model for model in alike if model.gain >= _LEAST_BORROWED_GAIN]
        return sorted(lenders, key=lambda model: (_difference(model.kind, kind), -model.tuned))[:1]


def _difference(one: Key, other: Key) -> int:
    """A flag, such as a transposition, changes less than a dtype does."""
    return sum(1 if isinstance(value, bool) else 2 for name, value in one.items() if value != other[name])


def _getter(names: Sequence[str]) -> Callable[[Any], Values]:
    if len(names) > 1:
        return attrgetter(*names)
    return lambda problem: tuple(getattr(problem, name) for name in names)
