"""Make the model by which a table serves shapes that were never tuned, and find out how good it is."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import loky
import numpy as np
from threadpoolctl import threadpool_limits

from tuner.compiler.pruning import prune
from tuner.compiler.regression import Samples, regress
from tuner.compiler.verdicts import TOLERANCE
from tuner.grouping import grouped
from tuner.operators import Config
from tuner.operators.geometry import Geometry, split
from tuner.tables.keys import fields_of, kind_of, sizes_of
from tuner.tables.model import Contender, Division, Floats, Forecast, Kind, Model, Quality, size_features
from tuner.tables.table import Entry

_FEWEST_SHAPES, _FOLDS = 16, 4
_MOST_TIMINGS, _MOST_TIMINGS_EACH = 30_000, 300
_SAMPLES_PER_TIMING = 3  # some samples are of what was not timed
_SAMPLES_PER_S = 1_000 * min(_FOLDS + 1, loky.cpu_count())
_MOST_CONTENDERS = 128
_MOST_LOSS = 0.3  # counted for a problem on which no pick was timed
_UNTIMED_LOSS = 0.15  # what the fit takes a kernel to lose where it was not timed
_USEFUL_LOSS = 0.25  # a kernel is offered in the layouts and parts in which it once came this close

_Cut = tuple[int, int]  # a place among the contenders, and a number of parts


class Row(NamedTuple):
    """What was timed on one problem."""

    entry: Entry
    times: Mapping[Config, float]  # quickest first
    default: Config | None

    def loss(self, config: Config) -> float:
        return max(0.0, math.log(self.times[config] / self.entry.time_us))


def fit_model(
    rows: Sequence[Row], geometry: Geometry, checked: Mapping[Config, str], units: int
) -> Model | None:
    """`rows` are kin. The model offers only `checked` kernels, which come with their versions."""
    fitter = _Fitter(rows, geometry, checked, units)
    shapes = sorted({tuple(fitter.sizes_of(row)) for row in rows})
    if len(shapes) < _FEWEST_SHAPES:
        return None

    def cross_validate(fold: int) -> list[tuple[float, bool]]:
        hidden = set(shapes[fold::_FOLDS])
        parts = grouped(rows, lambda row: tuple(fitter.sizes_of(row)) in hidden)
        return list(fitter.judge(fitter.fit(parts[False]), parts[True]))

    # A thread for each fit and no more: within one, threads would add up in any order.
    with threadpool_limits(1), ThreadPoolExecutor(_FOLDS + 1) as pool:
        whole = pool.submit(fitter.fit, rows)
        outcomes = [outcome for found in pool.map(cross_validate, range(_FOLDS)) for outcome in found]
    model = replace(whole.result(), quality=_quality(outcomes, rows))
    return prune(model, units) if model.kinds else None


def seconds_to_fit(timings: Sequence[int]) -> float:
    """Roughly what fit_model takes here, given how many timings each row has."""
    if len(timings) < _FEWEST_SHAPES:
        return 0.0
    most = 2 * _most_timings_each(len(timings))
    return sum(min(_SAMPLES_PER_TIMING * count, most) for count in timings) / _SAMPLES_PER_S


def _most_timings_each(rows: int) -> int:
    return min(_MOST_TIMINGS_EACH, max(8, _MOST_TIMINGS // rows))


def _quality(outcomes: Sequence[tuple[float, bool]], rows: Sequence[Row]) -> Quality:
    losses, timed = np.array(outcomes).T
    default = statistics.fmean([row.loss(row.default) for row in rows if row.default] or [math.inf])
    figures = math.exp(-losses.mean()), np.percentile(np.exp(-losses), 5), timed.mean(), math.exp(-default)
    return Quality(*(round(float(figure), 3) for figure in figures))


class _Fitter:
    """A kernel here is a configuration with its loop in one part."""

    def __init__(
        self, rows: Sequence[Row], geometry: Geometry, checked: Mapping[Config, str], units: int
    ) -> None:
        self._loop, self._layout, self._units = geometry.loop, geometry.layout, units
        self._sizes = sorted(sizes_of(rows[0].entry.key), key=lambda name: name == (self._loop or [None])[0])
        self._versions = {split(config, self._loop)[0]: version for config, version in checked.items()}
        self._contenders: list[Contender] = []
        self._cuts: dict[Config, _Cut] = {}
        places: dict[Config, int] = {}
        for row in rows:
            for config in (config for config in row.times if config not in self._cuts):
                kernel, parts = split(config, self._loop)
                if kernel not in places:
                    places[kernel], (tile, resident) = len(places), geometry.cut(row.entry.key, kernel)
                    extents = [tile.get(name, 1) for name in self._sizes]
                    self._contenders.append(Contender(kernel, "", extents, resident, [], []))
                self._cuts[config] = places[kernel], parts
        self._traits = _columns([_traits(contender) for contender in self._contenders])

    def sizes_of(self, row: Row) -> list[int]:
        return [max(1, sizes_of(row.entry.key)[name]) for name in self._sizes]

    def fit(self, rows: Sequence[Row]) -> Model:
        kinds = list({fields_of(kind): kind for kind in (kind_of(row.entry.key) for row in rows)}.values())
        marks = _columns([dict.fromkeys(kind.items(), 1.0) for kind in kinds])
        most = _most_timings_each(len(rows))
        chosen, uses = self._winners(rows), grouped(self._uses(rows), lambda use: use[0])
        parts = {place: sorted({1, *(parts for _, parts, _ in uses[place])}) for place in chosen}
        suited = {place: {layout for _, _, layout in uses[place]} for place in chosen}
        offers = [[place for place in chosen if self._layout(kind) in suited[place]] for kind in kinds]
        cuts = [[(place, n) for place in offer for n in parts[place]] for offer in offers]
        of_rows = [kinds.index(kind_of(row.entry.key)) for row in rows]
        each = (self._samples(n, rows[n], marks[kind], cuts[kind], most) for n, kind in enumerate(of_rows))
        samples = Samples(*map(np.concatenate, zip(*each, strict=True)))

        numbers = np.full(len(self._contenders), -1)
        numbers[chosen] = range(len(chosen))
        weights, own = regress(samples._replace(kernels=numbers[samples.kernels]), len(chosen))
        of_traits, of_marks, weights = np.split(weights, np.cumsum([self._traits.shape[1], marks.shape[1]]))
        own += self._traits[chosen] @ of_traits

        contenders = []
        for place, its_own in zip(chosen, own, strict=True):
            contender = self._contenders[place]._replace(parts=parts[place], weights=_rounded(its_own))
            contenders.append(contender._replace(version=self._versions[contender.config]))
        oldest = min((row.entry for row in rows), key=lambda entry: entry.date)
        return Model(
            oldest.operator,
            self._sizes,
            self._loop,
            [_rounded(row) for row in weights],
            contenders,
            [
                Kind(kind, _rounded(mark @ of_marks), "".join("01"[place in offer] for place in chosen))
                for kind, mark, offer in zip(kinds, marks, offers, strict=True)
                if offer
            ],
            sorted(map(list, {tuple(self.sizes_of(row)) for row in rows})),
            oldest.build,
            Quality(0, 0, 0, 0),
        )

    def judge(self, model: Model, rows: Sequence[Row]) -> Iterator[tuple[float, bool]]:
        """The loss of the best-ranked pick that was timed, or else the default's, and if it ranked first."""
        forecasts = {fields_of(kind.fields): Forecast(model, kind, self._units) for kind in model.kinds}
        for row in rows:
            forecast = forecasts.get(fields_of(kind_of(row.entry.key)))
            picks = (
                [forecast.kernel(i).config for i in forecast.ranking(self.sizes_of(row))] if forecast else []
            )
            timed = next((c for c in (*picks, row.default) if c in row.times), None)
            yield row.loss(timed) if timed else _MOST_LOSS, picks[:1] == [timed]

    def _samples(self, number: int, row: Row, marks: Floats, offered: Sequence[_Cut], most: int) -> Samples:
        """Of too many timings, half are the quickest and half are spread evenly over the rest."""
        configs, sizes = list(row.times), self.sizes_of(row)
        if len(configs) > most:
            spread = np.linspace(most // 2, len(configs) - 1, most // 2, dtype=int)
            configs = configs[: most // 2] + [configs[place] for place in spread]
        timed = {self._cuts[config] for config in row.times}
        untimed = [cut for cut in offered if cut not in timed]
        untimed = random.Random(number).sample(untimed, min(most, len(untimed)))
        cuts = [self._cuts[config] for config in configs] + untimed
        kernels = np.array([place for place, _ in cuts])
        division = Division([(self._contenders[i], n) for i, n in cuts], self._loop, self._units)
        features = [
            self._traits[kernels],
            np.tile(marks, (len(cuts), 1)),
            division.counts(sizes).T,
            division.fixed.T,
            np.tile(size_features(sizes), (len(cuts), 1)),
        ]
        log_times = np.log([row.times[config] for config in configs] + [np.nan] * len(untimed))
        losses = np.nan_to_num(log_times - log_times[0], nan=_UNTIMED_LOSS)
        problems = np.full(len(cuts), number)
        return Samples(np.hstack(features, dtype=np.float32), problems, kernels, log_times, losses)

    def _uses(self, rows: Sequence[Row]) -> Iterator[tuple[int, int, object]]:
        """Each kernel's place, with a number of parts and the layout of a problem on which that did well."""
        for row in rows:
            layout = self._layout(row.entry.key)
            yield from ((*self._cuts[c], layout) for c in row.times if row.loss(c) < _USEFUL_LOSS)

    def _winners(self, rows: Sequence[Row]) -> list[int]:
        """The checked kernels that led, or as good as led, on the most problems.

        Fewer would serve these shapes as well, but others need the choice of tiles to fill their waves.
        """
        wins = Counter[int]()
        for row in rows:
            places = ((self._cuts[c][0], row.loss(c)) for c in row.times if row.loss(c) < _USEFUL_LOSS)
            losses = [each for each in places if self._contenders[each[0]].config in self._versions]
            wins.update({place: 1 for place, loss in losses if loss <= losses[0][1] + TOLERANCE})
        return [place for place, _ in wins.most_common(_MOST_CONTENDERS)]


def _traits(contender: Contender) -> dict[object, float]:
    """What lets a kernel that was seldom timed learn from like ones."""
    family = contender.config.family
    traits: dict[object, float] = {family: 1.0}
    traits |= dict(enumerate(map(math.log, [*contender.tile, contender.resident])))
    for name, value in contender.config.parameters.items():
        if isinstance(value, str):
            traits[family, name, value] = 1.0
        else:
            traits[family, name] = math.asinh(value)
    return traits


def _columns(rows: Sequence[Mapping[object, float]]) -> Floats:
    """A column for each name, which is zero where a row lacks it."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], np.float32)


def _rounded(weights: Floats) -> list[float]:
    return [round(weight, 3) for weight in weights.tolist()]
