"""Stand a few problems in for thousands of like ones. The table predicts those that are left out."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.operators import key_of
from tuner.operators.problems import is_size
from tuner.workloads.task import Task


def sample(tasks: Sequence[Task], most: int) -> list[Task]:
    """At most `most` tasks, or one of each kind if that is more. Each takes on its neighbours' work.

    The next task taken is the one that is farthest from those taken, in octaves, and does the most work.
    """
    if len(tasks) <= most:
        return list(tasks)
    kinds, octaves = _positions(tasks)
    cost = np.array([max(1, task.operator.work(task.problem).operations) for task in tasks], float)
    load = cost * [float(task.count) for task in tasks]
    pull = np.log2(1 + load)
    distance = np.full(len(tasks), np.inf)
    nearest = np.arange(len(tasks))

    def take(index: int) -> None:
        peers = np.flatnonzero(kinds == kinds[index])
        away = np.linalg.norm(octaves[peers] - octaves[index], axis=1)
        closer = away < distance[peers]
        distance[peers[closer]], nearest[peers[closer]] = away[closer], index

    kind_count = int(kinds.max()) + 1
    for kind in range(kind_count):
        take(int(np.argmax(np.where(kinds == kind, load, -1))))
    for _ in range(most - kind_count):
        take(int(np.argmax(distance * pull)))
    carried = np.bincount(nearest, load)
    return [replace(tasks[i], count=round(carried[i] / cost[i])) for i in np.unique(nearest).tolist()]


def _positions(tasks: Sequence[Task]) -> tuple[np.ndarray, np.ndarray]:
    """Each task's kind, as a number, and the logarithms of its sizes."""
    numbers: dict[Hashable, int] = {}
    kinds, sizes = [], []
    for task in tasks:
        values: list[Any] = [
            part
            for value in key_of(task.problem).values()
            for part in (value if isinstance(value, tuple) else [value])
        ]
        kind = task.operator.name, *(None if is_size(value) else value for value in values)
        kinds.append(numbers.setdefault(kind, len(numbers)))
        sizes.append([math.log2(1 + abs(value)) for value in values if is_size(value)])
    width = max(map(len, sizes))
    return np.array(kinds), np.array([row + [0.0] * (width - len(row)) for row in sizes])
