"""The walk that the streaming operators share, over layouts and configurations."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import tuner
from tuner.operators.checks import random_array

kernels = pytest.mark.kernels


def seeds(count):
    """Builds take most of the time, so only the first third are repeated on every runtime."""
    return [pytest.param(seed, marks=[kernels] * (seed < count // 3)) for seed in range(count)]


class Backed:
    """A view of a random buffer, on the host and on the device."""

    def __init__(self, queue, rng, shape, dtype, layout="dense"):
        roomy, view = {
            "dense": (shape, lambda a: a),
            "offset": ((np.prod(shape, dtype=int) + 3,), lambda a: a[1:-2].reshape(shape)),
            "padded": ((*shape[:-1], sum(shape[-1:]) + 16), lambda a: a[..., :-16]),
            "ragged": ((*shape[:-1], sum(shape[-1:]) + 3), lambda a: a[..., 1:-2]),
            "stepped": ((*shape[:-1], 2 * sum(shape[-1:])), lambda a: a[..., ::2]),
            "reversed": (shape, lambda a: a[::-1, ..., ::-1]),
            "transposed": (shape[::-1], lambda a: a.T),
        }[layout]
        self.whole = random_array(roomy, dtype, rng)
        self.host = view(self.whole)
        self._whole = cla.to_device(queue, self.whole)
        self.device = cla.Array(
            queue,
            shape,
            dtype,
            data=self._whole.data,
            strides=self.host.strides,
            offset=self.host.ctypes.data - self.whole.ctypes.data,
        )

    def assert_same(self):
        """Also of the bytes around the view."""
        np.testing.assert_array_equal(self._whole.get(), self.whole)


def some_config(rng, device):
    words = rng.choice([1, 2, 4, 8, 16] if device.is_cpu else [1, 2, 4])
    vectors = rng.choice([1, 2] if device.is_cpu else [1, 2, 4, 8])
    return tuner.Config("walk", vector_words=int(words), vectors_per_item=int(vectors), group_size=32)


def check_subtract(queue, rng, dtype, lhs, rhs, layouts, config):
    shapes = lhs, rhs, np.broadcast_shapes(lhs, rhs)
    x, y, out = (
        Backed(queue, rng, s, dtype, layout) for s, layout in zip(shapes, layouts.split(), strict=True)
    )
    tuner.Subtract(x.device, y.device, out=out.device, config=config)(x.device, y.device, out=out.device)
    out.host[...] = x.host - y.host
    out.assert_same()


@kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("dtype", "lhs", "rhs", "layouts"),
    [
        ("uint8", (1031,), (1031,), "dense offset dense"),
        ("uint8", (9, 67), (67,), "dense dense dense"),
        ("uint8", (9, 1), (9, 67), "dense dense dense"),
        ("float16", (41, 3), (3,), "dense dense dense"),
        ("float16", (5, 64), (5, 1), "padded dense padded"),
        ("int16", (2, 3, 37), (2, 1, 37), "ragged offset ragged"),
        ("float32", (7, 19), (7, 19), "transposed reversed stepped"),
        ("float32", (2, 1, 3, 1, 2, 17), (2, 1, 2, 1, 17), "dense dense dense"),
    ],
)
def test_each_way_of_access(queue, dtype, lhs, rhs, layouts):
    config = tuner.Config("walk", vector_words=4, vectors_per_item=2, group_size=32)
    check_subtract(queue, np.random.default_rng(0), dtype, lhs, rhs, layouts, config)


LAYOUTS = ["dense", "dense", "dense", "offset", "padded", "ragged", "stepped", "reversed", "transposed"]


@pytest.mark.parametrize("seed", seeds(12))
def test_random_broadcasts_layouts_and_configurations(queue, device, seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(2, 6, rng.integers(1, 4)), rng.choice([2, 7, 64, 65, 128, 197, 531]))
    lhs, rhs = (tuple(int(n) if rng.random() < 0.7 else 1 for n in shape) for _ in range(2))
    dtype, layouts = ["uint8", "float16", "int32", "int16"][seed % 4], " ".join(rng.choice(LAYOUTS, 3))
    check_subtract(queue, rng, dtype, lhs, rhs, layouts, some_config(rng, device))


def test_every_small_size_keeps_its_guard_bytes(queue):
    rng = np.random.default_rng(0)
    for size in (*range(1, 20), 63, 64, 65, 127, 8191):
        check_subtract(queue, rng, "uint8", (size,), (size,), "dense dense padded", None)


@kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize("layout", ["dense", "ragged"])
def test_in_place_and_matrix_addition(queue, layout):
    rng = np.random.default_rng(1)
    dst, src = (Backed(queue, rng, (7, 45), "float16", layout) for _ in range(2))
    tuner.MatrixAdd(dst.device, src.device, 0.3)
    dst.assert_same()  # configuring touches no data
    assert tuner.matrix_add(dst.device, src.device, 0.3) is dst.device
    dst.host[...] = dst.host.astype(np.float32) + np.float32(0.3) * src.host.astype(np.float32)
    dst.assert_same()
    tuner.subtract(dst.device, src.device, out=src.device)
    src.host[...] = dst.host - src.host
    src.assert_same()


def check_lookup(queue, rng, dtype, shape, lookups, layouts, config, index_dtype):
    table_layout, out_layout = layouts.split()
    table = Backed(queue, rng, shape, dtype, table_layout)
    out = Backed(queue, rng, lookups + shape[1:], dtype, out_layout)
    rows = shape[0]
    indices = rng.integers(-rows - 1, rows + 1, lookups).astype(index_dtype)
    indices.flat[:4] = np.iinfo(index_dtype).min, rows - 1, np.iinfo(index_dtype).max, -rows
    lookup = tuner.EmbeddingLookup(table.device, indices, out=out.device, config=config)
    lookup(table.device, cla.to_device(queue, indices), out=out.device, check=False)
    found = (-rows <= indices) & (indices < rows)
    out.host[...] = 0
    out.host[found] = table.host[indices[found]]
    out.assert_same()


@kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("dtype", "shape", "layouts", "index_dtype"),
    [
        ("float32", (5, 16), "dense dense", "int32"),
        ("uint8", (5, 37), "dense dense", "int64"),
        ("float16", (4, 2, 19), "ragged offset", "int32"),
        ("int8", (6, 1), "dense dense", "int64"),
    ],
)
def test_lookup_never_reads_outside_the_table(queue, dtype, shape, layouts, index_dtype):
    config = tuner.Config("walk", vector_words=4, vectors_per_item=2, group_size=32)
    check_lookup(queue, np.random.default_rng(0), dtype, shape, (3, 7), layouts, config, index_dtype)


@kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("dtype", "shape", "layouts", "index_dtype"),
    [
        ("float32", (5, 16), "dense dense", "int32"),
        ("uint8", (5, 65), "offset ragged", "int64"),
        ("float16", (4, 2, 95), "dense offset", "int32"),
        ("int8", (6, 128), "padded padded", "int64"),
    ],
)
def test_a_cpu_copies_whole_rows(queue, device, monkeypatch, dtype, shape, layouts, index_dtype):
    if not queue.device.type & cl.device_type.CPU:  # which Oclgrind claims to be too
        pytest.skip("the family is for CPUs")
    as_cpu = replace(device, is_cpu=True)
    monkeypatch.setattr("tuner.runtime.configured.describe", lambda _: as_cpu)
    config = tuner.Config("rows", piece_words=16, group_size=8)
    check_lookup(queue, np.random.default_rng(0), dtype, shape, (3, 7), layouts, config, index_dtype)


@pytest.mark.parametrize(
    "layouts", ["transposed dense", "dense stepped", "reversed dense", "dense transposed"]
)
def test_rows_with_gaps_are_left_to_the_walk(queue, layouts):
    check_lookup(queue, np.random.default_rng(0), "float32", (5, 32), (200,), layouts, None, "int32")


@pytest.mark.parametrize("seed", seeds(6))
def test_random_lookups(queue, device, seed):
    rng = np.random.default_rng(seed)
    shape = (*map(int, rng.integers(2, 6, rng.integers(1, 4))), int(rng.choice([3, 64, 65, 197])))
    dtype, layouts = ["uint8", "float16", "uint32"][seed % 3], " ".join(rng.choice(LAYOUTS, 2))
    check_lookup(queue, rng, dtype, shape, (11,), layouts, some_config(rng, device), "int32")


@kernels
def test_more_than_2_to_the_31_elements(queue, device):
    rows, columns = 2**27 + 1, 16
    if device.max_buffer_bytes < rows * columns:
        pytest.skip("the device has no buffer of 2 GiB")
    big = cla.Array(queue, (rows, columns), np.uint8)
    cl.enqueue_fill_buffer(queue, big.data, np.full(16, 7, np.uint8), 0, big.nbytes).wait()
    row = np.arange(columns, dtype=np.uint8)
    tuner.add(big, row, out=big)
    for start in (0, 2**26, rows - 3):
        np.testing.assert_array_equal(big[start : start + 3].get(), np.tile(row + 7, (3, 1)))
    tuner.add(big[-1], 100, out=big[-1])
    np.testing.assert_array_equal(
        tuner.embedding_lookup(big, np.array([rows - 1, 0])).get(), [row + 107, row + 7]
    )
