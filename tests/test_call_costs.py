"""What keeps calls cheap, as properties and not timings, and what must stay right for all that."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from test_matmul import DIRECT, SKINNY, TILED, whole

import tuner
from tuner.device import build
from tuner.runtime import configured
from tuner.runtime.pool import Pool
from tuner.runtime.workspace import lane_of

LHS, RHS = whole(8, 200), whole(200, 8)


@pytest.fixture
def made(monkeypatch):
    """Gives a list that gets the arguments of each later use of a pyopencl constructor or function."""

    def watch(name):
        real, uses = getattr(cl, name), []
        monkeypatch.setattr(cl, name, lambda *args, **named: uses.append(args) or real(*args, **named))
        return uses

    return watch


@pytest.fixture(params=["as the device is", "as on a GPU"])
def either_memory(request, device, monkeypatch):
    if request.param == "as on a GPU":
        monkeypatch.setattr(configured, "describe", lambda _: replace(device, is_cpu=False))
    tuner.reload_tables()
    yield
    tuner.reload_tables()


def view(base, *shape):
    return cla.Array(base.queue, shape, base.dtype, data=base.data)


def misplaced(array, by):
    """A copy that starts `by` bytes past an aligned address."""
    memory = np.zeros(array.nbytes + 256, np.uint8)
    start = -memory.ctypes.data % 128 + by
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_a_call_with_out_allocates_nothing_on_the_device(queue, made):
    lhs, rhs, out, indices = (
        cla.to_device(queue, x) for x in (LHS, RHS, LHS @ RHS, np.arange(8, dtype="i4"))
    )
    with_workspace = tuner.MatMul(lhs, rhs, config=DIRECT.replace(split_k=4, rhs_packed=1))

    def calls():
        with_workspace(lhs, rhs, out=out)
        tuner.matmul(lhs, rhs, out=out)
        tuner.add(out, out, out=out)
        tuner.matrix_add(out, out)
        tuner.embedding_lookup(rhs, indices, out=out)

    calls()
    buffers, images, kernels = made("Buffer"), made("create_image"), made("Kernel")
    calls()
    assert buffers == images == kernels == []
    tuner.matmul(lhs, rhs, queue=cl.CommandQueue(queue.context))
    assert buffers


def test_a_thousand_lengths_take_a_few_builds_and_then_nothing_grows(queue):
    x, weights, out = (cla.to_device(queue, whole(*shape)) for shape in ((2000, 16), (16, 16), (2000, 16)))

    def live_launchers_after(lengths):
        for length in lengths:
            tuner.matmul(view(x, length, 16), weights, out=view(out, length, 16))
        queue.finish()
        return sum(type(each) is configured.Launcher for each in gc.get_objects())

    builds = build.cache_info().misses
    launchers = live_launchers_after(range(1, 1001))
    assert build.cache_info().misses - builds <= 12
    assert live_launchers_after(range(1001, 1301)) <= launchers
    np.testing.assert_array_equal(out.get()[:1300], x.get()[:1300] @ weights.get())


def test_dropped_operators_hand_their_kernel_objects_on_but_are_not_hoarded(made):
    def configure(length):
        return tuner.MatMul(whole(length, 16), whole(16, 16), config=DIRECT)

    kernels = made("Kernel")
    for length in range(100, 300):
        configure(length)
    assert len(kernels) < 10
    for _ in range(2):
        kernels.clear()
        held = [configure(length) for length in range(100, 300)]
        assert len(kernels) > len(held) / 2
        del held


def test_changing_scales_keep_a_bounded_number_of_bindings():
    values = np.full(8, 6, np.int8)
    op = tuner.Add(tuner.Quantized(values, 1.0), 0, out_quant=(1.0, 0))
    for step in range(200):
        scale = 1 + step / 64
        assert op(tuner.Quantized(values, scale), 0).values[0] == np.rint(6 * scale)
    assert max(len(op._bindings), len(op._bindings_by_problem)) < 100


def test_finished_events_are_not_waited_for_again(queue):
    x = cla.to_device(queue, LHS)
    x.add_event(cl.enqueue_marker(queue))
    queue.finish()
    tuner.add(x, x)
    assert x.events == []


def test_a_cpu_works_on_host_arrays_where_they_lie(device, made):
    if not device.is_cpu:
        pytest.skip("the device has memory of its own")
    lhs, out = LHS.copy(), np.empty_like(LHS)
    lhs.flags.writeable = False
    buffers, copies = made("Buffer"), made("enqueue_copy")
    tuner.add(lhs, RHS.T.copy(), out=out)
    assert [bool(flags & cl.mem_flags.USE_HOST_PTR) for _, flags in buffers] == [True] * 3
    assert copies == []
    np.testing.assert_array_equal(out, LHS + RHS.T)


def test_results_and_transfers_reuse_their_buffers(queue, either_memory, made):
    lhs, rhs = cla.to_device(queue, LHS), cla.to_device(queue, RHS)

    def layer():
        product = tuner.matmul(lhs, rhs)
        halves = product.reshape(2, 4, 8)
        np.testing.assert_array_equal(
            tuner.add(halves[0].T, halves[1].T).get(), (LHS @ RHS).reshape(2, 4, 8).sum(0).T
        )
        np.testing.assert_array_equal(
            tuner.add(product, product, out=product).get(), 2 * tuner.matmul(LHS, RHS)
        )

    layer()
    buffers = made("Buffer")
    layer()
    assert [flags for _, flags, *_ in buffers if not flags & cl.mem_flags.USE_HOST_PTR] == []


def test_a_view_keeps_its_result_from_the_pool(queue):
    x = cla.to_device(queue, LHS)
    row = tuner.add(x, x)[3]
    for _ in range(3):
        tuner.multiply(x, 0)
    np.testing.assert_array_equal(row.get(), 2 * LHS[3])


def test_a_result_is_a_pyopencl_array_like_any_other(queue):
    x = cla.to_device(queue, LHS)
    result, twice = tuner.add(x, x), 2 * LHS
    result[0] = x[0]
    twice[0] = LHS[0]
    np.testing.assert_array_equal((result * x).get(), twice * LHS)
    np.testing.assert_array_equal(
        result.ravel()[cla.to_device(queue, np.int32([5, 900]))].get(), twice.flat[[5, 900]]
    )


def raw_copy(array, queue):
    copied = cla.empty(queue, array.shape, array.dtype)
    copied.add_event(cl.enqueue_copy(queue, copied.data, array.data, byte_count=array.nbytes))
    return copied


READERS = {
    "operator": lambda array, queue: tuner.multiply(array, 1, queue=queue),
    "operator on a view": lambda array, queue: tuner.multiply(array[:], 1, queue=queue),
    "pyopencl": lambda array, queue: array.copy(queue=queue),
    "pyopencl on a view": lambda array, queue: array.reshape(-1).with_queue(queue).copy().reshape(8, -1),
    "the buffer itself": raw_copy,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_dropped_result_is_not_reused_while_another_queue_may_read_it(queue, reader):
    x, other, gate = cla.to_device(queue, LHS), cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    for warming in (tuner.multiply(x, 0), READERS[reader](tuner.add(x, x), other)):
        warming.finish()
    doubled = tuner.add(x, x)
    queue.finish()
    cl.enqueue_barrier(other, [gate])
    try:
        seen = READERS[reader](doubled, other)
        del doubled
        tuner.multiply(x, 0).finish()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(seen.get(), 2 * LHS)


def test_a_pool_holds_a_bounded_amount(queue):
    pool = Pool(queue, is_in_order=True)
    pool.limit = 1 << 16
    for nbytes in range(1, 1 << 17, 997):
        assert nbytes <= pool.lease(nbytes).buffer.size <= 1.125 * nbytes
        assert 0 < pool.idle_bytes <= pool.limit
    assert pool.idle_bytes == sum(buffer.size for idle in pool._idle.values() for buffer in idle)


def test_many_pools_hold_a_bounded_amount_together(queue):
    pools = [Pool(queue, is_in_order=True) for _ in range(20)]
    for pool in pools:
        pool.limit = 1 << 16
        pool.lease(1 << 14)
    assert 0 < sum(pool.idle_bytes for pool in pools) <= 2 << 16


def test_the_functions_do_not_keep_the_memory_of_dropped_queues(queue):
    x, pools = cla.to_device(queue, whole(8, 8)), []
    for _ in range(40):
        tuner.add(x, x, queue=(own := cl.CommandQueue(queue.context))).get()
        pools.append(weakref.ref(lane_of(own).pool))
    assert sum(pool() is not None for pool in pools) == lane_of.cache_info().maxsize


@pytest.mark.kernels
@pytest.mark.parametrize("by", [1, 4, 20])
def test_host_arrays_at_any_address(by):
    lhs, rhs = whole(16, 64), whole(64, 32)
    for config in (None, DIRECT, TILED, SKINNY):
        out = misplaced(0 * lhs @ rhs, by)
        tuner.MatMul(lhs, rhs, config=config)(misplaced(lhs, by), misplaced(rhs, by), out=out)
        np.testing.assert_array_equal(out, lhs @ rhs)
    octets = lhs.astype(np.uint8)
    np.testing.assert_array_equal(tuner.add(misplaced(octets, by), octets), octets + octets)
    np.testing.assert_array_equal(tuner.embedding_lookup(misplaced(lhs, by), np.int32([3, 1])), lhs[[3, 1]])


@pytest.mark.kernels
def test_a_host_result_may_overlap_its_operands_as_in_numpy(either_memory):
    square, line = whole(64, 64), whole(5000)
    x, y, z = square.copy(), line.copy(), line.copy()
    assert tuner.matmul(x, x, out=x) is x
    np.testing.assert_array_equal(x, square @ square)
    tuner.add(y[:-1], y[:-1], out=y[1:])
    np.testing.assert_array_equal(y[1:], 2 * line[:-1])
    tuner.matrix_add(z[1:], z[:-1])
    np.testing.assert_array_equal(z[1:], line[1:] + line[:-1])


def test_a_host_operand_may_change_once_a_call_has_returned(queue):
    lhs, rhs = cla.to_device(queue, LHS), RHS.copy()
    tuner.matmul(lhs, rhs).finish()
    gate = cl.UserEvent(queue.context)
    lhs.add_event(gate)
    try:
        result = tuner.matmul(lhs, rhs)
        rhs[...] = 0
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(result.get(), LHS @ RHS)


def test_eight_threads_call_every_function_on_three_queues(queue, either_memory):
    queues = [queue, *(cl.CommandQueue(queue.context) for _ in range(2))]
    with_workspace = tuner.MatMul(LHS, RHS, config=DIRECT.replace(split_k=4, rhs_packed=1))
    stack = whole(4, 8, 200)
    resident = cla.to_device(queue, stack)

    def call(turn):
        own, other, lhs = queues[turn % 3], queues[turn % 2], stack[turn % 4]
        product = with_workspace(resident[turn % 4], turn * RHS, queue=own)
        doubled = tuner.matrix_add(tuner.multiply(product, 1, queue=other), product, queue=own)
        rows = tuner.embedding_lookup(doubled, np.int32([turn % 8]), out=np.empty((1, 8), "f4"), queue=other)
        total = tuner.add(rows, with_workspace(lhs, RHS, queue=own), queue=own)
        np.testing.assert_array_equal(total, (2 * turn * lhs @ RHS)[turn % 8] + lhs @ RHS)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(240)))
