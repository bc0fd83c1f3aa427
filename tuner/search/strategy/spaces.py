"""A problem's valid configurations, what is known of each, and both as numbers for a model."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.operators.families import Config
from tuner.operators.problems import Key, is_size

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]
Among = Callable[[Config], bool]

ABSENT = -1.0  # in the column of a parameter that the configuration's family lacks
_MOST_TESTED = 400


@dataclass(frozen=True, eq=False)
class Space:
    """The valid configurations of one problem."""

    group: str  # problems of one group, an operator, teach each other
    key: Key
    configs: Sequence[Config]
    features: Floats  # a row of `Operator.features` for each configuration
    seeds: Sequence[Config] = ()  # good guesses, measured first; those not in `configs` are passed over

    def __post_init__(self) -> None:
        shape = np.shape(self.features)
        if len(self.configs) and (len(shape) != 2 or shape[0] != len(self.configs)):
            raise ValueError(f"features has shape {shape}, but must have {len(self.configs)} rows of numbers")


class Observation(NamedTuple):
    config: Config
    time_us: float | None  # None if it failed


def speed_of(time_us: float | None) -> float:
    """Launches per microsecond. A failure has none, nor has a reading that no timer should give."""
    return 1 / time_us if time_us is not None and 0 < time_us < math.inf else 0.0


class Ledger:
    """Which configurations of a space are free, pending or measured, each known by its index."""

    def __init__(self, space: Space, history: Iterable[Observation]) -> None:
        self.space = space
        self.index = {config: i for i, config in enumerate(space.configs)}
        self.free = np.zeros(len(space.configs), dtype=bool)
        self.free[list(self.index.values())] = True  # once only, if a configuration is listed twice
        self.speeds = np.zeros(len(space.configs))
        self.pending: set[int] = set()
        self.measured: list[int] = []
        self.best = 0.0
        self.seeds = [self.index[config] for config in space.seeds if config in self.index]
        for config, time_us in history:
            if (i := self.index.get(config)) is not None:
                self.record(i, time_us)

    def reserve(self, i: int) -> None:
        self.free[i] = False
        self.pending.add(i)

    def release(self, i: int) -> None:
        self.free[i] = True
        self.pending.remove(i)

    def record(self, i: int, time_us: float | None) -> None:
        """Of several timings of one configuration, the fastest stands."""
        if self.free[i] or i in self.pending:
            self.measured.append(i)
        self.free[i] = False
        self.pending.discard(i)
        speed = speed_of(time_us)
        self.speeds[i] = max(self.speeds[i], speed)
        self.best = max(self.best, speed)

    def first(self, order: Iterable[int], among: Among | None) -> int | None:
        """The first of these that is free and passes. The test is not free, so it gives up early."""
        free = islice((int(i) for i in order if self.free[i]), _MOST_TESTED)
        return next((i for i in free if among is None or among(self.space.configs[i])), None)

    def merits(self, rows: Indices) -> Floats:
        """What the models predict: the square of the speed over the best, 1 at most and 0 for a failure.

        It means the same on every problem, and spends little of a model on telling slow from slower.
        """
        return (self.speeds[rows] / (self.best or 1)) ** 2

    def neighbours(self, rows: Indices) -> NDArray[np.bool]:
        """Which of these differ from the fastest configuration in one parameter."""
        fastest = self.speeds.argmax()
        changes = np.zeros(len(rows))
        for name, column in self.parameters.items():  # a change of word shows in two columns
            changes += (column[rows] != column[fastest]) * (0.5 if "=" in name else 1)
        return np.isclose(changes, 1)

    def digest(self, count: int, rng: np.random.Generator) -> Indices:
        """At most `count` measured configurations, fastest first: half the best, half drawn from the rest."""
        measured = np.array(self.measured, np.intp)
        ranked = measured[np.argsort(-self.speeds[measured], kind="stable")]
        if len(ranked) <= count:
            return ranked
        best, rest = np.split(ranked, [(count + 1) // 2])
        return np.concatenate([best, rest[np.sort(rng.choice(len(rest), count // 2, replace=False))]])

    @cached_property
    def parameters(self) -> dict[str, Floats]:
        return encode(self.space.configs)

    @cached_property
    def families(self) -> Indices:
        """A number for each configuration's family."""
        return np.unique([config.family for config in self.space.configs], return_inverse=True)[1]

    @cached_property
    def features(self) -> dict[str, Floats]:
        features = np.nan_to_num(np.asarray(self.space.features, np.float32), posinf=ABSENT, neginf=ABSENT)
        return {f"feature {i}": column for i, column in enumerate(features.T)}

    @cached_property
    def columns(self) -> dict[str, Floats]:
        """All that a model of several problems may know about a configuration of this one."""
        key = {
            f"key {name}" if is_size(value) else f"key {name}={value}": value if is_size(value) else 1
            for name, value in self.space.key.items()
        }
        levels = _log_scale(np.array(list(key.values()), np.float32))
        constant = np.broadcast_to(levels[:, None], (len(key), len(self.free)))
        return {**self.parameters, **self.features, **dict(zip(key, constant, strict=True))}

    def matrix(self, names: Sequence[str], rows: Indices | slice) -> Floats:
        matrix = np.full((len(self.free[rows]), len(names)), ABSENT, np.float32)
        for j, name in enumerate(names):
            if name in self.columns:
                matrix[:, j] = self.columns[name][rows]
        return matrix


def encode(configs: Sequence[Config]) -> dict[str, Floats]:
    """A column for each numeric parameter, on a log scale, and one for each word and each family."""
    table = pd.DataFrame([vars(config) for config in configs])
    table["family"] = [config.family for config in configs]
    columns: dict[str, Floats] = {}
    for name, values in table.items():
        if pd.api.types.is_numeric_dtype(values):
            columns[str(name)] = np.nan_to_num(_log_scale(values.to_numpy(np.float32)), nan=ABSENT)
        else:
            codes, words = pd.factorize(values)
            for code, word in enumerate(words):
                columns[f"{name}={word}"] = np.where(codes == code, np.float32(1), np.float32(ABSENT))
    return columns


def _log_scale(values: Floats) -> Floats:
    scaled: Floats = np.arcsinh(values)  # like a logarithm, but defined at zero and below
    return scaled
