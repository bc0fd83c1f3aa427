"""Predict configurations' times on sizes that were never tuned, from how each would divide the problem.

The square of a time is a sum of a few terms. Each is a product of powers, so its logarithm is linear in
those of the sizes, tiles and waves. docs/tables.md gives the formula.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.operators import Config, Key
from tuner.operators.geometry import Loop
from tuner.tables.keys import kind_of, sizes_of

Floats = NDArray[np.float32]

_RAGGEDNESS = (0.0, 1.0, 0.5, 1.0, 0.25, 1.0, 0.5, 1.0)  # by remainder: vector loads need round sizes
_JUST_UNDER = 1 - 1e-6  # keeps rounding from adding a wave to a whole number of them
_LEAST_LEAD, _LEAST_MEASURED = 1.01, 1 / 3  # for a model's quality to count as better than the defaults'


class Kernel(NamedTuple):
    config: Config
    version: str  # of its family


class Contender(NamedTuple):
    """A kernel that a model offers, with its loop cut into each number of `parts`."""

    config: Config
    version: str
    tile: Sequence[int]  # for each size
    resident: int
    parts: Sequence[int]
    weights: Sequence[float]  # for each term


class Kind(NamedTuple):
    fields: Key
    weights: Sequence[float]
    offered: str  # "1" for each contender that may serve this kind, "0" for each other


class Quality(NamedTuple):
    """The fraction of the best time that the model's picks reach on shapes left out of its fit."""

    mean: float  # geometric
    p5: float
    measured: float  # the share of first picks that had been timed; the next pick stood in for the others
    default: float  # the mean of the operator's defaults


@dataclass(frozen=True)
class Model:
    """For one operator, and kinds of problem that behave alike."""

    operator: str
    sizes: Sequence[str]
    loop: Loop | None  # along the last of them
    weights: Sequence[Sequence[float]]  # a row for each feature: those of Division, then size_features
    contenders: Sequence[Contender]
    kinds: Sequence[Kind]
    shapes: Sequence[Sequence[int]]  # that it was fitted to
    build: str  # the driver of its oldest timings
    quality: Quality

    @property
    def beats_defaults(self) -> bool:
        mean, _, measured, default = self.quality
        return mean >= _LEAST_LEAD * default and measured >= _LEAST_MEASURED

    def kind_of(self, key: Key) -> Kind | None:
        """None if it was fitted to no such problem."""
        fields, has_sizes = kind_of(key), sizes_of(key).keys() == set(self.sizes)
        return next((kind for kind in self.kinds if has_sizes and kind.fields == fields), None)

    def sizes_of(self, key: Key) -> list[int]:
        return [max(1, sizes_of(key)[name]) for name in self.sizes]


class Division:
    """How each of many configurations divides problems among a device's compute units."""

    def __init__(self, cuts: Sequence[tuple[Contender, int]], loop: Loop | None, units: int) -> None:
        """Each of `cuts` is a contender and its number of parts."""
        self._extents = np.array([contender.tile for contender, _ in cuts], np.float32).T.copy()
        resident, parts = np.array([(contender.resident, parts) for contender, parts in cuts], np.float32).T
        self._loads = _JUST_UNDER / units * np.array([parts, parts / resident], np.float32)
        self._spread = len(self._extents) - bool(loop)
        self._extents[self._spread :] *= parts
        self.fixed: Floats = np.array([np.log(parts), parts > 1], np.float32)

    def counts(self, sizes: Sequence[int]) -> Floats:
        """Rows of logarithms: the tiles or steps along each size, a unit's work-groups, and its rounds."""
        counts = np.empty((len(sizes) + 2, self._extents.shape[1]), np.float32)
        tiles = np.divide(np.array(sizes, np.float32)[:, None], self._extents, counts[:-2])
        np.ceil(tiles, tiles)
        np.ceil(np.multiply.reduce(tiles[: self._spread]) * self._loads, counts[-2:])
        return np.log(counts, counts)


class Forecast:
    """A model, laid out for one kind of problem and a device's number of compute units."""

    def __init__(self, model: Model, kind: Kind, units: int) -> None:
        offered = (each for each, mark in zip(model.contenders, kind.offered, strict=True) if mark == "1")
        self._cuts = [(contender, parts) for contender in offered for parts in contender.parts]
        self._loop, self._division = model.loop, Division(self._cuts, model.loop, units)
        count, weights = len(model.sizes), np.array(model.weights, np.float32).T
        self._of_counts, of_fixed, self._of_sizes = map(np.copy, np.hsplit(weights, [count + 2, count + 4]))
        own = np.array([contender.weights for contender, _ in self._cuts], np.float32)
        self._constants = (own + np.array(kind.weights, np.float32)).T + of_fixed @ self._division.fixed
        self._constants = np.ascontiguousarray(self._constants)
        self._ones = np.ones(len(weights), np.float32)

    def kernel(self, place: int) -> Kernel:
        contender, parts = self._cuts[place]
        config = contender.config.replace(**{self._loop.parts: parts}) if self._loop else contender.config
        return Kernel(config, contender.version)

    @np.errstate(all="ignore")
    def squares(self, sizes: Sequence[int]) -> Floats:
        """Of each kernel's time in microseconds. The sizes are at least 1."""
        terms: Floats = self._of_counts.dot(self._division.counts(sizes))
        terms += self._constants
        terms += self._of_sizes.dot(np.array(size_features(sizes), np.float32))[:, None]
        squares: Floats = self._ones.dot(np.exp(terms, terms))
        return squares

    def ranking(self, sizes: Sequence[int]) -> Iterator[int]:
        """The kernels' places, quickest first."""
        squares = self.squares(sizes)
        yield int(squares.argmin())  # which is nearly always taken, and sorting would cost as much again
        yield from squares.argsort(kind="stable")[1:].tolist()


class Neighbours:
    """Tuned shapes, as points in doublings of each size."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self._points = [[math.log2(max(size, 1)) for size in shape] for shape in shapes]
        points = np.array(self._points)
        # -|x - p|^2 is 2 x.p - p.p and a term common to all p, so one product finds the nearest.
        self._closeness = np.column_stack([2 * points, -(points**2).sum(axis=1)])

    def nearest(self, sizes: Sequence[int]) -> tuple[int, float]:
        """Its place, and its distance. The sizes are at least 1."""
        point = list(map(math.log2, sizes))
        place = int(self._closeness.dot([*point, 1.0]).argmax())
        return place, math.dist(point, self._points[place])


def size_features(sizes: Sequence[int]) -> list[float]:
    return [*map(math.log, sizes), *[_RAGGEDNESS[size % 8] for size in sizes]]
