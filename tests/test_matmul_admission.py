"""Which problems admit a matmul configuration."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from devices import DESKTOP_GPU, PHONE_GPU, WIDE_CPU

from tuner import Config
from tuner.operators.matmul import MATMUL

HOPPER = replace(DESKTOP_GPU, identity=replace(DESKTOP_GPU.identity, architecture="sm_90"))


@pytest.mark.parametrize("device", [HOPPER, PHONE_GPU, WIDE_CPU], ids=["hopper", "phone", "cpu"])
def test_a_configuration_is_admitted_just_where_it_is_valid(device):
    draws, outcomes = random.Random(0), Counter()
    for _ in range(3000):
        sizes = {name: int(2 ** draws.uniform(0, 15)) for name in "mnk"}
        flags = {name: draws.random() < 0.5 for name in ("adj_lhs", "adj_rhs", "constant_rhs")}
        dtype = draws.choice(["f32", "f16", "qasymm8"])
        problem = MATMUL.problem(**sizes, **flags, batch=draws.choice([1, 7]), dtype=dtype)
        family = draws.choice(MATMUL.families)
        config = Config(family.name, **{n: draws.choice(values) for n, values in family.parameters.items()})
        limited = replace(device, max_buffer_bytes=1 << draws.randrange(20, 32))
        valid = MATMUL.valid(problem, config, limited)
        assert MATMUL.admits(problem, config, limited) == valid, (problem, config, limited.max_buffer_bytes)
        outcomes[valid] += 1
    assert min(outcomes[True], outcomes[False]) > 100


@pytest.mark.parametrize("batch", [1, 32])
def test_a_kernel_for_a_long_k_has_ragged_problems_that_admit_it(batch):
    problem = MATMUL.problem(batch=batch, m=4096, n=4096, k=4096)
    config, ragged = MATMUL.default(problem, HOPPER), MATMUL.ragged(problem)
    assert config.products == 2 and [MATMUL.admits(each, config, HOPPER) for each in ragged] == [True, True]
