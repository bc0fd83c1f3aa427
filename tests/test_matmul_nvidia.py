"""The matrix-unit families: their rules on any machine, and their values where the device has them."""

import itertools
import zlib
from dataclasses import replace

import numpy as np
import pyopencl.array as cla
import pytest
from devices import DESKTOP_GPU
from matmul_cases import Case
from test_matmul_kernels import DTYPES, draw_case, pick

import tuner
from tuner import Config
from tuner.device import BuildError
from tuner.operators import dtypes
from tuner.operators.matmul import MATMUL
from tuner.runtime import configured
from tuner.runtime.workspace import lane_of
from tuner.search.contest import Contest
from tuner.store import Stage, Status
from tuner.tables import choices
from tuner.workloads import Task

HOPPER, AMPERE, TURING = (
    replace(DESKTOP_GPU, identity=replace(DESKTOP_GPU.identity, architecture=f"sm_{sm}"))
    for sm in (90, 86, 75)
)
MMA = Config(
    "mma",
    swapped=0,
    tile_m=64,
    tile_n=64,
    warps_m=2,
    warps_n=2,
    stage_bytes=64,
    stages=2,
    products=1,
    split_k=1,
)
WGMMA = Config("wgmma", **MMA.parameters, copy_engine=1).replace(warps_m=4, warps_n=1, stage_bytes=128)
SHAPES = {
    False: [(130, 293, 797), (197, 35, 769), (1, 1, 771)],
    True: [(272, 400, 1040), (16, 16, 768), (132, 92, 772), (66, 130, 770)],
}


@pytest.fixture(params=[MMA, WGMMA], ids=lambda config: config.family)
def config(request, device):
    if not MATMUL.admits(MATMUL.problem(m=64, n=64, k=64, dtype="f16"), request.param, device):
        pytest.skip(f"the device has no {request.param.family}")
    return request.param


@pytest.mark.parametrize(
    ("device", "families"),
    [(HOPPER, {"mma", "wgmma"}), (AMPERE, {"mma"}), (TURING, set()), (DESKTOP_GPU, set())],
)
def test_a_family_exists_only_where_the_device_has_it(device, families):
    problem = MATMUL.problem(m=512, n=512, k=512, dtype="f16")
    assert {config.family for config in MATMUL.candidates(problem, device)} & {"mma", "wgmma"} == families
    assert {config.family for config in (MMA, WGMMA) if MATMUL.admits(problem, config, device)} == families
    assert list(MATMUL.defaults(problem, device))[-1].family == "direct"


@pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])
def test_a_driver_that_refuses_the_matrix_units_gets_a_portable_kernel(dtype, monkeypatch):
    def refuse_ptx(lane, plan, names):
        if any("mma" in program.source for program in plan.programs):
            raise BuildError("unknown instruction")

    monkeypatch.setattr(configured, "describe", lambda device: HOPPER)
    monkeypatch.setattr(configured, "Launcher", refuse_ptx)
    problem = MATMUL.problem(m=384, n=768, k=3072, dtype=dtype)
    candidates = choices(MATMUL, problem, HOPPER)
    choice, _, _ = configured.first_accepted(lane_of(tuner.queue()), MATMUL, problem, candidates, [])
    assert choice.config.family in ("tiled", "skinny")


@pytest.mark.parametrize(
    ("dtype", "m", "family"),
    [("f32", 8, "skinny"), ("f32", 9, "wgmma"), ("f16", 1, "skinny"), ("f16", 2, "wgmma")],
)
def test_the_matrix_units_take_over_from_fewer_rows_in_16_bits(dtype, m, family):
    assert MATMUL.default(MATMUL.problem(m=m, n=4096, k=4096, dtype=dtype), HOPPER).family == family


@pytest.mark.parametrize("families", [["direct", "tiled", "skinny"], ["skinny"]])
def test_a_run_can_be_kept_to_portable_families(families):
    contest = Contest(0, Task(MATMUL, MATMUL.problem(m=64, n=64, k=512)), HOPPER, set(), families)
    earlier = contest.trial(HOPPER.identity, MATMUL.default(contest.problem, HOPPER), Stage.SEARCH)
    contest.recall([replace(earlier, status=Status.OK, time_us=1.0)], [HOPPER.identity.build])
    assert earlier.config.family == "wgmma"
    assert contest.default.family in families
    assert contest.leaders() == []


@pytest.mark.parametrize(("k", "products"), [(16, []), (63, []), (64, [3]), (767, [3]), (768, [2, 3])])
def test_f32_is_never_plain_tf32_and_is_declined_at_a_short_k(k, products):
    problem = MATMUL.problem(m=512, n=512, k=k)
    assert [n for n in (1, 2, 3) if MATMUL.admits(problem, WGMMA.replace(products=n), HOPPER)] == products


@pytest.mark.parametrize(
    ("dtype", "k", "adj_rhs", "copied", "realigned"),
    [
        ("f16", 64, 1, 16, 0),
        ("f16", 68, 1, 8, 0),
        ("f16", 66, 1, 4, 0),
        ("f16", 67, 1, 16, 2),
        ("qasymm8", 64, 1, 16, 0),
        ("qasymm8", 64, 0, 16, 1),
    ],
)
def test_copies_are_as_wide_as_the_alignment_allows(dtype, k, adj_rhs, copied, realigned):
    problem = MATMUL.problem(m=64, n=64, k=k, dtype=dtype, adj_rhs=adj_rhs)
    *before, main = MATMUL.plan(problem, WGMMA, HOPPER).launches
    assert {f"-DB_COPY={copied}", f"-DCOPY_ENGINE={copied == 16:d}"} <= set(main.program.options)
    assert [launch.kernel for launch in before] == ["realign"] * realigned


@pytest.mark.parametrize(("adj_lhs", "adj_rhs"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("swapped", [0, 1])
def test_only_the_second_operands_bytes_must_lie_along_k(adj_lhs, adj_rhs, swapped):
    problem = MATMUL.problem(m=64, n=64, k=64, dtype="qasymm8", adj_lhs=adj_lhs, adj_rhs=adj_rhs)
    *before, _ = MATMUL.plan(problem, WGMMA.replace(swapped=swapped), HOPPER).launches
    assert len(before) == (adj_lhs if swapped else not adj_rhs)


@pytest.mark.parametrize(
    ("warps", "tile_n", "producers"), [(8, 128, 1), (8, 256, 4), (12, 192, 4), (16, 144, 0)]
)
def test_a_producer_is_four_warps_where_it_must_hand_its_registers_over(warps, tile_n, producers):
    problem = MATMUL.problem(m=512, n=512, k=512, dtype="qasymm8", adj_rhs=1)
    config = WGMMA.replace(tile_m=16 * warps, warps_m=warps, tile_n=tile_n)
    (launch,) = MATMUL.plan(problem, config, HOPPER).launches
    assert launch.local_size == (32 * (warps + producers),)
    assert launch.program.binary_edits[-1][1].endswith(".minnctapersm 1")  # or it would wait for ever


def test_constant_weights_are_transposed_only_once():
    plan = MATMUL.plan(MATMUL.problem(m=64, n=64, k=64, dtype="qasymm8", constant_rhs=1), MMA, AMPERE)
    assert [[launch.kernel for launch in part] for part in (plan.preparation, plan.launches)] == [
        ["realign"],
        ["matmul"],
    ]


def test_a_long_k_is_added_up_in_parts():
    problem = MATMUL.problem(m=64, n=64, k=100_000, dtype="bf16")
    assert [launch.kernel for launch in MATMUL.plan(problem, MMA, AMPERE).launches] == [
        "matmul",
        "add_splits",
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_drawn_configuration(queue, device, config, dtype, draw):
    rng = np.random.default_rng([zlib.crc32(f"{config.family} {dtype}".encode()), draw])
    aligned = draw % 2 == 0
    case = draw_case(rng, dtype, aligned)
    problems = [
        MATMUL.problem(m=m, n=n, k=k, dtype=dtype, adj_lhs=case.adj_lhs, adj_rhs=case.adj_rhs)
        for m, n, k in SHAPES[aligned]
    ]
    ranges = MATMUL.family(config).parameters.items()
    drawn = (
        config.replace(**{name: pick(rng, values) for name, values in ranges}) for _ in itertools.count()
    )
    config = next(c for c in drawn if all(MATMUL.admits(problem, c, device) for problem in problems))
    case.options["config"] = config.replace(split_k=pick(rng, (1, 1, 3)))
    for shape in SHAPES[aligned]:
        case.check(queue, rng, *shape)


def split_product(lhs, rhs, config, products):
    return tuner.MatMul(lhs, rhs, config=config.replace(products=products))(lhs, rhs)


@pytest.mark.parametrize(("products", "k"), [(3, 64), (3, 4096), (2, 768), (2, 200_000)])
def test_f32_error_is_within_twice_a_plain_loop(config, products, k):
    lhs, rhs = np.random.default_rng(0).standard_normal((2, 48, k), np.float32)
    exact = lhs.astype(np.float64) @ rhs.T
    loop = np.array([np.cumsum(row * rhs, axis=1, dtype=np.float32)[:, -1].copy() for row in lhs])
    assert np.linalg.norm(split_product(lhs, rhs.T, config, products) - exact) <= 2 * np.linalg.norm(
        loop - exact
    )


@pytest.mark.parametrize(("products", "k"), [(3, 64), (2, 768)])
@pytest.mark.parametrize(
    ("lhs_scale", "rhs_scale"),
    [(1, 1), (np.finfo(np.float32).max, 2.0**-20), (2.0**-125, 2.0**100), (2.0**90, 2.0**-108)],
)
def test_f32_bound_holds_on_positive_and_extreme_values(config, products, k, lhs_scale, rhs_scale):
    lhs, rhs = np.random.default_rng(0).uniform(0.5, 1, (2, 80, k))
    lhs[0], lhs[1], rhs[1] = 1, 0.5 + 2.0**-12 - 2.0**-24, 0.5 + 2.0**-12 - 2.0**-24  # the largest low parts
    lhs, rhs = (lhs * lhs_scale).astype(np.float32), (rhs * rhs_scale).astype(np.float32)
    exact = lhs.astype(np.float64) @ rhs.T
    assert (np.abs(split_product(lhs, rhs.T, config, products) - exact) <= (k + 4) * 2.0**-24 * exact).all()


@pytest.mark.parametrize("products", [1, 2, 3])
def test_infinity_and_nan_come_out_where_ieee_puts_them(config, products):
    dtype = np.float16 if products == 1 else np.float32
    lhs, rhs = np.random.default_rng(0).integers(-2, 3, (2, 70, 770)).astype(dtype)
    lhs[69, 769], lhs[0, 0], rhs[5, 3] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (lhs[:, None].astype(np.float32) * rhs).sum(axis=2).astype(dtype)
    np.testing.assert_array_equal(split_product(lhs, rhs.T, config, products), expected)


def test_unsigned_bytes_at_a_long_k_stay_exact(queue, config):
    case = Case("qasymm8", adj_rhs=True, zero_points=(255, 254), out_dtype="f32", options={"config": config})
    case.check(queue, np.random.default_rng(0), 3, 5, 70_000)


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        ("f32", {"tile_m": 128, "warps_m": 8, "stages": 8, "products": 2}),
        ("f32", {"tile_n": 16, "stages": 6, "products": 3}),
        ("f16", {"tile_n": 16, "stages": 4}),
        ("qasymm8", {"tile_n": 32, "stages": 3}),
        ("qasymm8", {"swapped": 1, "tile_m": 128, "warps_m": 8, "tile_n": 256, "stages": 4}),
    ],
)
def test_the_copy_engine_never_overtakes_the_reads_of_a_stage(queue, device, dtype, changes):
    """That race spoils a few sums in some runs, so this takes many runs of many tiles."""
    problem = MATMUL.problem(m=512, n=4096, k=2048, adj_rhs=1, dtype=dtype)
    if not MATMUL.admits(problem, config := WGMMA.replace(**changes), device):
        pytest.skip("the device has no wgmma")
    lhs, rhs = (np.random.default_rng(rows).integers(0, 2, (rows, 2048)) for rows in (512, 4096))
    operands, options = [cla.to_device(queue, x.astype(dtypes.to_numpy(dtype))) for x in (lhs, rhs)], {}
    if problem.is_quantized:
        operands, options = [tuner.Quantized(x, 1, 1) for x in operands], {"out_dtype": np.float32}
        lhs, rhs = lhs - 1, rhs - 1
    op, expected = (
        tuner.MatMul(*operands, adj_rhs=True, config=config, **options),
        np.float32(lhs) @ np.float32(rhs).T,
    )
    assert sum((op(*operands).get() != expected).any() for _ in range(100)) == 0
