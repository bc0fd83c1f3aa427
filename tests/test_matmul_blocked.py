"""The family for CPUs: each way to read the RHS, with tiles small enough to have every kind of edge."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from devices import DESKTOP_GPU, WIDE_CPU
from matmul_cases import Case, draw_case, pick

from tuner import Config
from tuner.operators.matmul import MATMUL
from tuner.operators.matmul.cpu import blocked

FORMS = {
    "staged": {"rhs_staged": 1},
    "packed": {"rhs_packed": 1},
    "in place": {},
    "along k": {},
    "transposed": {"transposed": 1},
}
PLAIN = Config(
    "blocked", m0=6, n0=16, k0=1, vector=8, tile_m=24, tile_n=32, tile_k=16,
    rhs_staged=0, rhs_packed=0, transposed=0, prefetching=1, split_k=1,
)  # fmt: skip
SHAPES = [(61, 101, 237), (48, 64, 128), (2, 35, 2), (29, 2, 33), (3, 7, 1)]


@pytest.fixture
def on_cpu(device):
    if not device.is_cpu:
        pytest.skip("the blocked family is for CPUs")


def run_draw(queue, form, dtype, draw, shapes, **fixed):
    rng = np.random.default_rng([zlib.crc32(f"{form} {dtype}".encode()), draw])
    case, vector = draw_case(rng, dtype, aligned=False), pick(rng, (4, 8, 8, 16))
    config = PLAIN.replace(m0=pick(rng, (1, 3, 4, 6)), n0=vector * pick(rng, (1, 2, 3)), vector=vector)
    if form == "along k":
        case.adj_lhs, case.adj_rhs = False, True
        config = config.replace(k0=vector, n0=pick(rng, (1, 3, 4)))
    elif form == "in place":
        case.adj_rhs = False
    elif form == "transposed":
        config = config.replace(rhs_staged=int(not case.adj_lhs))
    for m, n, k in shapes:
        case.options["config"] = config.replace(**FORMS[form], split_k=pick(rng, (1, 1, 3)), **fixed)
        case.check(queue, rng, m, n, k)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "dtypes", [("f32", "f16", "bf16"), ("qasymm8", "qasymm8_signed")], ids=["floats", "bytes"]
)
@pytest.mark.parametrize("form", FORMS)
def test_drawn_configuration(queue, on_cpu, form, dtypes, draw):
    run_draw(queue, form, dtypes[(draw + len(form)) % len(dtypes)], draw, SHAPES)


@pytest.mark.oclgrind
@pytest.mark.parametrize("dtype", ["f16", "qasymm8"])
@pytest.mark.parametrize("form", FORMS)
def test_drawn_configuration_on_tiny_shapes(queue, device, monkeypatch, form, dtype, draw):
    if "Oclgrind" not in device.identity.name:
        pytest.skip("only Oclgrind finds more on these than the larger shapes do")
    # It counts as a GPU, with a GPU's local memory, and has no prefetch instruction.
    monkeypatch.setattr("tuner.runtime.configured.describe", lambda _: replace(device, is_cpu=True))
    monkeypatch.setattr(blocked, "PANELS_BYTES", 8 << 10)
    run_draw(queue, form, dtype, draw + 1001, [(9, 37, 70), (2, 2, 3)], prefetching=0)


@pytest.mark.kernels
def test_the_largest_tiles_fit_the_kernels_arrays(queue, device, on_cpu):
    rng, staged = np.random.default_rng(0), PLAIN.replace(rhs_staged=1)
    for tile, (m, n, k), larger in [
        ({"tile_m": 768, "tile_n": 256, "tile_k": 128}, (252, 256, 256), {"m": 253}),
        ({"tile_m": 24, "tile_n": 96, "tile_k": 512}, (7, 64, 1024), {"n": 65}),
    ]:
        config = staged.replace(**tile)
        Case(options={"config": config}).check(queue, rng, m, n, k)
        assert not MATMUL.admits(replace(MATMUL.problem(m=m, n=n, k=k), **larger), config, device)


@pytest.mark.parametrize("vector_floats", [4, 8, 16])
@pytest.mark.parametrize("local_bytes", [32 << 10, 256 << 10])
def test_every_cpu_defaults_to_it(vector_floats, local_bytes):
    rng, device = (
        np.random.default_rng(0),
        replace(WIDE_CPU, vector_floats=vector_floats, local_bytes=local_bytes),
    )
    for _ in range(200):
        sizes = {name: int(2 ** rng.uniform(0, 13)) for name in "mnk"}
        flags = {name: pick(rng, (False, True)) for name in ("adj_lhs", "adj_rhs", "constant_rhs")}
        problem = MATMUL.problem(**sizes, **flags, dtype=pick(rng, ("f32", "f16", "qasymm8")))
        assert MATMUL.default(problem, device).family == "blocked", problem
        assert not MATMUL.admits(problem, MATMUL.default(problem, device), DESKTOP_GPU)


@pytest.mark.parametrize("sizes", [(512, 512, 512), (4096, 64, 64), (1, 4096, 4096), (8, 64, 100_000)])
def test_the_default_gives_every_core_work(sizes):
    problem = MATMUL.problem(**dict(zip("mnk", sizes, strict=True)))
    launch = MATMUL.plan(problem, MATMUL.default(problem, WIDE_CPU), WIDE_CPU).launches[0]
    assert launch.global_size[0] >= WIDE_CPU.compute_units
