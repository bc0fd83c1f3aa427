"""Validation, keys and search spaces, none of which needs a device."""

from dataclasses import replace

import numpy as np
import pytest
from devices import DESKTOP_GPU, PHONE_GPU, WIDE_CPU

import tuner
from tuner import Quantized, TensorInfo
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL

F32, I8 = np.float32, np.int8


def info(*shape, dtype=F32):
    return TensorInfo(shape, dtype)


def byte(*shape, scale=1.0, zero_point=0):
    return Quantized(info(*shape, dtype=I8), scale, zero_point)


@pytest.mark.parametrize(
    ("lhs", "rhs", "options", "error", "message"),
    [
        (info(2, 3), info(4, 5), {}, ValueError, r"lhs \(2, 3\) has K = 3, but rhs \(4, 5\) has K = 4"),
        (info(2, 2, 3), info(3, 3, 5), {}, ValueError, "batch axes"),
        (info(), info(3), {}, ValueError, "lhs is a scalar"),
        (info(*[1] * 7), info(1), {}, ValueError, "at most 6"),
        (info(2, 3, dtype=float), info(3, 5), {}, TypeError, r"lhs is float64.*astype\(np.float32\)"),
        (info(2, 3), info(3, 5, dtype=np.float16), {}, TypeError, "rhs is float16, but must be float32"),
        (info(2, 3, dtype=">f4"), info(3, 5), {}, TypeError, "lhs is >f4"),
        (info(2, 3, dtype=I8), info(3, 5, dtype=I8), {}, TypeError, "tuner.Quantized"),
        ([[1.0]], info(1, 1), {}, TypeError, "lhs is a list"),
        (info(2, 3), info(3, 5), {"bias": info(2)}, ValueError, r"bias has shape \(2,\).*\(5,\)"),
        (info(2, 3), info(3, 5), {"out": info(5, 2)}, ValueError, "out has shape"),
        (info(2, 3), info(3, 5), {"c": info(3, 5)}, ValueError, "c has shape"),
        (info(2, 3), info(3, 5), {"beta": 1}, ValueError, "no c"),
        (info(2, 3), info(3, 5), {"alpha": "2"}, TypeError, "alpha"),
        (info(2, 3), info(3, 5), {"adj_rhs": "no"}, TypeError, "adj_rhs"),
        (info(2, 3), info(3, 5), {"activation": "gleu"}, ValueError, "one of identity"),
        (info(2, 3), info(3, 5), {"out_quant": (1, 0)}, TypeError, "quantized operands"),
        (byte(2, 3), info(3, 5), {}, TypeError, "both or neither"),
        (byte(2, 3), byte(3, 5), {}, ValueError, "out_quant="),
        (byte(2, 3), byte(3, 5), {"out_quant": (0, 0)}, ValueError, "out_quant's scale"),
        (byte(2, 3), byte(3, 5), {"out_quant": (1, 200)}, ValueError, "zero point is 200"),
        (byte(2, 3), byte(3, 5), {"out_quant": (1, 0), "activation": "gelu"}, ValueError, "quantized result"),
        (byte(2, 3), byte(3, 5), {"out_quant": (1, 0), "bias": info(5)}, TypeError, "must be int32"),
        (byte(2, 3), byte(3, 5), {"out_quant": (1, 0), "alpha": 2}, ValueError, "float operands"),
        (byte(2, 3), byte(3, 5, scale=[1, 2]), {"out_dtype": F32}, ValueError, "each of 5 columns"),
        (byte(2, 3, scale=[1, 2]), byte(3, 5), {"out_dtype": F32}, ValueError, "lhs has 2 scales"),
    ],
)
def test_validate_names_the_fault(lhs, rhs, options, error, message):
    with pytest.raises(error, match=message):
        tuner.MatMul.validate(lhs, rhs, **options)


def test_validate_gives_the_result():
    assert tuner.MatMul.validate(info(4, 1, 3, 2), info(6, 3, 5), adj_lhs=True, queue=None) == info(
        4, 6, 2, 5
    )


def test_a_call_has_the_key_that_a_workload_gives():
    def key(*operands, **options):
        return key_of(tuner.MatMul(*operands, **options).problem)

    linear = key_of(MATMUL.problem(m=6, n=5, k=7, adj_rhs=1))
    assert key(info(2, 3, 7), info(5, 7), adj_rhs=True) == linear
    assert key(info(6, 7), np.zeros((5, 7), F32).T) == linear
    assert key_of(MATMUL.problem(batch=2, m=3, n=5, k=7, adj_rhs=1, broadcast="rhs")) == linear
    assert key(info(2, 4, 3, 7), info(2, 4, 7, 5)) == key_of(MATMUL.problem(batch=8, m=3, n=5, k=7))
    assert key(info(3, 7), info(2, 7, 5)) == key_of(MATMUL.problem(batch=2, m=3, n=5, k=7, broadcast="lhs"))


@pytest.mark.parametrize("device", [DESKTOP_GPU, PHONE_GPU, WIDE_CPU], ids=["desktop", "phone", "cpu"])
@pytest.mark.parametrize("m", [1, 3, 16, 32])
def test_every_candidate_fits_the_device(device, m):
    problem = MATMUL.problem(m=m, n=1000, k=300, adj_rhs=m % 2, dtype=["f32", "qasymm8"][m == 3])
    candidates = MATMUL.candidates(problem, device)
    assert len(set(candidates)) == len(candidates) > 20
    assert MATMUL.default(problem, device) in candidates
    assert {config.rhs_image for config in candidates if "rhs_image" in config.parameters} == {0, 1}
    for config in candidates[:: len(candidates) // 200 + 1]:
        assert MATMUL.admits(problem, config, device)
        assert MATMUL.plan(problem, config, device).fits(device)


def test_an_image_past_the_devices_limit_is_not_valid():
    problem = MATMUL.problem(m=64, n=50257, k=64, adj_rhs=1)
    image = MATMUL.default(problem, PHONE_GPU).replace(rhs_image=1)
    assert not MATMUL.admits(problem, image, PHONE_GPU)
    assert MATMUL.admits(replace(problem, n=1000), image, PHONE_GPU)
    assert not MATMUL.admits(replace(problem, n=1000), image, replace(PHONE_GPU, max_image_shape=(0, 0)))


def test_mali_defaults_to_the_direct_family():
    assert MATMUL.default(MATMUL.problem(m=512, n=512, k=512), PHONE_GPU).family == "direct"


def test_sequence_lengths_share_their_builds():
    problems = [MATMUL.problem(m=m, n=3072, k=768, adj_rhs=1) for m in range(1, 1001)]
    plans = [MATMUL.plan(problem, MATMUL.default(problem, DESKTOP_GPU), DESKTOP_GPU) for problem in problems]
    assert len(set().union(*(plan.programs for plan in plans))) <= 12
