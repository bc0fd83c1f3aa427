"""Checking and timing on the device, in this process."""

from dataclasses import replace

import pytest
from scaling import KINDS, Scale, Size

from tuner.operators import Config
from tuner.search import bench as bench_module
from tuner.search.bench import Bench
from tuner.search.checker import fill
from tuner.search.fixtures import Fixtures, rotation_sets
from tuner.search.timer import summarize
from tuner.store import Stage, Status

SCALE = Scale(KINDS)


@pytest.fixture(scope="module")
def shared_bench(queue):
    return Bench(queue.device)


@pytest.fixture
def bench(shared_bench, device):
    shared_bench.is_spoiled, shared_bench.device = False, device  # these faults stay within the guards
    return shared_bench


def run(bench, kind, problem, operator=SCALE, stage=Stage.SEARCH, best_us=900):
    """Against so quick a best no estimate is made, which on a busy machine could drop any candidate."""
    [result] = bench.run(operator, problem, [Config("plain", kind=kind, group=16)], stage, best_us)
    return result


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f32", "u8"])
@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        ("wrong", Status.WRONG, "are wrong"),
        ("one_missing", Status.WRONG, "left unwritten"),
        ("past_the_end", Status.OUT_OF_BOUNDS, "outside y"),
        ("before_the_start", Status.OUT_OF_BOUNDS, "outside y"),
        ("eats_input", Status.OUT_OF_BOUNDS, "its input x"),
    ],
)
def test_a_fault_is_found_between_right_candidates(bench, dtype, kind, status, words):
    problem = Size(1_000_003, dtype)  # too many to compare them all
    assert run(bench, "right", problem).status is Status.OK
    result = run(bench, kind, problem)
    assert (result.status, result.time_us) == (status, None)
    assert words in result.message
    assert bench.is_spoiled == (status is Status.OUT_OF_BOUNDS)
    bench.is_spoiled = False
    assert run(bench, "right", problem).time_us > 0


def test_earlier_damage_to_the_inputs_is_not_blamed_on_the_next_candidate(bench):
    fill(bench.queue, bench.fixtures.get(SCALE, Size(500)).checker.buffers[0], 7, 0, 64)
    assert run(bench, "right", Size(500)).status is Status.OK


@pytest.mark.kernels
def test_an_updated_tensor_is_restored_before_each_check(bench):
    operator = Scale(in_place=True)
    statuses = [run(bench, kind, Size(999), operator).status for kind in ("right", "right", "one_missing")]
    assert statuses == [Status.OK, Status.OK, Status.WRONG]


def test_a_hopeless_candidate_is_dropped_early(bench):
    assert run(bench, "slow", Size(4096), best_us=0.001).noise is None
    assert run(bench, "right", Size(4096), best_us=900).noise is not None


@pytest.mark.cpu_only
def test_a_long_launch_is_estimated_on_a_smaller_problem(bench):
    assert run(bench, "slow", Size(1 << 21), best_us=1001).status is Status.TOO_SLOW


@pytest.mark.parametrize("sliceable", [True, False])
def test_a_launch_too_long_for_a_gpu_is_sliced_or_refused(bench, monkeypatch, sliceable):
    bench.device = replace(bench.device, is_cpu=False)
    monkeypatch.setattr(bench_module, "_SLICE_US", 10)
    cuts, enqueue = [], bench_module.Launcher.enqueue

    def spy(*arguments, slices):
        cuts.append(slices)
        return enqueue(*arguments, slices=slices)

    monkeypatch.setattr(bench_module.Launcher, "enqueue", spy)
    result = run(bench, "right", Size(4096), Scale(sliceable=sliceable), best_us=100)
    assert (result.status, set(cuts)) == ((Status.OK, {10}) if sliceable else (Status.TOO_SLOW, set()))


def test_a_timer_that_reads_zero_gives_no_time(bench, monkeypatch):
    monkeypatch.setattr("tuner.search.timer.between", lambda first, last: 0.0)
    assert run(bench, "right", Size(64))[:2] == (Status.BAD_TIMER, None)


@pytest.mark.parametrize("is_cpu", [True, False])
def test_neither_a_zero_nor_one_lucky_sample_sets_the_time(is_cpu):
    assert summarize([0, 100, 101, 40, 102, 100, 103, 101], is_cpu=is_cpu).time_us in (100, 101)


def test_the_timer_takes_any_call_that_gives_an_event(bench):
    short, long = bench.timer.time([lambda: bench.timer.gate(100), lambda: bench.timer.gate(5000)], rounds=5)
    assert 0 < short.time_us < long.time_us


def test_operands_rotate_past_the_cache(device):
    gpu = replace(device, is_cpu=False, shares_host_memory=False, global_bytes=80 << 30)
    assert [rotation_sets(nbytes, gpu) for nbytes in (100, 10**7, 10**9)] == [64, 15, 1]
    assert rotation_sets(10**6, replace(gpu, shares_host_memory=True, cache_bytes=2 * 10**6)) == 4
    cpu = replace(gpu, is_cpu=True, shares_host_memory=True, cache_bytes=1 << 20)
    assert rotation_sets(8 << 20, cpu) == 8


def test_fixtures_are_kept_while_there_is_room(bench):
    fixtures = Fixtures(bench.queue)
    fixtures._device_room = 2.5 * 65 * 8000
    first, second = fixtures.get(SCALE, Size(1000)), fixtures.get(SCALE, Size(1001))
    assert fixtures.get(SCALE, Size(1000)) is first
    fixtures.get(SCALE, Size(1002))
    assert fixtures.get(SCALE, Size(1000)) is first
    assert fixtures.get(SCALE, Size(1001)) is not second
