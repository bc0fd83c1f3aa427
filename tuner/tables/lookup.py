"""Which configurations to try for a problem, best first. docs/tables.md gives the rule in words."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from tuner.device import Device
from tuner.operators import Config, Key, Operator
from tuner.tables.guide import Choice, Guide
from tuner.tables.keys import Fields, fields_of
from tuner.tables.shelf import Shelf, TableSource, findable_tables, shelf_for
from tuner.tables.table import Table, are_siblings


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


@lru_cache(maxsize=256)
def _guide(operator: Operator[Any], shelf: Shelf) -> Guide:
    return Guide(operator, shelf)


def _ranked(guide: Guide, problem: Any, device: Device) -> Iterator[Choice]:
    """Every candidate in the order of the lookup rule, valid or not."""
    operator, values = guide.operator, guide.values_of(problem)
    doubtful: list[Iterator[Choice]] = []
    was_offered = False
    for tier in guide.tiers:
        for choice in tier.exact.get(values, ()):
            was_offered = True
            yield choice
        rankings = [
            (advisor, *advisor.model.rank([values[place] for place in advisor.size_places]))
            for advisor in tier.advisors(values)
            if not advisor.is_borrowed or _has_same_default(operator, problem, advisor.model.kind, device)
        ]
        if len(rankings) > 1:
            rankings.sort(key=lambda ranking: ranking[0].handicap + ranking[3])
        for advisor, order, nearest, doublings in rankings:
            was_offered, model = True, advisor.model
            predictions = advisor.choices(values, order, nearest)
            if doublings < model.reach or _has_same_default(
                operator, problem, model.key(model.shapes[nearest]), device
            ):
                yield from predictions
            else:
                doubtful.append(predictions)
    if doubtful:
        reason = "the tuned problems are too unlike this one"
    elif was_offered:
        reason = "nothing that the tables offer can run here"
    else:
        reason = "no table for this device knows this kind of problem"
    for config in operator.defaults(problem, device):
        yield Choice(config, "default", reason=reason)
    for predictions in doubtful:
        yield from predictions


def _has_same_default(operator: Operator[Any], problem: Any, changes: Key, device: Device) -> bool:
    """Whether the operator itself treats the changed problem like this one."""
    try:
        other = dataclasses.replace(problem, **changes)
    except (TypeError, ValueError):
        return False
    one, another = (next(iter(operator.defaults(each, device)), None) for each in (problem, other))
    return one == another
