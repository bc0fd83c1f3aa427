import ml_dtypes
import numpy as np
import pyopencl.array as cla
import pytest

import tuner
from tuner import Quantized, TensorInfo
from tuner.operators import activations, dtypes, key_of
from tuner.operators.checks import random_array
from tuner.operators.registry import BUILT_IN
from tuner.operators.streaming import STREAMING

kernels = pytest.mark.kernels
FORMULAS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda x, y: (x - y) * (x - y),
}
TRANSCENDENTAL = ("soft_relu", "elu", "logistic", "tanh", "gelu", "gelu_tanh")
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1.001, 7.25, 300, -1001, 6e4, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def on_every_runtime(cases, chosen):
    """Builds take most of the time, so only the `chosen` cases are repeated."""
    return [pytest.param(case, marks=[kernels] * chosen(case), id=str(case)) for case in cases]


def pairs(dtype):
    """Every pair of awkward values, then random ones."""
    dtype, rng = dtypes.to_numpy(dtype), np.random.default_rng(0)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, -1, 2, -7, limits.min, limits.max]).astype(dtype)
    else:
        edges = np.array(SPECIAL).astype(dtype)
    return [
        np.concatenate([grid.ravel(), random_array((999,), dtype, rng)]) for grid in np.meshgrid(edges, edges)
    ]


def assert_equal(found, right):
    assert found.dtype == right.dtype
    np.testing.assert_array_equal(found.astype(np.float64), right.astype(np.float64))


EXACT = [
    *zip(FORMULAS, ["f32", "bf16", "f16", "f16", "f32", "bf16"], strict=True),
    *zip(FORMULAS, ["u8", "u32", "s32", "s16", "u32", "s16"], strict=True),
    ("maximum", "u8"),
    ("minimum", "s32"),
]


@pytest.mark.parametrize(
    "case", on_every_runtime(EXACT, lambda case: case[0] in ("maximum", "squared_difference"))
)
def test_exact_operations_match_numpy(case):
    name, dtype = case
    x, y = pairs(dtype)
    wide = np.float32 if dtype in dtypes.FLOATS else x.dtype
    assert_equal(getattr(tuner, name)(x, y), FORMULAS[name](x.astype(wide), y.astype(wide)).astype(x.dtype))


@kernels
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("divide", "f32", 2.5 * 2.0**-23),
        ("divide", "f16", 2.0**-10),
        ("power", "f32", 16 * 2.0**-23),
        pytest.param("power", "f16", 2.0**-10, marks=pytest.mark.oclgrind),
        ("power", "bf16", 2.0**-7),
    ],
)
def test_division_and_power(name, dtype, tolerance):
    x, y = pairs(dtype)
    found = getattr(tuner, name)(x, y).astype(np.float64)
    right = getattr(np, name)(x.astype(np.float64), y.astype(np.float64)).astype(x.dtype).astype(np.float64)
    np.testing.assert_allclose(found, right, rtol=tolerance, atol=2.0 ** (-24 if dtype == "f16" else -126))
    numbers = ~np.isnan(right)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(right[numbers]))


@kernels
def test_integer_division_truncates_and_never_traps():
    x, y = pairs("s32")
    y[-500:] >>= 20
    right = [
        b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    assert_equal(tuner.divide(x, y), np.array(right).astype(np.int32))


def requantized(real, scale, zero_point, dtype):
    steps = np.rint(real / np.float32(scale) + np.float32(zero_point))
    return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@kernels
@pytest.mark.parametrize(
    ("name", "dtype"), list(zip(FORMULAS, ["u1", "i2", "i1", "i2", "i1", "u1"], strict=True))
)
def test_quantized_results_are_bit_exact(name, dtype):
    rng = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    x, y = np.meshgrid(*[np.linspace(limits.min, limits.max, 256).astype(dtype)] * 2)
    # Scales in simple ratios put many results within an ulp of a tie, where a careless division shows.
    ties = [(unit, 3 * unit, 2 * unit) for unit in rng.uniform(0.001, 0.1, 6)]
    for *scales, scale in [
        *ties,
        (0.02, 0.013, 0.07),
        (1e-30, 3e-30, 2e-30),
        (1e30, 1e17, 2e30),
        (1e36, 1, 1e-9),
    ]:
        zeros = [0] * 3 if dtype == "i2" else rng.integers(limits.min, limits.max, 3).tolist()
        lhs, rhs = map(Quantized, (x, y), scales[:2], zeros[:2], strict=True)
        result = getattr(tuner, name)(lhs, rhs, out_quant=(scale, zeros[2]))
        real = FORMULAS[name](lhs.dequantize(), rhs.dequantize())
        defined = ~np.isnan(real)
        assert_equal(result.values[defined], requantized(real, scale, zeros[2], dtype)[defined])


@kernels
@pytest.mark.oclgrind
def test_a_number_is_a_real_value():
    values = Quantized(np.array([1, 3, 5, 7], np.uint8), 1.0, 0)
    assert tuner.maximum(values, 0, out_quant=(2, 1)).values.tolist() == [2, 2, 4, 4]
    assert tuner.maximum(values, np.inf, out_quant=(2, 1)).values.tolist() == [255] * 4
    assert tuner.maximum(values, 2.6, out_quant=(0.5, 0), activation="bounded_relu").values.tolist() == [
        5,
        6,
        10,
        12,
    ]
    assert tuner.multiply(1e5, np.array([0.25], np.float16)) == np.float16(25000)
    assert tuner.subtract(-3, np.array([4], np.int16)) == -7


@kernels
def test_numbers_that_compare_equal_or_unequal_to_themselves():
    one = np.ones(3, np.float32)
    assert [tuner.divide(one, zero)[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    assert all(np.isnan(tuner.divide(one, float("nan"))).all() for _ in range(2))
    halve = tuner.Divide(one, 2)
    assert halve(one, 2.0)[0] == 0.5
    with pytest.raises(ValueError, match="rhs must be 2, as the operator was configured"):
        halve(one, 3)


@pytest.mark.parametrize("name", on_every_runtime(activations.NAMES, lambda name: name in TRANSCENDENTAL))
def test_activations_at_extreme_values(name):
    sizes = np.array([0, 1e-6, 0.3, 1, 2.9, 5, 13.24, 87, 100, 1e4, 1e18, 3e38], np.float32)
    x = np.concatenate([sizes, -sizes, [np.nan]], dtype=np.float32)
    activation = (
        tuner.Activation(name, 2.0, -0.5) if name in ("linear", "lu_bounded_relu") else tuner.Activation(name)
    )
    found = tuner.multiply(x, 1, activation=activation)
    np.testing.assert_allclose(found, activation.apply(x).astype(np.float32), rtol=1e-5, atol=1e-30)
    assert np.isnan(found[-1])


def test_host_arrays_of_any_strides_and_sizes():
    a = np.arange(48, dtype=np.float32).reshape(6, 8)
    for x, y in [
        (a[:, ::2], a[::-1, :4]),
        (a.T, np.asfortranarray(a.T)),
        (a[:0], a[0]),
        (a[1, 1, ...], a[2, 2, ...]),
    ]:
        result = tuner.add(x, y)
        assert result.shape == np.shape(x + y)
        assert_equal(result, x + y)
    out = np.zeros((8, 6), np.float32).T
    assert tuner.add(a, a, out=out) is out
    assert_equal(out, 2 * a)


def test_an_output_that_partly_overlaps_an_input_is_refused(queue):
    a = cla.to_device(queue, np.ones((4, 4), np.float32))
    with pytest.raises(ValueError, match="out overlaps rhs"):
        tuner.add(a, a[0], out=a)
    assert (a.get() == 1).all()


def test_many_sizes_share_a_few_builds(device):
    add = BUILT_IN["add"]
    problems = [add.problem(rows=12, columns=n, dtype="f16", broadcast="row") for n in range(100, 1100)]
    assert (
        len({program for p in problems for program in add.plan(p, add.default(p, device), device).programs})
        <= 8
    )


@pytest.mark.parametrize(
    ("lhs", "rhs", "typed"),
    [
        ((4, 8, 16), (4, 8, 16), {"rows": 32, "columns": 16}),
        ((16,), (4, 8, 16), {"rows": 32, "columns": 16, "broadcast": "row"}),
        ((32, 16), (32, 1), {"rows": 32, "columns": 16, "broadcast": "column"}),
        ((32, 16), (), {"rows": 32, "columns": 16, "broadcast": "scalar"}),
        ((1, 16), (16,), {"rows": 1, "columns": 16, "broadcast": "row"}),
    ],
)
def test_a_call_has_the_key_that_a_workload_types(lhs, rhs, typed):
    configured = tuner.Add(TensorInfo(lhs, "f32"), TensorInfo(rhs, "f32"))
    assert key_of(configured.problem) == key_of(BUILT_IN["add"].problem(**typed))


@pytest.mark.parametrize("operator", STREAMING, ids=lambda operator: operator.name)
def test_the_tuning_checks_pass_a_right_kernel_and_fail_a_wrong_result(operator):
    extra = {"embedding_lookup": {"lookups": 300}, "matrix_add": {}}.get(operator.name, {"broadcast": "row"})
    dtype = "qasymm8" if operator.name in ("add", "multiply") else "f16"
    configured = tuner.configure(operator, rows=300, columns=257, dtype=dtype, **extra)
    [check] = operator.checks(configured.problem, np.random.default_rng(0))
    [expected] = check.expected.values()
    found = configured(**check.inputs).ravel()[expected.where]
    assert expected.mismatch(found) is None
    assert expected.mismatch(np.roll(found, 1))


def test_matrix_addition():
    dst, src = np.ones((3, 5), ml_dtypes.bfloat16), np.full((3, 5), np.nan, ml_dtypes.bfloat16)
    assert tuner.matrix_add(dst, src, 0) is dst
    assert (dst == 1).all()
    tuner.matrix_add(dst[:, ::2], dst[:, ::2], 2)
    assert dst.tolist() == [[3, 1, 3, 1, 3]] * 3


F32, U8, S16 = (TensorInfo((2, 3), dtype) for dtype in ("f32", "u8", "s16"))
Q8 = Quantized(U8, 0.5, 3)


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "error", "message"),
    [
        (tuner.Add, (np.ones(3), F32), {}, TypeError, r"lhs is float64.*astype\(np.float32\)"),
        (tuner.Add, (F32, U8), {}, TypeError, r"rhs is u8, but must be f32 as lhs is: use rhs.astype"),
        (tuner.Add, (Q8, U8), {}, TypeError, "rhs is u8, but must be qasymm8"),
        (tuner.Add, (F32, TensorInfo((2,), "f32")), {}, ValueError, r"rhs has shape \(2,\), which does not"),
        (tuner.Add, (F32, [1, 2, 3]), {}, TypeError, "rhs is a list"),
        (tuner.Add, (1, 2), {}, TypeError, "one must be an array"),
        (tuner.Add, (U8, 256), {}, ValueError, "rhs is 256.*from 0 to 255"),
        (tuner.Add, (0.5, U8), {}, ValueError, "lhs is 0.5.*whole number"),
        (tuner.Add, (F32, 10**400), {}, ValueError, "rhs is an integer too large"),
        (tuner.Add, (Q8, np.nan), {"out_quant": (1, 0)}, ValueError, "rhs is NaN"),
        (tuner.Add, (Q8, Q8), {}, ValueError, "out_quant is missing"),
        (tuner.Add, (Q8, Q8), {"out_quant": (1, 256)}, ValueError, "out's zero point is 256"),
        (tuner.Add, (Q8, Q8), {"out_quant": (1, 0), "out": Q8}, ValueError, "but out_quant is"),
        (tuner.Add, (Quantized(S16, 1, 1), 1), {"out_quant": (1, 0)}, ValueError, "lhs's zero point is 1"),
        (tuner.Add, (F32, F32), {"out_quant": (1, 0)}, TypeError, "out_quant asks for a quantized result"),
        (
            tuner.Add,
            (Q8, Q8),
            {"out_quant": (1, 0), "activation": "gelu"},
            ValueError,
            "activation is 'gelu'",
        ),
        (tuner.Add, (U8, U8), {"activation": "relu"}, ValueError, "uint8 takes none"),
        (tuner.Add, (F32, F32), {"out": TensorInfo((3,), "f32")}, ValueError, r"out has shape \(3,\)"),
        (tuner.Add, (F32, F32), {"out": TensorInfo((2, 3), "f32", (0, 1))}, ValueError, "overlaps itself"),
        (tuner.Add, (TensorInfo((1,) * 7, "f32"), 1), {}, ValueError, "lhs has 7 axes"),
        (tuner.Divide, (U8, U8), {}, TypeError, "lhs is uint8, but must be one of f32, f16, bf16, s32"),
        (tuner.Power, (S16, 2), {}, TypeError, "lhs is int16"),
        (tuner.MatrixAdd, (U8, U8), {}, TypeError, "dst is uint8"),
        (tuner.MatrixAdd, (F32, TensorInfo((3,), "f32")), {}, ValueError, r"src has shape \(3,\)"),
        (tuner.MatrixAdd, (F32, F32, "2"), {}, TypeError, "beta is '2'"),
        (tuner.EmbeddingLookup, (F32, F32), {}, TypeError, "indices is float32"),
        (tuner.EmbeddingLookup, (np.ones(3, "f"), np.ones(3, "i")), {}, ValueError, "two to four axes"),
        (tuner.EmbeddingLookup, (F32, np.ones((1,) * 6, "i")), {}, ValueError, "the result has 7 axes"),
    ],
)
def test_validate_raises_what_configuring_does(kind, arguments, options, error, message):
    for attempt in (kind.validate, kind):
        with pytest.raises(error, match=message):
            attempt(*arguments, **options)


def test_validate_describes_the_result():
    assert tuner.Power.validate(TensorInfo((4, 1, 1), "f32"), F32) == TensorInfo((4, 2, 3), "f32")


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("power", {"dtype": "u8"}, "dtype is 'u8'"),
        ("add", {"rows": -1}, "rows is -1"),
        ("add", {"broadcast": "x"}, "row"),
    ],
)
def test_typed_problems_are_checked(name, fields, message):
    with pytest.raises(ValueError, match=message):
        BUILT_IN[name].problem(columns=8, **fields)
