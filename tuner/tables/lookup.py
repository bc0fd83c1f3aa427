"""Which configurations to try for a problem, best first. docs/tables.md gives the rule in words."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from tuner.device import Device
from tuner.operators import Config, Key, Operator
from tuner.tables.guide import Choice, Guide
from tuner.tables.keys import Fields, fields_of
from tuner.tables.model import Forecast
from tuner.tables.shelf import Shelf, TableSource, findable_tables, shelf_for
from tuner.tables.table import Entry, Table, are_siblings

_TOLD_RANKS = (0, 1, 2, 4, 8, 16, 32, 64, 128)


def choices(
    operator: Operator[Any], problem: Any, device: Device, table: TableSource | None = None
) -> Iterator[Choice]:
    """Admitted configurations, best first. The next is wanted only if a driver refuses the last."""
    guide = _guide(operator, shelf_for(device.identity, table))
    served: set[Config] = set()
    for choice in _ranked(guide, problem, device):
        config = choice.config
        if config not in served and config not in guide.banned and operator.admits(problem, config, device):
            yield choice
            served.add(config)


def no_choice(operator: Operator[Any], problem: Any, device: Device) -> ValueError:
    """Why `choices` gave nothing."""
    try:
        operator.default(problem, device)
    except ValueError as error:
        return error
    return ValueError(
        f"every configuration of {operator.name} that could serve {problem} on {device.identity} failed a "
        "check while it was tuned. A change to its family's source or options clears that record"
    )


def table_timings(operator: Operator[Any], device: Device) -> Iterator[tuple[Key, Config, float]]:
    """What the findable tables know or expect, as a prior. Each problem's times, in us, are of one device."""

    def unlikeness(table: Table) -> tuple[bool, bool]:
        return table.device.key != device.identity.key, not are_siblings(table.device, device.identity)

    told: set[Fields] = set()
    for table in sorted((table for _, table in findable_tables()), key=unlikeness):
        for entry in table.entries:
            if entry.operator == operator.name and fields_of(entry.key) not in told:
                told.add(fields_of(entry.key))
                times = dict(_expected(table, entry)) | {entry.config: entry.time_us}
                for config, time_us in times.items():
                    if operator.declares(config):
                        yield entry.key, config, time_us


def _expected(table: Table, entry: Entry) -> Iterator[tuple[Config, float]]:
    """The model's times for a few of its kernels, most of them near the top, on the scale of the entry's."""
    if fitted := table.model_for(entry.operator, entry.key):
        forecast = Forecast(*fitted, table.device.compute_units)
        squares = forecast.squares(fitted[0].sizes_of(entry.key))
        order, least = squares.argsort(kind="stable").tolist(), float(squares.min())
        for place in (order[rank] for rank in _TOLD_RANKS if rank < len(order)):
            if 0 < least <= squares[place] < math.inf:
                yield forecast.kernel(place).config, entry.time_us * math.sqrt(squares[place] / least)


@lru_cache(maxsize=256)
def _guide(operator: Operator[Any], shelf: Shelf) -> Guide:
    return Guide(operator, shelf)


def _ranked(guide: Guide, problem: Any, device: Device) -> Iterator[Choice]:
    """Every candidate in the order of the lookup rule, valid or not."""
    values, is_known = guide.values_of(problem), False
    for tier in guide.advisors(values):
        for advisor in tier:
            if not advisor.is_sibling and (entry := advisor.entries.get(values)):
                yield from advisor.tuned(entry)
        for advisor in tier:
            if advisor.is_sibling and (entry := advisor.entries.get(values)):
                yield from advisor.tuned(entry)
            yield from advisor.predicted(problem, values, device)
            is_known = is_known or bool(advisor.entries)
    reason = "no table for this device knows this kind of problem"
    if is_known:
        reason = "nothing that was tuned is known to beat the default on a shape like this"
    for config in guide.operator.defaults(problem, device):
        yield Choice(config, "default", reason=reason)
