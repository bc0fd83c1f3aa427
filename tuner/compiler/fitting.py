"""Fit the models by which a table serves shapes that were never tuned.

Kinds that differ only in flags, such as the layouts of one dtype, are fitted together and lend each other
their shapes. Each gets a matrix of losses, shapes by kernels, and they share a measure of distance.
"""

import itertools
import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.compiler.estimates import MOST_LOSS, Estimator, Row, Space
from tuner.compiler.grouping import grouped
from tuner.operators import Key
from tuner.tables.keys import Fields, fields_of, kind_of, sizes_of
from tuner.tables.model import LOSS_UNIT, Floats, Kernel, Model, Quality, Shape

_TREES, _TREES_PER_FOLD, _FOLDS = 24, 8, 4
_BEST_OF_EACH_SHAPE, _MOST_KERNELS, _LEAST_KERNELS = 6, 320, 4
_MOST_SHAPES = 160
_DOUBT = 0.08  # added to an estimated loss: what was never timed is seldom as good as it looks
_GAP = 1.5  # in doublings: a shape is lent where the kind has none this near
_FEW_SHAPES = 6  # fewer tell nothing of distance or quality, and the nearest one decides
_WIDTHS = (1, 2, 3, 5, 8)  # of a neighbourhood, in squared doublings
_MEAN_PRICE, _WORST_PRICE = 0.005, 0.03  # what keeping fewer kernels may cost


@dataclass
class _Matrix:
    """One kind's losses. Its own shapes come first, then those that it was lent."""

    rows: Sequence[Row]
    keys: Sequence[Key]
    points: Floats
    losses: Floats
    measured: NDArray[np.bool_]


class _Fit:
    """The matrices and axes of kinds that differ only in flags."""

    def __init__(self, space: Space, rows: Sequence[Row], checked: Collection[Kernel], trees: int) -> None:
        self.space, self.checked, self.estimator = space, checked, Estimator(space, rows, trees)
        offers = ([kernel for kernel in row.losses if kernel in checked] for row in rows)
        ranks = itertools.zip_longest(*(offer[:_BEST_OF_EACH_SHAPE] for offer in offers))
        self.kernels: list[Kernel] = [*dict.fromkeys(k for rank in ranks for k in rank if k)][:_MOST_KERNELS]
        self.matrices = {name: self._matrix(own, rows) for name, own in grouped(rows, _kind_name).items()}
        self.axes = _axes(space, list(self.matrices.values()))

    def _matrix(self, own: Sequence[Row], rows: Sequence[Row]) -> _Matrix:
        kind = kind_of(own[0].entry.key)
        keys = [row.entry.key for row in own]
        if len(own) >= _FEW_SHAPES:
            keys += [{**row.entry.key, **kind} for row in rows if _kind_name(row) != _kind_name(own[0])]
        points = self.space.points(keys)
        places = _spread(points[:, : len(self.space.sizes)], len(own))
        keys, own = [keys[place] for place in places], [own[place] for place in places if place < len(own)]
        losses = np.full((len(keys), len(self.kernels)), np.nan)
        losses[: len(own)] = [[row.losses.get(kernel, np.nan) for kernel in self.kernels] for row in own]
        measured = ~np.isnan(losses)
        if not measured.all():
            guesses = np.minimum(self.estimator.losses(keys, self.kernels) + _DOUBT, MOST_LOSS)
            losses = np.where(measured, losses, guesses)
        measured[: len(own)] &= ~np.array(
            [[kernel in row.estimated for kernel in self.kernels] for row in own]
        )
        return _Matrix(own, keys, points[places], losses, measured)


def fit_models(rows: Sequence[Row], wanted: Sequence[Key], checked: Collection[Kernel]) -> Iterator[Model]:
    """`rows` are of one operator. Gives a model for each wanted key's kind, of `checked` kernels."""
    all_kin = grouped(rows, lambda row: _kin_name(row.entry.key))
    for kin_name, keys in grouped(wanted, _kin_name).items():
        kin = all_kin[kin_name]
        fit = _Fit(Space(list(sizes_of(keys[0]))), kin, checked, _TREES)
        qualities, kinds = _cross_validate(fit), grouped(kin, _kind_name)
        for name in (fields_of(kind_of(key)) for key in keys):
            yield _model(fit, fit.matrices[name], kinds[name], qualities.get(name))


def _kind_name(row: Row) -> Fields:
    return fields_of(kind_of(row.entry.key))


def _kin_name(key: Key) -> Fields:
    """The key with its sizes and flags blanked."""
    return fields_of({name: type(v).__name__ if isinstance(v, int) else v for name, v in key.items()})


def _model(fit: _Fit, matrix: _Matrix, rows: Sequence[Row], quality: Quality | None) -> Model:
    kept = _few_kernels(matrix, fit.axes)
    shapes = [
        Shape(
            [sizes_of(key)[name] for name in fit.space.sizes],
            np.rint(LOSS_UNIT * losses[kept]).astype(int).tolist(),
            "".join(map(str, measured[kept].astype(int))),
        )
        for key, losses, measured in zip(matrix.keys, matrix.losses, matrix.measured, strict=True)
    ]
    oldest = min((row.entry for row in rows), key=lambda entry: entry.date)
    gains = [row.entry.default_us / row.entry.time_us for row in rows if row.entry.default_us]
    return Model(
        oldest.operator,
        kind_of(oldest.key),
        fit.space.sizes,
        fit.axes.round(3).tolist(),
        [fit.kernels[place] for place in kept],
        shapes,
        oldest.build,
        round(statistics.geometric_mean(gains or [1]), 3),
        quality,
    )


def _spread(points: Floats, own: int) -> list[int]:
    """The first `own` points, then others that fill gaps. Where that is too many, those farthest apart."""
    taken: list[int] = []
    distances = np.full(len(points), np.inf)
    while len(taken) < _MOST_SHAPES:
        place = int((distances[:own] if len(taken) < own else distances).argmax())
        if len(taken) >= own and distances[place] < _GAP:
            break
        distances = np.minimum(distances, np.linalg.norm(points - points[place], axis=1))
        distances[place] = -1
        taken.append(place)
    return sorted(taken)


def _expected(matrix: _Matrix, axes: Floats, points: Floats, *, without_own: bool = False) -> Floats:
    """Each kernel's loss at these points, weighted as Model.rank does."""
    distances = (((points[:, None] - matrix.points) @ axes.T) ** 2).sum(axis=2)
    if without_own:
        np.fill_diagonal(distances, np.inf)
    weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
    return np.asarray(weights @ matrix.losses / weights.sum(axis=1, keepdims=True))


def _axes(space: Space, matrices: Sequence[_Matrix]) -> Floats:
    """Stretches the directions along which losses change, and picks the width that loses least."""
    count = len(space.sizes)
    plain = np.eye(count, 2 * count)
    matrices = [matrix for matrix in matrices if len(matrix.rows) >= _FEW_SHAPES]
    if not matrices or not count:
        return plain
    from scipy.optimize import nnls

    steps, changes = [], []
    for matrix in matrices:
        one, other = np.triu_indices(len(matrix.rows), 1)
        telling = np.minimum(matrix.losses, 0.7)  # how bad the bad kernels are does not matter
        steps.append(matrix.points[one] - matrix.points[other])
        changes.append(((telling[one] - telling[other]) ** 2).mean(axis=1))
    step = np.vstack(steps)
    squares, apart = (step @ space.directions.T) ** 2, (step[:, :count] ** 2).sum(axis=1)
    nearness = 1 / (1 + apart / 4)
    terms = np.column_stack([squares, np.ones(len(step))])
    stretch = nnls(terms * nearness[:, None], np.concatenate(changes) * nearness, maxiter=10_000)[0][:-1]
    stretch *= apart.mean() / max((squares @ stretch).mean(), 1e-9)
    # A part of the plain distance stays, so that no direction is wholly ignored.
    axes = np.vstack([(space.directions * np.sqrt(stretch)[:, None])[stretch > 1e-4], plain / 2])

    def lost(width: float) -> float:
        total = 0.0
        for matrix in matrices:
            own = len(matrix.rows)
            picks = _expected(matrix, axes / math.sqrt(width), matrix.points[:own], without_own=True).argmin(
                1
            )
            total += matrix.losses[range(own), picks].sum()
        return total

    return axes / math.sqrt(min(_WIDTHS, key=lost))


def _few_kernels(matrix: _Matrix, axes: Floats) -> list[int]:
    """Each kernel is a build in deployment. Takes them by usefulness until more would gain little."""
    rng = np.random.default_rng(0)
    between = (matrix.points + matrix.points[rng.permutation(len(matrix.points))]) / 2
    expected = _expected(matrix, axes, np.vstack([matrix.points, between]))
    expected -= expected.min(axis=1, keepdims=True)
    kept: list[int] = []
    price = np.full(len(expected), np.inf)
    while price.mean() > _MEAN_PRICE or price.max() > _WORST_PRICE:
        kept.append(int(np.minimum(expected, price[:, None]).sum(axis=0).argmin()))
        price = np.minimum(price, expected[:, kept[-1]])
    # Some are needed in reserve, for where the first choices are not valid.
    reserve = [place for place in expected.sum(axis=0).argsort(kind="stable").tolist() if place not in kept]
    usable = [place for place in reserve if matrix.losses[:, place].min() < MOST_LOSS]
    return kept + usable[: max(0, _LEAST_KERNELS - len(kept))]


def _cross_validate(whole: _Fit) -> dict[Fields, Quality]:
    """Fits all anew without a part of the shapes, and looks up what the picks for those would lose."""
    judged = {name: matrix for name, matrix in whole.matrices.items() if len(matrix.rows) >= _FEW_SHAPES}
    outcomes: dict[Fields, list[tuple[float, bool]]] = {name: [] for name in judged}
    for fold in range(_FOLDS if judged else 0):
        left_out = {name: matrix.rows[fold::_FOLDS] for name, matrix in judged.items()}
        hidden = {id(row) for rows in left_out.values() for row in rows}
        known = [row for matrix in whole.matrices.values() for row in matrix.rows if id(row) not in hidden]
        if not any(kernel in whole.checked for row in known for kernel in row.losses):
            return {}
        fit = _Fit(whole.space, known, whole.checked, _TREES_PER_FOLD)
        for name, rows in left_out.items():
            matrix, keys = fit.matrices[name], [row.entry.key for row in rows]
            kept = _few_kernels(matrix, fit.axes)
            places = _expected(matrix, fit.axes, whole.space.points(keys))[:, kept].argmin(axis=1)
            picks = [fit.kernels[kept[place]] for place in places]
            known_losses = np.array(
                [row.losses.get(pick, np.nan) for row, pick in zip(rows, picks, strict=True)]
            )
            if np.isnan(known_losses).any():
                guesses = whole.estimator.losses(keys, picks).diagonal()
                known_losses = np.where(np.isnan(known_losses), guesses, known_losses)
            timed = [p in row.losses and p not in row.estimated for row, p in zip(rows, picks, strict=True)]
            outcomes[name] += zip(known_losses, timed, strict=True)
    return {name: _quality(*np.array(found).T) for name, found in outcomes.items()}


def _quality(losses: Floats, timed: Floats) -> Quality:
    figures = math.exp(-losses.mean()), np.percentile(np.exp(-losses), 5), timed.mean()
    return Quality(*(round(float(figure), 3) for figure in figures))
