"""Rank configurations for sizes that were never tuned, by the time that they lose on tuned shapes nearby."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.operators import Config, Key

Floats = NDArray[np.float64]

LOSS_UNIT = 1000  # a loss is this times the natural logarithm of a time over the shape's best
_RAGGEDNESS = (0.0, 1.0, 0.5, 1.0, 0.25, 1.0, 0.5, 1.0)  # by remainder: vector loads need round sizes


class Kernel(NamedTuple):
    config: Config
    version: str  # of its family


class Shape(NamedTuple):
    """A problem's sizes, and what each of the model's kernels loses on it."""

    sizes: Sequence[int]
    losses: Sequence[int]
    measured: str  # "1" for each loss that was timed, "0" for each that was estimated


class Quality(NamedTuple):
    """The fraction of the best time that the model's picks reach on shapes left out of its fit."""

    mean: float  # geometric
    p5: float
    measured: float  # the share of those picks that had been timed; the others count as estimated


@dataclass(frozen=True)
class Model:
    """For one operator and kind of problem."""

    operator: str
    kind: Key
    sizes: Sequence[str]
    axes: Sequence[Sequence[float]]  # each is a weight per feature; distance is measured along them
    kernels: Sequence[Kernel]
    shapes: Sequence[Shape]
    build: str  # the driver of its oldest timings
    gain: float  # of its tuned shapes over the operator's default
    quality: Quality | None  # None with too few shapes to tell

    @property
    def tuned(self) -> int:
        """How many of its shapes were timed. The others are estimated from kinds with other flags."""
        return sum("1" in shape.measured for shape in self.shapes)

    @property
    def reach(self) -> float:
        """How many doublings from a tuned shape it is trusted: few, unless it beats the default."""
        return 0.5 if self.quality and self.quality.mean * self.gain < 1.02 else 5

    def key(self, shape: Shape) -> Key:
        return {**self.kind, **dict(zip(self.sizes, shape.sizes, strict=True))}

    def losses(self, shape: Shape) -> Iterator[tuple[Kernel, float, bool]]:
        """Each kernel, the logarithm of its time over the shape's best, and whether it was timed."""
        for kernel, loss, measured in zip(self.kernels, shape.losses, shape.measured, strict=True):
            yield kernel, loss / LOSS_UNIT, measured == "1"

    def rank(self, sizes: Sequence[int]) -> tuple[list[int], int, float]:
        """The kernels' places, best first; the nearest timed shape's; and its distance in doublings."""
        closeness, losses, logarithms = self._arrays
        point, count = features(sizes), len(logarithms)
        both = closeness.dot([*point, 1.0])
        along_axes, nearest = both[:count], both[count:].argmax().item()
        along_axes -= along_axes[along_axes.argmax()]
        order: list[int] = np.exp(along_axes).dot(losses).argsort(kind="stable").tolist()
        return order, nearest, math.dist(point[: len(sizes)], logarithms[nearest])

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, list[list[float]]]:
        """-|x - p|^2 is 2 x.p - p.p and a term common to all p, so one product gives every distance."""
        points, count = np.array([features(shape.sizes) for shape in self.shapes]), len(self.sizes)

        def closeness(axes: Floats) -> Floats:
            placed = points @ axes.T
            return np.column_stack([2 * placed @ axes, -(placed**2).sum(axis=1)])

        along_axes = closeness(np.array(self.axes, float).reshape(len(self.axes), 2 * count))
        in_doublings = closeness(np.eye(count, 2 * count))
        in_doublings[["1" not in shape.measured for shape in self.shapes], -1] = -1e300
        losses = np.array([shape.losses for shape in self.shapes], float)
        return np.vstack([along_axes, in_doublings]), losses, points[:, :count].tolist()


def features(sizes: Sequence[int]) -> list[float]:
    return [math.log2(size) if size > 0 else 0.0 for size in sizes] + [_RAGGEDNESS[s % 8] for s in sizes]
