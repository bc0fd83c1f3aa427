"""What a table says of itself."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from tuner.grouping import grouped
from tuner.operators import Key
from tuner.tables import Table
from tuner.tables.keys import fields_of, kind_of
from tuner.tables.model import Quality


class Summary(NamedTuple):
    """Of one operator and kind of problem."""

    operator: str
    kind: Key
    tuned: int  # how many there are
    gain: float  # of their entries over the operator's defaults
    quality: Quality | None  # of its model, over all the kinds that share it


def summaries(table: Table) -> Iterator[Summary]:
    for entries in grouped(table.entries, lambda e: (e.operator, fields_of(kind_of(e.key)))).values():
        operator, key = entries[0].operator, entries[0].key
        gains = [entry.default_us / entry.time_us for entry in entries if entry.default_us]
        gain, found = round(statistics.geometric_mean(gains or [1]), 3), table.model_for(operator, key)
        yield Summary(operator, kind_of(key), len(entries), gain, found[0].quality if found else None)
