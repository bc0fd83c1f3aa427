"""Fit the models by which a table serves shapes that were never tuned."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.tables.keys import Fields, fields_of, kind_of, sizes_of
from tuner.tables.model import LOSS_UNIT, Kernel, Model, Shape
from tuner.tables.table import Entry


class Row(NamedTuple):
    entry: Entry
    ratios: Mapping[Kernel, float]  # times as multiples of the entry's; infinite for a failure


def fit_models(rows: Sequence[Row]) -> list[Model]:
    kinds: dict[tuple[Fields, frozenset[str]], list[Row]] = {}
    for row in rows:
        kinds.setdefault((fields_of(kind_of(row.entry.key)), frozenset(row.entry.key)), []).append(row)
    return [_fit(found) for found in kinds.values()]


def _fit(rows: Sequence[Row]) -> Model:
    first = rows[0].entry
    names = list(sizes_of(first.key))
    kernels = list(dict.fromkeys(k for row in rows for k in sorted(row.ratios, key=row.ratios.get)[:4]))
    shapes = [
        Shape(
            [row.entry.key[name] for name in names],
            [round(LOSS_UNIT * np.clip(np.log(row.ratios.get(k, 2)), 0, 2)) for k in kernels],
            "".join(str(int(k in row.ratios)) for k in kernels),
        )
        for row in rows
    ]
    gain = statistics.geometric_mean(
        [(r.entry.default_us or r.entry.time_us) / r.entry.time_us for r in rows]
    )
    axes = np.eye(len(names), 2 * len(names)).tolist()
    return Model(first.operator, kind_of(first.key), names, axes, kernels, shapes, first.build, gain, None)
