"""What calls cost on the host: time beyond bare pyopencl, builds, memory and start-up.

python benchmarks/host.py [launches] [transfers] [shapes] [memory] [start]
"""

import gc
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil
import pyopencl as cl
import pyopencl.array as cla
from peers import host_batch_us

import tuner
from tuner.device import Program, build, describe

Calls = dict[str, Callable[[], Any]]
queue = tuner.queue()
device = describe(queue.device)


def ones(*shape: int, dtype: Any = np.float32) -> cla.Array:
    return cla.to_device(queue, np.ones(shape, dtype))


def best_us(calls: Calls, count: int, rounds: int, *, held: bool = False) -> dict[str, float]:
    """The best batch of each, in turns. A `held` queue runs nothing meanwhile, which frees a CPU's cores."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            if gate := held and cl.UserEvent(queue.context):
                cl.enqueue_barrier(queue, [gate])
            best[name] = min(best[name], host_batch_us(call, count) / count)
            if gate:
                gate.set_status(cl.command_execution_status.COMPLETE)
            queue.finish()
    return best


def launches() -> None:
    """Enqueuing one launch on device arrays. The targets are 3 us for a class and 15 us for a function."""
    x, y, out, indices = ones(8, 8), ones(8, 8), ones(8, 8), ones(8, dtype=np.int32)
    program = build(queue.context, queue.device, Program("kernel void copy(global int *x) { x[0] = x[1]; }"))
    kernel = cl.Kernel(program, "copy")
    kernel.set_arg(0, out.data)
    q, q_out = (tuner.Quantized(ones(8, 8, dtype=np.uint8), 0.5, 3) for _ in range(2))
    calls = {
        "bare launch": partial(cl.enqueue_nd_range_kernel, queue, kernel, (1,), (1,)),
        "MatMul": partial(tuner.MatMul(x, y), x, y, out=out),
        "Add": partial(tuner.Add(x, y), x, y, out=out),
        "Add, quantized": partial(tuner.Add(q, q, out=q_out), q, q, out=q_out),
        "MatrixAdd, in place": partial(tuner.MatrixAdd(out, x), out, x),
        "EmbeddingLookup": partial(tuner.EmbeddingLookup(x, indices), x, indices, out=out, check=False),
        "matmul": partial(tuner.matmul, x, y, out=out),
        "add": partial(tuner.add, x, y, out=out),
        "add, quantized": partial(tuner.add, q, q, out=q_out),
        "embedding_lookup": partial(tuner.embedding_lookup, x, indices, out=out, check=False),
        "matmul, no out": partial(tuner.matmul, x, y),
        "add, no out": partial(tuner.add, x, y),
    }
    times = best_us(calls, 50, 40, held=device.is_cpu)
    for name, us in times.items():
        print(f"  {name:22}{us:7.1f} us{us - times['bare launch']:+7.1f}")


def transfers() -> None:
    """A sum from numpy to numpy, beside the same launch with copies to and from buffers that are there."""
    for count in (256, 1 << 16, 1 << 19, 1 << 23):
        host = [np.ones(count, np.float32) for _ in range(3)]
        resident = [cla.to_device(queue, array) for array in host]
        add = tuner.Add(*host[:2])

        def bare(add: Any = add, host: Any = host, resident: Any = resident) -> None:
            for array, source in zip(resident, host[:2], strict=False):
                cl.enqueue_copy(queue, array.data, source, is_blocking=False)
            add(*resident[:2], out=resident[2])
            cl.enqueue_copy(queue, host[2], resident[2].data)

        calls = {
            "bare": bare,
            "class": partial(add, *host[:2], out=host[2]),
            "function": partial(tuner.add, *host[:2]),
        }
        times = best_us(calls, max(1, 20 >> (count >> 18)), 8)
        print(
            f"  {4 * count:>12,} bytes each",
            *(f"{name} {us:9.1f} us" for name, us in times.items()),
            sep="   ",
        )


def at_length(weights: cla.Array, pool: cla.Array) -> dict[str, Callable[[int], Callable[[], Any]]]:
    """For each operator, its call on a sequence of some length. The arrays are views of `pool`."""
    width, zeros, bias = len(weights), cla.zeros(queue, pool.size, np.int32), weights[0]
    result = cla.empty_like(pool)

    def view(base: cla.Array, *shape: int) -> cla.Array:
        return cla.Array(queue, shape, base.dtype, data=base.data)

    return {
        "matmul": lambda n: partial(tuner.matmul, view(pool, n, width), weights, out=view(result, n, width)),
        "matmul along K": lambda n: partial(
            tuner.matmul, view(pool, 4, 1, n), view(pool, 4, n, 64), out=view(result, 4, 1, 64)
        ),
        "add": lambda n: partial(tuner.add, view(pool, n, width), bias, out=view(result, n, width)),
        "embedding_lookup": lambda n: partial(
            tuner.embedding_lookup, weights, view(zeros, n), out=view(result, n, width), check=False
        ),
    }


def shapes() -> None:
    """1,000 sequence lengths: the builds, and the median first call on a length."""
    for name, call_on in at_length(ones(256, 256), ones(1000 * 256)).items():
        before, times = build.cache_info().misses, []
        for length in range(1, 1001):
            times.append(host_batch_us(call_on(length), 1))
            queue.finish()
        print(f"  {name:22}{build.cache_info().misses - before:3} builds{statistics.median(times):7.0f} us")


def memory() -> None:
    """What the process grows by, once a tenth of the calls has filled its caches."""
    x, host = ones(8, 8), np.ones((8, 8), np.float32)
    outs = [None, host.copy(), *(ones(8, 8) for _ in range(29))]
    sums = at_length(ones(4, 4), ones(1 << 18))["add"]
    for name, count, call in (
        (
            "100,000 calls",
            100_000,
            lambda turn: tuner.matmul(x if turn % 50 else host, x, out=outs[turn % 31]),
        ),
        ("10,000 shapes", 10_000, lambda turn: sums(turn + 1)()),
    ):
        sizes = []
        for turns in (range(count // 10), range(count // 10, count)):
            for turn in turns:
                call(turn)
                if turn % 100 == 0:
                    queue.finish()
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
        print(f"  {name:22}{(sizes[1] - sizes[0]) / 1e6:+7.1f} MB")


def start() -> None:
    """New processes. The targets are 50 ms beyond pyopencl's import, and 0.3 s for the help."""
    timed = "import pyopencl.array, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as folder:
        # As in an installed package, the modules' bytecode is cached.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

        def python(*arguments: str) -> bytes:
            return subprocess.check_output([sys.executable, *arguments], env=environment)

        for statement in ("import tuner", "from tuner import matmul"):
            seconds = min(float(python("-c", timed.format(statement))) for _ in range(4))
            print(f"  {statement:26}{1e3 * seconds:5.0f} ms beyond pyopencl")
        us = min(host_batch_us(partial(python, "-m", "tuner", "--help"), 1) for _ in range(4))
        print(f"  {'tuner --help':26}{us / 1e3:5.0f} ms")


if __name__ == "__main__":
    sections = {section.__name__: section for section in (launches, transfers, shapes, memory, start)}
    if set(sys.argv[1:]) - sections.keys():
        sys.exit(__doc__)
    print(device.identity)
    for chosen in sys.argv[1:] or sections:
        print(f"{chosen}: {sections[chosen].__doc__}", flush=True)
        sections[chosen]()
