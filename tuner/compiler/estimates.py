"""Estimate the timings that were never taken: each shape has seen few configurations, most near its best."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tuner.operators import Key
from tuner.tables.keys import kind_of
from tuner.tables.model import Floats, Kernel, features
from tuner.tables.table import Entry

MOST_LOSS = 2.0  # beyond seven times the best time, one bad pick is like another
_SAMPLES_PER_TREE = 1000  # a small forest is wanted for its speed, so it gets fewer
_MOST_SIZES_TO_COMBINE = 6


class Row(NamedTuple):
    """All that is known of one problem."""

    entry: Entry
    losses: Mapping[Kernel, float]  # best first: the logarithm of a time over the entry's, up to MOST_LOSS
    estimated: Collection[Kernel] = ()  # those that an earlier compilation only estimated


class Space:
    """Problems of one operator as points."""

    def __init__(self, sizes: Sequence[str]) -> None:
        self.sizes = sizes
        count = len(sizes)
        lengths = range(1, count + 1) if count <= _MOST_SIZES_TO_COMBINE else (1, count)
        subsets = [subset for length in lengths for subset in itertools.combinations(range(count), length)]
        subsets += [(count + place,) for place in range(count)]
        # What matters is often a product of sizes, such as the elements of a result: a sum of features.
        self.directions = np.zeros((len(subsets), 2 * count))
        for direction, subset in zip(self.directions, subsets, strict=True):
            direction[list(subset)] = 1

    def points(self, keys: Sequence[Mapping[str, Any]]) -> Floats:
        rows = [features([key[name] for name in self.sizes]) for key in keys]
        return np.array(rows).reshape(len(keys), 2 * len(self.sizes))


class Estimator:
    """Extra trees over sizes, flags and parameters, grown when first asked."""

    def __init__(self, space: Space, rows: Sequence[Row], trees: int) -> None:
        self._space, self._rows, self._trees = space, rows, trees
        self._flags = sorted(
            name for name, value in kind_of(rows[0].entry.key).items() if type(value) is bool
        )
        self._columns: dict[object, int] = {}

    def losses(self, keys: Sequence[Key], kernels: Sequence[Kernel]) -> Floats:
        """A row for each key and a column for each kernel."""
        forest = self._forest
        problems, settings = self._problems(keys), self._settings(kernels)
        pairs = np.hstack([np.repeat(problems, len(kernels), axis=0), np.tile(settings, (len(keys), 1))])
        return np.reshape(forest.predict(pairs), (len(keys), len(kernels)))

    @cached_property
    def _forest(self) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor  # takes a second, which small tables are spared

        most = max(8, _SAMPLES_PER_TREE * self._trees // len(self._rows))
        samples = [(place, k) for place, row in enumerate(self._rows) for k in _thinned(row.losses, most)]
        kernels = {kernel: place for place, kernel in enumerate(dict.fromkeys(k for _, k in samples))}
        for kernel in kernels:
            for name, _ in _numbers(kernel):
                self._columns.setdefault(name, len(self._columns))
        problems = self._problems([row.entry.key for row in self._rows])[[place for place, _ in samples]]
        settings = self._settings(list(kernels))[[kernels[kernel] for _, kernel in samples]]
        forest = ExtraTreesRegressor(
            self._trees, min_samples_leaf=2, max_features=0.5, random_state=0, n_jobs=-1
        )
        forest.fit(np.hstack([problems, settings]), [self._rows[place].losses[k] for place, k in samples])
        return forest.set_params(n_jobs=1)  # threads would add the trees up in any order

    def _problems(self, keys: Sequence[Key]) -> Floats:
        flags = np.array([[key[name] for name in self._flags] for key in keys]).reshape(len(keys), -1)
        return np.hstack([self._space.points(keys) @ self._space.directions.T, flags], dtype=np.float32)

    def _settings(self, kernels: Sequence[Kernel]) -> Floats:
        settings = np.zeros((len(kernels), len(self._columns)), np.float32)
        for row, kernel in zip(settings, kernels, strict=True):
            for name, number in _numbers(kernel):
                if name in self._columns:
                    row[self._columns[name]] = number
        return np.arcsinh(settings)


def _numbers(kernel: Kernel) -> Iterable[tuple[object, float]]:
    yield ("family", kernel.config.family), 1
    for name, value in vars(kernel.config).items():
        yield ((name, value), 1) if isinstance(value, str) else (name, value)


def _thinned(losses: Mapping[Kernel, float], most: int) -> list[Kernel]:
    """Evenly from the best to the worst."""
    kernels = list(losses)
    return [kernels[place] for place in np.linspace(0, len(kernels) - 1, min(most, len(kernels)), dtype=int)]
