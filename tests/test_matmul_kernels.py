"""Seeded draws of a configuration, a layout and an epilogue, each run on several awkward shapes."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from matmul_cases import DTYPES, draw_case, pick

import tuner
from tuner.device import describe
from tuner.operators.matmul import MATMUL

pytestmark = pytest.mark.kernels

RAGGED = [(130, 293, 237), (17, 1, 33), (33, 9, 7), (5, 35, 2), (3, 7, 0)]
WHOLE_VECTORS = [(48, 80, 112), (16, 16, 16), (144, 16, 400)]
TINY = {False: [(9, 21, 37), (1, 2, 3)], True: [(16, 16, 48)]}


def draw_config(rng, family, case, device, most_sums, **fixed):
    """Any declared configuration that is valid, not only those that the search would try."""
    problems = [
        MATMUL.problem(m=m, n=n, k=64, dtype=case.dtype, adj_lhs=case.adj_lhs, adj_rhs=case.adj_rhs)
        for m, n in ((64, 64), (1, 1))
    ]
    for _ in range(100_000):
        drawn = {name: pick(rng, values) for name, values in family.parameters.items()}
        config = tuner.Config(family.name, **drawn | {"split_k": pick(rng, (1, 1, 2, 3, 16))} | fixed)
        unrolled = config.m0 * config.n0 * drawn.get("k0", 1) * drawn.get("steps", 1) * drawn.get("tile_k", 1)
        is_small = unrolled // drawn.get("group_k", 1) ** (family.name == "tiled") <= most_sums
        if is_small and all(MATMUL.admits(problem, config, device) for problem in problems):
            return config
    raise AssertionError(f"{family.name} has no such configuration")


def run_draw(queue, monkeypatch, name, dtype, draw, shapes, most_sums, **fixed):
    rng = np.random.default_rng([zlib.crc32(f"{name} {dtype}".encode()), draw])
    device = describe(queue.device)
    aligned = (draw + DTYPES.index(dtype)) % 2 == 1
    if aligned or rng.integers(2):
        # Planned as for a GPU, so that a CPU runtime also runs the code that only GPUs would get.
        device = replace(device, is_cpu=False, vector_floats=pick(rng, (1, 1, 4)))
        monkeypatch.setattr("tuner.runtime.configured.describe", lambda _: device)
    case = draw_case(rng, dtype, aligned)
    family = next(family for family in MATMUL.families if family.name == name)
    limited = replace(device, max_group_items=min(256, device.max_group_items))
    case.options["config"] = config = draw_config(rng, family, case, limited, most_sums, **fixed)
    for m, n, k in shapes(aligned):
        if k or not config.rhs_image:
            case.check(queue, rng, m, n, k)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", ["direct", "tiled", "skinny"])
def test_drawn_configuration(queue, device, monkeypatch, family, dtype, draw):
    most_sums = 128 if device.is_cpu or dtype.startswith("q") else 512
    run_draw(
        queue, monkeypatch, family, dtype, draw, lambda whole: WHOLE_VECTORS if whole else RAGGED, most_sums
    )


@pytest.mark.oclgrind
@pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])
@pytest.mark.parametrize("family", ["direct", "tiled", "skinny"])
def test_drawn_configuration_on_tiny_shapes(queue, monkeypatch, family, dtype, draw):
    run_draw(queue, monkeypatch, family, dtype, draw + 1001, TINY.get, 64)
