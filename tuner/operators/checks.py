"""What a right result looks like, as data that the engine can test a kernel against."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tuner.operators import dtypes
from tuner.operators.dtypes import HostArray

_MOST_FRESH_VALUES = 1_000_003  # a prime, so that repeats line up with no row or tile
_MOST_COMPARED = 65_536


@dataclass(frozen=True)
class Expected:
    """An output's right `values` at the flat positions `where`, and how far from them it may be."""

    where: NDArray[np.int64]
    values: HostArray
    bound: float | HostArray = 0.0

    def mismatch(self, found: HostArray) -> str | None:
        """Describes the first wrong element, if there is one."""
        actual, right = found.astype(np.float64), self.values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            close = (np.abs(actual - right) <= self.bound) & np.isfinite(right)
        wrong = np.flatnonzero(~(close | (actual == right) | (np.isnan(actual) & np.isnan(right))))
        if not wrong.size:
            return None
        first = wrong[0]
        return (
            f"{wrong.size} of {right.size} compared elements are wrong: "
            f"element {self.where[first]} is {actual[first]:.9g}, not {right[first]:.9g}"
        )


@dataclass(frozen=True)
class Check:
    """Inputs, and what they must give, by tensor name."""

    inputs: Mapping[str, HostArray]
    expected: Mapping[str, Expected]


def sample_positions(count: int, rng: np.random.Generator, most: int = _MOST_COMPARED) -> NDArray[np.int64]:
    """Up to `most` sorted positions below `count`, with a run at each end, where edge faults are."""
    if count <= most:
        return np.arange(count, dtype=np.int64)
    edge = np.arange(max(1, most // 4), dtype=np.int64)
    middle = rng.integers(0, count, most - 2 * edge.size)
    return np.unique(np.concatenate([edge, middle, count - 1 - edge]))


def random_array(
    shape: tuple[int, ...], dtype: DTypeLike, rng: np.random.Generator, between: tuple[int, int] | None = None
) -> HostArray:
    """Normal floats or integers of the type's whole range; with `between`, whole numbers in that range.

    A large array repeats itself, since drawing it all would take longer than tuning on it.
    """
    kind: np.dtype[Any] = dtypes.to_numpy(dtype)
    size = int(np.prod(shape, dtype=np.int64))
    count = min(size, _MOST_FRESH_VALUES)
    if between is None and kind.kind in "iu":
        between = np.iinfo(kind).min, np.iinfo(kind).max
    fresh = (
        rng.integers(*between, count, endpoint=True) if between else rng.standard_normal(count, np.float32)
    )
    return np.resize(fresh.astype(kind), shape)
