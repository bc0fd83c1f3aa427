"""Drop from a model what it would never pick, since a lookup takes time for each configuration on offer."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.operators import Config
from tuner.operators.geometry import split
from tuner.tables.model import Forecast, Kind, Model

_FEW_CONFIGS = 256  # so many cost a lookup little
_PROBES = 3_000
_ROUND_SIZE, _SHARE_ROUNDED = 8, 2 / 3


def prune(model: Model, units: int) -> Model:
    """Keeps the kernels, and the numbers of parts, that rank first on some shape near the tuned ones."""
    if sum(len(contender.parts) for contender in model.contenders) <= _FEW_CONFIGS:
        return model
    probes = [*model.shapes, *_shapes_near(model.shapes)]
    leaders = [_leaders(model, kind, units, probes) for kind in model.kinds]
    anywhere = set().union(*leaders)
    contenders = [
        contender._replace(parts=parts)
        for contender in model.contenders
        if (parts := [parts for parts in contender.parts if (contender.config, parts) in anywhere])
    ]
    kinds = [
        kind._replace(offered="".join("01"[contender.config in kernels] for contender in contenders))
        for kind, kernels in zip(model.kinds, map(dict, leaders), strict=True)
    ]
    return replace(model, contenders=contenders, kinds=kinds)


def _leaders(
    model: Model, kind: Kind, units: int, probes: Sequence[Sequence[int]]
) -> set[tuple[Config, int]]:
    forecast = Forecast(model, kind, units)
    places = {next(forecast.ranking(sizes)) for sizes in probes}
    return {split(forecast.kernel(place).config, model.loop) for place in places}


def _shapes_near(shapes: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Each size moves by about a doubling. As in real networks, a 1 stays and most sizes are round."""
    rng = random.Random(0)

    def moved(size: int) -> int:
        size = max(1, round(size * 2 ** rng.gauss()))
        is_round = size > _ROUND_SIZE**2 and rng.random() < _SHARE_ROUNDED
        return size - size % _ROUND_SIZE if is_round else size

    for shape in rng.choices(shapes, k=_PROBES):
        yield [moved(size) if size > 1 else 1 for size in shape]
