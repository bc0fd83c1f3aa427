"""Matmul's values at the edges of its contract, through the public names."""

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from matmul_cases import Case, Placed, requantized

import tuner
from tuner import Config, Quantized
from tuner.operators.matmul import MATMUL
from tuner.runtime.launcher import Launcher
from tuner.runtime.workspace import lane_of

pytestmark = pytest.mark.kernels

DIRECT = Config(
    "direct", m0=2, n0=4, k0=4, group_m=2, group_n=4, vector=4, rhs_packed=0, rhs_image=0, split_k=1
)
TILED = Config(
    "tiled", m0=2, n0=4, group_m=4, group_n=4, group_k=1, tile_k=8, vector=4, rhs_image=0, split_k=1
)
SKINNY = Config(
    "skinny", m0=1, n0=2, k0=4, group_m=1, group_n=2, group_k=8, steps=1, vector=4, rhs_image=0, split_k=1
)
each_family = pytest.mark.parametrize("config", [DIRECT, TILED, SKINNY], ids=lambda config: config.family)


def whole(*shape, dtype=np.float32):
    """Small integers, whose products are exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def run(lhs, rhs, config, **options):
    tensors = {name: options[name] for name in ("bias", "c") if name in options}
    return tuner.MatMul(lhs, rhs, config=config, **options)(lhs, rhs, **tensors)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((2, 5, 7), (7,)),
        ((2, 1, 7), (7, 5)),
        ((2, 3, 5, 7), (7, 5)),
        ((2, 3, 5, 7), (2, 1, 7, 5)),
        ((2, 1, 3, 1, 5, 7), (1, 3, 1, 2, 7, 5)),
        ((0, 7), (7, 5)),
        ((5, 0), (0, 5)),
        ((0, 5, 7), (7, 5)),
        ((3, 5, 7), (3, 7, 0)),
    ],
)
def test_shapes_follow_numpy(lhs, rhs):
    lhs, rhs = whole(*lhs), whole(*rhs)
    np.testing.assert_array_equal(tuner.matmul(lhs, rhs), lhs @ rhs, strict=True)


@each_family
def test_every_small_n_and_k(queue, config):
    rng = np.random.default_rng(0)
    for n in range(1, 10):
        for k in range(1, 10):
            Case(views=("misaligned",) * 3, options={"config": config}).check(queue, rng, 3, n, k)


def test_host_arrays_of_any_strides():
    lhs, rhs = whole(10, 14), whole(7, 5)
    for view in (lhs[:5, ::2], lhs[:7, :5].T, np.asfortranarray(lhs[:5, :7]), lhs[::-2, :7]):
        np.testing.assert_array_equal(tuner.matmul(view, rhs), view @ rhs)
    out = np.full((5, 10), -1, np.float32)
    assert tuner.matmul(lhs[:5, :7], rhs, out=out[:, ::2]).base is out
    np.testing.assert_array_equal(out[:, ::2], lhs[:5, :7] @ rhs)
    assert (out[:, 1::2] == -1).all()


def test_attention_heads_as_device_views(queue):
    fused = whole(2, 9, 3, 4, 8)  # batch, position, q k v, head, feature
    device = cla.to_device(queue, fused)
    q, k = (device[:, :, part].transpose((0, 2, 1, 3)) for part in (0, 1))
    scores = cla.empty(queue, (2, 4, 9, 9), np.float32)
    tuner.matmul(q, k, adj_rhs=True, out=scores.transpose((0, 1, 3, 2)))
    np.testing.assert_array_equal(scores.get(), np.einsum("bihf,bjhf->bhji", fused[:, :, 0], fused[:, :, 1]))


def test_reversed_device_views(queue):
    lhs, rhs = whole(5, 7), whole(7, 6)
    result = tuner.matmul(cla.to_device(queue, lhs)[::-1], cla.to_device(queue, rhs)[:, ::-1])
    np.testing.assert_array_equal(result.get(), lhs[::-1] @ rhs[:, ::-1])


def test_beta_zero_reads_neither_c_nor_out(queue):
    lhs, rhs = whole(5, 7), whole(7, 5)
    out = cla.to_device(queue, np.full((5, 5), np.nan, np.float32))
    np.testing.assert_array_equal(tuner.matmul(lhs, rhs, beta=0, c=out, out=out).get(), lhs @ rhs)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (2, 1, 5)])
def test_c_broadcasts(shape):
    lhs, rhs, c = whole(2, 3, 7), whole(7, 5), whole(*shape)
    np.testing.assert_array_equal(tuner.matmul(lhs, rhs, alpha=2, beta=-3, c=c), 2 * lhs @ rhs - 3 * c)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bit_floats_sum_in_float32(dtype):
    assert (tuner.matmul(np.ones((2, 4096), dtype), np.ones((4096, 2), dtype)) == 4096).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_gelu_of_every_sixteen_bit_float(dtype):
    with np.errstate(invalid="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
    x = x[np.isfinite(x)][:, None]
    found = tuner.matmul(x.astype(dtype), np.ones((1, 1), dtype), activation="gelu").astype(np.float64)
    exact, limits = tuner.Activation("gelu").apply(x), ml_dtypes.finfo(dtype)
    rounding = np.maximum(float(limits.eps) * np.abs(exact), float(limits.smallest_subnormal)) / 2
    assert (np.abs(found - exact) <= rounding + 3 * 2.0**-23 * np.abs(x) + 2.0**-126).all()
    assert (np.abs(found[x < -13]) < 1e-30).all()


@each_family
def test_infinity_and_nan_reach_only_their_own_rows_and_columns(config):
    lhs, rhs = np.abs(whole(5, 7)) + 1, whole(7, 5)
    lhs[4, 6], lhs[0, 0], rhs[6, 4] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (lhs[:, :, None] * rhs).sum(axis=1)
    np.testing.assert_array_equal(run(lhs, rhs, config), expected)


@each_family
def test_error_is_within_twice_a_plain_loop_and_the_same_every_run(config):
    lhs, rhs = np.random.default_rng(0).standard_normal((2, 24, 2001), np.float32)
    exact = lhs.astype(np.float64) @ rhs.T
    loop = np.cumsum(lhs[:, None] * rhs, axis=2, dtype=np.float32)[:, :, -1]
    first, second = (run(lhs, rhs, config.replace(split_k=4), adj_rhs=True) for _ in range(2))
    assert np.linalg.norm(first - exact) <= 2 * np.linalg.norm(loop - exact)
    assert first.tobytes() == second.tobytes()


def test_more_rows_than_a_grid_axis_holds():
    lhs = np.resize(whole(1001), (7_200_000, 16))
    rhs = whole(16, 1)
    np.testing.assert_array_equal(tuner.matmul(lhs, rhs), lhs @ rhs)


def test_rows_more_than_2_to_the_31_elements_apart(queue, device):
    pitch = 2**30 + 16
    if device.max_buffer_bytes < 2 * pitch + 16:
        pytest.skip("the device has no buffer that large")
    data = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 2 * pitch + 16)
    rows, rhs = whole(3, 16, dtype=np.int8), whole(16, 4, dtype=np.int8)
    for index, row in enumerate(rows):
        cl.enqueue_copy(queue, data, row, dst_offset=index * pitch)
    lhs = cla.Array(queue, (3, 16), np.int8, strides=(pitch, 1), data=data)
    result = tuner.matmul(Quantized(lhs, 1), Quantized(rhs, 1), out_dtype=np.float32)
    np.testing.assert_array_equal(result.get(), rows.astype(np.float32) @ rhs)


def test_the_image_path_reads_its_image(queue, device):
    """With the image made once, what happens to the buffer afterwards cannot show."""
    lhs, rhs = whole(5, 7), whole(7, 5)
    weights = Placed(queue, rhs).device
    op = tuner.MatMul(lhs, weights, constant_rhs=True, config=DIRECT.replace(rhs_image=1))
    tuner.matmul(np.zeros((7, 1), np.float32), np.zeros((1, 5), np.float32), out=weights)
    np.testing.assert_array_equal(op(lhs), lhs @ rhs)
    plan = MATMUL.plan(op.problem, op.choice.config, device)
    assert {name for name in plan.launches[0].arguments if isinstance(name, str)} == {"out", "lhs", "image"}


SUMS = [-6, -3, -2, -1, 1, 2, 3, 5, 6]


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (0.5, [-3, -1, -1, 0, 1, 1, 2, 3, 3]),
        (0.25, [-2, -1, -1, 0, 1, 1, 1, 2, 2]),
        (0.3, [-2, -1, -1, -1, 1, 1, 1, 2, 2]),
        (1.0, SUMS),
        (2.5, [-15, -7, -5, -2, 3, 5, 8, 13, 15]),
        (1e30, [-128] * 4 + [127] * 5),
        (1e-30, [0] * 9),
    ],
)
def test_requantization_rounds_as_arm_compute_library_does(scale, expected):
    lhs, rhs = Quantized(np.ones((1, 1), np.int8), scale), Quantized(np.array([SUMS], np.int8), 1)
    assert tuner.matmul(lhs, rhs, out_quant=(1, 0)).values.tolist() == [expected]


@pytest.mark.parametrize("zero_point", [0, 255])
def test_requantization_near_ties_and_where_32_bits_end(zero_point):
    rng = np.random.default_rng(0)
    # Runs of 16 columns are alike, since a kernel takes the 64-bit path for a whole vector.
    exponents = rng.integers(-25, 1, 256).repeat(16)
    scales = np.float32(np.where(rng.integers(2, size=4096), 1, rng.uniform(1, 2, 4096)) * 2.0**exponents)
    steps = rng.integers(-5, 260, 4096) - zero_point + 0.5
    bias = np.int32(np.clip(steps / scales, -(2**31), 2**31 - 1))
    lhs, rhs = np.int8([[-128], [-2], [-1], [0], [1], [2], [127]]), np.ones((1, 4096), np.int8)
    options = {"bias": bias, "out_quant": (1, zero_point), "out_dtype": np.uint8}
    result = tuner.matmul(Quantized(lhs, 1), Quantized(rhs, scales), **options)
    expected = np.vectorize(requantized)(lhs + bias.astype(np.int64), scales) + zero_point
    np.testing.assert_array_equal(result.values, expected.clip(0, 255))


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (None, [-128, -7, 127]),
        ("relu", [-4, -4, 127]),
        ("bounded_relu", [-4, -4, 2]),
        (tuner.Activation("lu_bounded_relu", a=2.5, b=-1.5), [-6, -6, -1]),
    ],
)
def test_quantized_results_saturate_and_clamp(activation, expected):
    lhs, rhs = Quantized(np.array([[3]], np.int8), 1), Quantized(np.array([[-100, -1, 100]], np.int8), 1)
    assert tuner.matmul(lhs, rhs, out_quant=(1, -4), activation=activation).values.tolist() == [expected]


@each_family
def test_quantized_totals_past_32_bits(config):
    k = 70_000
    lhs, rhs = (
        Quantized(np.full((1, k), 255, np.uint8), 2**-13),
        Quantized(np.zeros((k, 2), np.uint8), 2**-13, 255),
    )
    bias = np.array([2**31 - 1, -(2**31)], np.int32)
    expected = np.round((-255 * 255 * k + bias.astype(np.int64)) / 2**26) + 200
    assert run(lhs, rhs, config, bias=bias, out_quant=(1, 200)).values.tolist() == [expected.tolist()]


@pytest.mark.parametrize("dtype", ["f32", "bf16", "qasymm8"])
def test_the_engines_reference_agrees_with_the_kernels(dtype):
    problem = MATMUL.problem(m=21, n=13, k=37, batch=3, adj_lhs=1, broadcast="rhs", dtype=dtype)
    for check in MATMUL.checks(problem, np.random.default_rng(0)):
        operands, options = [check.inputs["lhs"], check.inputs["rhs"]], {}
        if problem.is_quantized:
            operands = [
                Quantized(x, q.scale, q.zero_point) for x, q in zip(operands, problem.scaling, strict=False)
            ]
            options["out_quant"] = problem.scaling.out.scale, problem.scaling.out.zero_point
        result = tuner.matmul(*operands, adj_lhs=True, **options)
        found = getattr(result, "values", result).ravel()[check.expected["out"].where]
        assert check.expected["out"].mismatch(found) is None
        assert "wrong" in check.expected["out"].mismatch(np.roll(found, 1))


@pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])
def test_launches_cut_into_slices_give_the_same_result(queue, device, dtype):
    problem = MATMUL.problem(m=300, n=520, k=260, dtype=dtype)
    inputs, out = MATMUL.inputs(problem, np.random.default_rng(0)), MATMUL.tensors(problem)["out"].info
    lane, plan = lane_of(queue), MATMUL.plan(problem, MATMUL.default(problem, device), device)
    launcher, results = Launcher(lane, plan, ["lhs", "rhs", "out"]), []
    for slices in (1, 3):
        arrays = [
            cla.to_device(queue, x) for x in (inputs["lhs"], inputs["rhs"], np.zeros(out.shape, out.dtype))
        ]
        buffers, offsets = [array.data for array in arrays], [0, 0, 0]
        launcher.enqueue(lane, buffers, offsets, launcher.prepare(lane, buffers, offsets), slices=slices)
        results.append(arrays[2].get())
    assert results[0].any()
    np.testing.assert_array_equal(*results)
