"""What a model keeps of the configurations that it was fitted to."""

import math

import pytest

from tuner.compiler.pruning import prune
from tuner.operators import Config
from tuner.operators.geometry import Loop
from tuner.tables.model import Contender, Forecast, Kind, Model, Quality

UNITS, PARTS = 8, [1, 2, 4]
SHAPES = [[m, k] for m in (16, 100, 4096) for k in (32, 4096)]


def model_of(slow_kernels):
    """A time is rounds x steps x the kernel's cost, plus a little for a split."""

    def contender(name, rows, cost):
        return Contender(Config(name, parts=1), "v", [rows, 8], 1, PARTS, [2 * math.log(cost), 0])

    slow = [contender(f"slow{number}", 16, 3 + number) for number in range(slow_kernels)]
    contenders = [*slow, contender("narrow", 16, 1), contender("wide", 64, 2)]
    weights = [[0, 0], [2, 0], [0, 0], [2, 0], [0, 1], [0, 2], *[[0, 0]] * 4]
    kinds = [
        Kind({"dtype": "f32"}, [0, 0], "1" * len(contenders)),
        Kind({"dtype": "f16"}, [0, 0], "1" * slow_kernels + "01"),
    ]
    return Model(
        "op", ["m", "k"], Loop("k", "parts"), weights, contenders, kinds, SHAPES, "", Quality(1, 1, 1, 1)
    )


def pick(model, kind, sizes):
    forecast = Forecast(model, model.kinds[kind], UNITS)
    return forecast.kernel(next(forecast.ranking(sizes))).config


def test_kernels_that_never_lead_go_and_no_kind_gains_one():
    pruned = prune(model_of(100), UNITS)
    assert [contender.config.family for contender in pruned.contenders] == ["narrow", "wide"]
    assert [kind.offered for kind in pruned.kinds] == ["11", "01"]


@pytest.mark.parametrize("kind", [0, 1])
def test_the_picks_stay_on_tuned_shapes_and_between_them(kind):
    whole = model_of(100)
    pruned, shapes = prune(whole, UNITS), [*SHAPES, [33, 9], [640, 640], [3000, 77]]
    picks = [pick(whole, kind, sizes) for sizes in shapes]
    assert [pick(pruned, kind, sizes) for sizes in shapes] == picks and len(set(picks)) > 1


def test_a_small_model_keeps_every_fallback():
    assert prune(model_of(10), UNITS) == model_of(10)
