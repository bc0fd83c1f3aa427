import numpy as np
import pyopencl.array as cla
import pyopencl.tools
import pytest

import tuner
from tuner.operators.checks import random_array

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["u8", "s8", "u16", "s16", "u32", "s32", "f16", "bf16", "f32"])
def test_lookup_is_numpy_take(dtype):
    table = random_array((9, 2, 32), dtype, np.random.default_rng(0))
    indices = np.array([[0, -1, 8], [-9, 3, 3]])
    result = tuner.embedding_lookup(table, indices)
    assert (result.shape, result.dtype) == ((2, 3, 2, 32), table.dtype)
    assert result.tobytes() == table[indices].tobytes()


@pytest.mark.parametrize("indices", [np.int64(-1), np.zeros((0, 2), np.int32), np.array([2, 1, 0, 1])[::-2]])
def test_indices_of_any_shape(indices):
    np.testing.assert_array_equal(tuner.embedding_lookup(TABLE, indices), TABLE[indices], strict=True)


@pytest.mark.parametrize("bad", [999, 3, -4, 2**32 + 1])
@pytest.mark.parametrize("on_device", [False, True])
def test_an_index_out_of_range(queue, bad, on_device):
    indices = np.array([1, bad], np.int64)
    indices = cla.to_device(queue, indices) if on_device else indices
    out = np.full((2, 4), 7, np.float32)
    with pytest.raises(IndexError, match=rf"indices\[1\] is {bad}, but table has 3 rows"):
        tuner.embedding_lookup(TABLE, indices, out=out)
    assert (out == 7).all()
    tuner.embedding_lookup(TABLE, indices, out=out, check=False)
    assert out.tolist() == [[4, 5, 6, 7], [0] * 4]


def test_only_a_view_s_own_indices_are_checked(queue):
    indices = cla.to_device(queue, np.array([99, 0, 99, 2, 99, 1], np.int32))
    np.testing.assert_array_equal(tuner.embedding_lookup(TABLE, indices[::-2]).get(), TABLE[[1, 2, 0]])
    with pytest.raises(IndexError, match="is 99"):
        tuner.embedding_lookup(TABLE, indices[2::2])


def test_indices_may_be_a_view_of_shared_virtual_memory(queue, device):
    if not device.is_cpu:
        pytest.skip("not every GPU driver has shared virtual memory")
    allocator = pyopencl.tools.SVMAllocator(queue.context, alignment=128, queue=queue)
    indices = cla.to_device(queue, np.array([99, 2, 1, 99], np.int32), allocator=allocator)
    np.testing.assert_array_equal(tuner.embedding_lookup(TABLE, indices[1:3]).get(), TABLE[[2, 1]])
    with pytest.raises(IndexError, match=r"indices\[2\] is 99"):
        tuner.embedding_lookup(TABLE, indices[1:])


def test_an_empty_table():
    with pytest.raises(IndexError, match="table has 0 rows"):
        tuner.embedding_lookup(TABLE[:0], np.array([0]))
    assert tuner.embedding_lookup(TABLE[:0], np.array([0]), check=False).tolist() == [[0] * 4]


def test_the_result_has_the_scale_of_the_table_in_that_call():
    values, indices = TABLE.astype(np.uint8), np.array([2])
    lookup = tuner.EmbeddingLookup(tuner.Quantized(values, 0.5, 1), indices)
    assert lookup(values, indices).dequantize().tolist() == [[3.5, 4, 4.5, 5]]
    assert lookup(tuner.Quantized(values, 2, 8), indices).dequantize().tolist() == [[0, 2, 4, 6]]
    with pytest.raises(ValueError, match="must have table's"):
        lookup(values, indices, out=tuner.Quantized(values[:1].copy(), 3, 0))
