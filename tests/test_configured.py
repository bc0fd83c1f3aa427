"""What every configured operator does with arrays, queues and threads, shown on matmul."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from test_matmul import DIRECT, whole

import tuner
from tuner.runtime import configured
from tuner.runtime.launcher import LimitError

LHS, RHS = whole(8, 200), whole(200, 8)
SPLIT = DIRECT.replace(split_k=4)


@pytest.fixture
def op():
    return tuner.MatMul(LHS, RHS, config=SPLIT)


def test_the_callers_own_context_and_allocator(queue, op):
    context = cl.Context([queue.device])
    own = cl.CommandQueue(context)
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(own))
    lhs = cla.to_device(own, LHS, allocator=pool)
    result = op(lhs, RHS)
    assert (result.queue, result.allocator) == (own, pool)
    np.testing.assert_array_equal(result.get(), LHS @ RHS)
    with pytest.raises(ValueError, match="rhs belongs to another OpenCL context"):
        op(lhs, cla.to_device(queue, RHS))


def test_a_call_waits_for_its_inputs_events_and_the_host_does_not(queue, op):
    other = cl.CommandQueue(queue.context)
    lhs, rhs, out = (cla.to_device(queue, array) for array in (0 * LHS, RHS, 0 * LHS @ RHS))
    source = cla.to_device(queue, LHS)
    gate = cl.UserEvent(queue.context)
    lhs.add_event(cl.enqueue_copy(other, lhs.data, source.data, wait_for=[gate]))
    try:
        for _ in range(20):
            op(lhs, rhs, out=out)
        assert [event.command_execution_status > 0 for event in out.events] == [True]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
        other.flush()
    np.testing.assert_array_equal(out.get(), LHS @ RHS)


def test_eight_threads_share_one_operator_and_two_queues(queue, op):
    queues = [queue, cl.CommandQueue(queue.context)]

    def call(factor):
        lhs = cla.to_device(queues[factor % 2], factor * LHS)
        return op(lhs, RHS).get(), tuner.matmul(factor * LHS[:, :199], RHS[:199])

    with ThreadPoolExecutor(8) as threads:
        for factor, (configured_result, one_call) in enumerate(threads.map(call, range(200))):
            np.testing.assert_array_equal(configured_result, factor * LHS @ RHS)
            np.testing.assert_array_equal(one_call, factor * LHS[:, :199] @ RHS[:199])


def test_offsets_may_change_between_calls(queue, op):
    stack = whole(5, 8, 200)
    device = cla.to_device(queue, stack)
    for index in (3, 0, 4, 3):
        np.testing.assert_array_equal(op(device[index], RHS).get(), stack[index] @ RHS)


def test_scales_may_change_between_calls():
    lhs, rhs = whole(4, 8, dtype=np.int8), whole(8, 4, dtype=np.int8)
    op = tuner.MatMul(
        tuner.Quantized(lhs, 1), tuner.Quantized(rhs, 1), out_dtype=np.float32, constant_rhs=True
    )
    np.testing.assert_array_equal(op(tuner.Quantized(lhs, 0.5)), 0.5 * lhs @ rhs)
    np.testing.assert_array_equal(op(lhs), 1.0 * lhs @ rhs)


def test_any_device_view_can_be_dequantized(queue):
    values = np.arange(24, dtype=np.int8).reshape(4, 6)
    view = cla.to_device(queue, values)[:0:-1, 1::2]
    assert tuner.Quantized(view, 0.5, 1).dequantize().tolist() == ((values[:0:-1, 1::2] - 1) / 2).tolist()
    with pytest.raises(TypeError, match="values are a list"):
        tuner.Quantized([1, 2], 0.5)


def test_what_is_too_large_is_named():
    column = np.ones((1 << 20, 1), np.float32)
    with pytest.raises(ValueError, match="alpha is an integer too large"):
        tuner.matmul(LHS, RHS, alpha=10**400)
    if tuner.queue().device.type == cl.device_type.CPU:  # a GPU's driver may refuse only at the launch
        with pytest.raises(ValueError, match=r"out has shape .* 4,398,046,511,104 bytes"):
            tuner.add(column, column.T)


def test_out_must_not_overlap_an_operand(queue):
    both = cla.to_device(queue, whole(8, 16))
    left, right, rhs = both[:, :8], both[:, 8:], whole(8, 8)
    with pytest.raises(ValueError, match="out overlaps lhs"):
        tuner.matmul(left, rhs, out=both[:, 7:15])
    with pytest.raises(ValueError, match="out overlaps c"):
        tuner.matmul(rhs, rhs, c=left.T, out=left)
    tuner.matmul(left, rhs, out=right)  # interleaved, but apart
    np.testing.assert_array_equal(both.get()[:, 8:], whole(8, 16)[:, :8] @ rhs)


def test_out_must_not_overlap_itself(queue):
    out = cla.Array(queue, (8, 8), np.float32, strides=(0, 4), data=cla.empty(queue, 8, np.float32).data)
    with pytest.raises(ValueError, match="overlaps itself"):
        tuner.matmul(LHS, RHS, out=out)


def test_a_call_must_match_the_configuration(queue, op):
    with pytest.raises(ValueError, match=r"lhs has shape \(4, 200\)"):
        op(cla.to_device(queue, LHS[:4]), RHS)
    with pytest.raises(TypeError, match="rhs is float64"):
        op(LHS, RHS.astype(float))
    with pytest.raises(TypeError, match="rhs is missing"):
        op(LHS)
    with pytest.raises(TypeError, match="configured without"):
        op(LHS, RHS, bias=RHS[0])
    with pytest.raises(ValueError, match="read-only"):
        op(LHS, RHS, out=np.broadcast_to(np.float32(0), (8, 8)))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DIRECT.replace(m0="1 -DX"), "m0 is '1 -DX'"),
        (DIRECT.replace(m0=2.0), "m0 is 2.0"),
        (tuner.Config("direct", m0=1), "has the parameters"),
        (tuner.Config("other"), "no family 'other'"),
        (DIRECT.replace(rhs_packed=1, rhs_image=1), "not valid"),
    ],
)
def test_a_given_config_is_checked(config, message):
    with pytest.raises(ValueError, match=message):
        tuner.MatMul(LHS, RHS, config=config)


def test_a_refused_kernel_gives_way_to_the_next_choice(monkeypatch):
    first = tuner.MatMul(LHS, RHS).choice.config
    real, refusals = configured.Launcher, [LimitError("too many registers")]

    def refuse_once(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(configured, "Launcher", refuse_once)
    op = tuner.MatMul(LHS, RHS)
    assert op.choice.config != first
    np.testing.assert_array_equal(op(LHS, RHS), LHS @ RHS)


def test_no_array_is_kept_after_a_call():
    lhs = LHS.copy()
    tuner.matmul(lhs, RHS)
    alive = weakref.ref(lhs)
    del lhs
    gc.collect()
    assert alive() is None


def test_calls_on_one_queue_make_no_event_until_one_is_read(queue, op, monkeypatch):
    lhs, rhs = cla.to_device(queue, LHS), cla.to_device(queue, RHS)
    with monkeypatch.context() as patched:
        patched.delattr(cl, "enqueue_marker")
        patched.delattr(cl, "enqueue_nd_range_kernel")
        first = op(lhs, rhs)
        second = tuner.matmul(first, first)
    assert [type(event) for event in second.events] == [cl.Event]
    assert len(second.events) == 1
    square = (LHS @ RHS) @ (LHS @ RHS)
    np.testing.assert_array_equal(second.get(cl.CommandQueue(queue.context)), square)
    assert cla.sum(op(lhs, rhs) + second).get() == (LHS @ RHS + square).sum()


READERS = {
    "operator": lambda array, queue: tuner.matmul(array, np.eye(8, dtype=np.float32), queue=queue),
    "arithmetic": lambda array, queue: array.with_queue(queue) * 1,
    "copy": lambda array, queue: array.copy(queue=queue),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("through", ["itself", "an earlier view", "a later view"])
def test_another_queue_waits_for_a_result(queue, op, reader, through):
    writer, other = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    lhs, source, rhs, product = (cla.to_device(queue, x) for x in (0 * LHS, LHS, RHS, 0 * LHS @ RHS))
    READERS[reader](product, other).finish()  # so that nothing is built while the gate is shut
    seen = product[:] if through == "an earlier view" else product
    gate = cl.UserEvent(queue.context)
    lhs.add_event(cl.enqueue_copy(writer, lhs.data, source.data, wait_for=[gate]))
    try:
        op(lhs, rhs, out=product)
        result = READERS[reader](product[:] if through == "a later view" else seen, other)
        ready = result.events[-1]
        other.flush()
        time.sleep(0.02)
        assert ready.command_execution_status > 0
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
        writer.flush()
        queue.flush()
    np.testing.assert_array_equal(result.get(), LHS @ RHS)


def test_a_profiling_queue_gives_the_launch_its_own_event(queue, op):
    own = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    result = op(cla.to_device(own, LHS), RHS)
    assert result.events[-1].command_type == cl.command_type.NDRANGE_KERNEL


def test_a_queue_that_is_out_of_order(queue, op):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not queue.device.queue_properties & unordered:
        pytest.skip("the device has no such queues")
    own = cl.CommandQueue(queue.context, properties=unordered)
    inputs, rhs = [cla.to_device(own, factor * LHS) for factor in range(20)], cla.to_device(own, RHS)
    results = [op(lhs, rhs) for lhs in inputs]
    for factor, result in enumerate(results):
        np.testing.assert_array_equal(result.get(), factor * LHS @ RHS)
