"""Which configurations to try for a problem, best first. docs/tables.md gives the rule in words."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tuner.device import Device
from tuner.operators import Config, Key, Operator, key_of
from tuner.tables.keys import Fields, fields_of
from tuner.tables.model import Kernel, Model, Shape
from tuner.tables.shelf import Shelf, Source, TableSource, are_siblings, findable_tables, shelf_for
from tuner.tables.table import Table

_FAR_DOUBLINGS = 5
_BORROWING_DOUBLINGS = 3  # another kind's model counts as this much further away


@dataclass(frozen=True)
class Choice:
    config: Config
    source: str  # "exact", "predicted", "default", or "given" for a caller's own config=
    table: Path | None = None
    reason: str = ""
    verified: bool = True  # false if the table's timings are of another device, driver or kernel source
    sibling: bool = False  # the table is another, similar device's


class _Prediction(NamedTuple):
    remoteness: float
    source: Source
    model: Model
    order: list[int]
    nearest: Shape
    doublings: float
    is_borrowed: bool


def choices(
    operator: Operator[Any], problem: Any, device: Device, table: TableSource | None = None
) -> Iterator[Choice]:
    """Admitted configurations, best first. The next is wanted only if a driver refuses the last."""
    return _Lookup(operator, problem, device, shelf_for(device.identity, table)).choices()


def table_timings(operator: Operator[Any], device: Device) -> Iterator[tuple[Key, Config, float]]:
    """What the findable tables know, as a prior. Each problem's times, in us, are of one device."""
    declares = cache(operator.declares)

    def unlikeness(table: Table) -> tuple[bool, bool]:
        return table.device.key != device.identity.key, not are_siblings(table.device, device.identity)

    told: set[Fields] = set()
    for table in sorted((table for _, table in findable_tables()), key=unlikeness):
        for entry in table.entries:
            if entry.operator == operator.name and fields_of(entry.key) not in told:
                told.add(fields_of(entry.key))
                losses = {kernel.config: loss for kernel, loss, is_timed in table.losses(entry) if is_timed}
                for config, loss in (losses | {entry.config: 0}).items():
                    if declares(config):
                        yield entry.key, config, entry.time_us * math.exp(loss)


class _Lookup:
    def __init__(self, operator: Operator[Any], problem: Any, device: Device, shelf: Shelf) -> None:
        self.operator, self.problem, self.device, self.shelf = operator, problem, device, shelf
        self.key = key_of(problem)
        self.banned = shelf.banned(operator)
        self.served: set[Config] = set()
        self.was_offered = False

    def choices(self) -> Iterator[Choice]:
        given, found = self.shelf.given, self.shelf.found
        doubtful = []
        # The caller's own table answers first, but only for the kinds of problem that it knows.
        for sources, may_borrow in ((given, False), (given + found, True)):
            for source in sources:
                if not source.is_sibling:
                    yield from self._exact(source)
            for prediction in self._predictions(sources, may_borrow):
                if self._is_credible(prediction):
                    yield from self._predicted(prediction)
                else:
                    doubtful.append(prediction)
        if doubtful:
            reason = "the tuned problems are too unlike this one"
        elif self.was_offered:
            reason = "nothing that the tables offer can run here"
        else:
            reason = "no table for this device knows this kind of problem"
        for config in self.operator.defaults(self.problem, self.device):
            if self._takes(config):
                yield Choice(config, "default", reason=reason)
        for prediction in doubtful:
            yield from self._predicted(prediction)

    def _takes(self, config: Config) -> bool:
        self.was_offered = True
        if config in self.served or config in self.banned:
            return False
        if is_admitted := self.operator.admits(self.problem, config, self.device):
            self.served.add(config)
        return is_admitted

    def _exact(self, source: Source) -> Iterator[Choice]:
        if entry := source.table.entry(self.operator.name, self.key):
            how = "predicted" if source.is_sibling else "exact"
            if self._takes(entry.config):
                reason = f"tuned for this problem on {entry.date[:10]}: {entry.time_us:g} us"
                yield self._choice(source, Kernel(entry.config, entry.version), entry.build, how, reason)
            if entry.spare and self._takes(entry.spare.config):
                yield self._choice(
                    source, entry.spare, entry.build, how, "tuned for this problem, as a spare"
                )

    def _predictions(self, sources: Sequence[Source], may_borrow: bool) -> list[_Prediction]:
        """The table with the nearest tuned shape goes first; each place in the order counts one doubling."""
        predictions = []
        for place, source in enumerate(sources):
            for model in source.models(self.operator.name, self.key):
                is_borrowed = not model.kind.items() <= self.key.items()
                if is_borrowed and not (may_borrow and self._has_same_default(model.kind)):
                    continue
                order, nearest, doublings = model.rank(self.key)
                remoteness = doublings + place + _BORROWING_DOUBLINGS * is_borrowed
                predictions.append(
                    _Prediction(remoteness, source, model, order, nearest, doublings, is_borrowed)
                )
                break
        return sorted(predictions, key=lambda prediction: prediction.remoteness)

    def _is_credible(self, prediction: _Prediction) -> bool:
        is_near = prediction.doublings < _FAR_DOUBLINGS
        return is_near or self._has_same_default(prediction.model.key(prediction.nearest))

    def _has_same_default(self, changes: Key) -> bool:
        """Whether the operator itself treats the changed problem like this one."""
        try:
            other = dataclasses.replace(self.problem, **changes)
        except ValueError:
            return False
        one, another = (
            next(iter(self.operator.defaults(p, self.device)), None) for p in (self.problem, other)
        )
        return one == another

    def _predicted(self, prediction: _Prediction) -> Iterator[Choice]:
        source, model = prediction.source, prediction.model
        if source.is_sibling:
            yield from self._exact(source)
        sizes = ",".join(
            [f"{n}={size}" for n, size in zip(model.sizes, prediction.nearest.sizes, strict=True)]
        )
        reason = f"loses least time on the tuned shapes nearby; the nearest is {sizes}"
        if prediction.is_borrowed:
            reason += "".join(
                f",{name}={value}" for name, value in model.kind.items() if value != self.key[name]
            )
        for place in prediction.order:
            if self._takes((kernel := model.kernels[place]).config):
                yield self._choice(source, kernel, model.build, "predicted", reason)

    def _choice(self, source: Source, kernel: Kernel, build: str, how: str, reason: str) -> Choice:
        if source.is_sibling:
            doubt = f"a fallback from the sibling device {source.table.device}"
        elif kernel.version != self.operator.family(kernel.config).version:
            doubt = "unverified, since the kernel has changed"
        elif build != self.device.identity.build:
            doubt = f"unverified, since the driver was then {build}"
        else:
            return Choice(kernel.config, how, source.path, reason)
        return Choice(kernel.config, how, source.path, f"{reason}; {doubt}", False, source.is_sibling)
