"""CLBlast's single-precision products, through ctypes. Debian's package is libclblast1."""

import ctypes
import ctypes.util
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_float, c_size_t, c_void_p
from functools import cache
from typing import Any

import pyopencl as cl
import pyopencl.array as cla

from tuner.operators.matmul import MatMulProblem

_ROW_MAJOR, _PLAIN, _TRANSPOSED, _SINGLE = 101, 111, 112, 32
_ONE, _ZERO = c_float(1), c_float(0)


@cache
def library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError:
        return None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}")


def _sizes(*values: int) -> list[c_size_t]:
    return [c_size_t(value) for value in values]


def override(device: cl.Device, kernels: Mapping[str, Mapping[str, int]]) -> None:
    """Sets tuned parameters by kernel name, for the rest of the process."""
    for kernel, parameters in kernels.items():
        names = (c_char_p * len(parameters))(*(name.encode() for name in parameters))
        values = (c_size_t * len(parameters))(*parameters.values())
        target = c_void_p(device.int_ptr), kernel.encode(), _SINGLE
        _call("CLBlastOverrideParameters", *target, c_size_t(len(parameters)), names, values)


def product(queue: cl.CommandQueue, problem: MatMulProblem, routine: str = "gemm") -> Callable[..., None]:
    """A function of `lhs`, `rhs` and `out` that enqueues this product. "gemv" is for a single row."""
    m, n, k = problem.m, problem.n, problem.k
    transposes = [_TRANSPOSED if adjoint else _PLAIN for adjoint in (problem.adj_lhs, problem.adj_rhs)]
    pitches = m if problem.adj_lhs else k, k if problem.adj_rhs else n, n
    head = _ROW_MAJOR, *transposes, *_sizes(m, n, k)
    handle = ctypes.byref(c_void_p(queue.int_ptr))

    def matrices(arrays: tuple[cla.Array, ...], *strides: int) -> list[list[Any]]:
        return [
            [c_void_p(array.data.int_ptr), *_sizes(0, pitch, *strides[place : place + 1])]
            for place, (array, pitch) in enumerate(zip(arrays, pitches, strict=True))
        ]

    def gemv(lhs: cla.Array, rhs: cla.Array, out: cla.Array) -> None:
        vector, result = ([c_void_p(array.data.int_ptr), *_sizes(0, 1)] for array in (lhs, out))
        shape = (_PLAIN, *_sizes(n, k)) if problem.adj_rhs else (_TRANSPOSED, *_sizes(k, n))
        matrix = matrices((lhs, rhs, out))[1]
        _call("CLBlastSgemv", _ROW_MAJOR, *shape, _ONE, *matrix, *vector, _ZERO, *result, handle, None)

    def batched(*arrays: cla.Array) -> None:
        strides = m * k * (problem.lhs_matrices > 1), k * n * (problem.rhs_matrices > 1), m * n
        a, b, c = matrices(arrays, *strides)
        _call(
            "CLBlastSgemmStridedBatched", *head, _ONE, *a, *b, _ZERO, *c, *_sizes(problem.batch), handle, None
        )

    def gemm(*arrays: cla.Array) -> None:
        a, b, c = matrices(arrays)
        _call(
            "CLBlastSgemmWithTempBuffer",
            *head,
            _ONE,
            *a,
            *b,
            _ZERO,
            *c,
            handle,
            None,
            c_void_p(spare.int_ptr),
        )

    if routine == "gemv" or problem.batch > 1:
        return gemv if routine == "gemv" else batched
    needed = c_size_t()
    layout = _sizes(0, pitches[0], 0, pitches[1], 0, pitches[2])
    _call("CLBlastSGemmTempBufferSize", *head, *layout, handle, ctypes.byref(needed))
    spare = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(4, needed.value))
    return gemm
