"""Timing that treats OpenCL, CUDA and host code alike, for the benchmarks that compare them."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from tuner.device import describe
from tuner.search.timer import Timer

COLD_BYTES = 150_000_000  # past any last-level cache
_TURN_S = 0.1  # on a CPU: threads that wake together can share a core for a while


class Contender(NamedTuple):
    call: Callable[[], Any]
    batch_us: Callable[[Callable[[], Any], int], float]  # the clock that it is timed on


def operand_sets(nbytes: int) -> int:
    return min(64, math.ceil(COLD_BYTES / nbytes))


def rotating(call: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> Callable[[], Any]:
    turns = itertools.cycle(sets)
    return lambda: call(*next(turns))


def device_sets(queue: cl.CommandQueue, arrays: Sequence[np.ndarray], count: int) -> list[list[cla.Array]]:
    first = [cla.to_device(queue, array.view(np.uint8)) for array in arrays]
    copies = [first] + [[each.copy() for each in first] for _ in range(count - 1)]
    queue.finish()
    return [
        [cla.Array(queue, a.shape, a.dtype, data=raw.data) for a, raw in zip(arrays, raws, strict=True)]
        for raws in copies
    ]


def cuda_torch() -> Any:
    """PyTorch with TF32 off, if it is installed and has a GPU."""
    try:
        import torch
    except ImportError:
        return None
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch if torch.cuda.is_available() else None


def to_torch(array: np.ndarray) -> Any:
    torch = cuda_torch()
    return torch.from_numpy(array.view(np.uint8)).cuda().view(getattr(torch, array.dtype.name))


def host_batch_us(call: Callable[[], Any], count: int) -> float:
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) * 1e6


def cuda_batch_us(call: Callable[[], Any], count: int) -> float:
    torch = cuda_torch()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(400_000 + 80_000 * count)  # clock cycles
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000


class OpenCLClock:
    """Times batches on an ordinary queue, as deployments have: profiling adds about 1 us to each launch."""

    def __init__(self, device: cl.Device) -> None:
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.is_cpu = describe(device).is_cpu
        self._gates = Timer(
            cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        )
        self._gates.queue = self.queue  # now that it is calibrated

    def __call__(self, call: Callable[[], Any], count: int) -> float:
        gate = None if self.is_cpu else self._gates.gate(300 + 150 * count)
        started = time.perf_counter()
        for _ in range(count):
            call()
        self.queue.flush()
        # If the host was too slow for the gate, its time counts.
        if gate and gate.command_execution_status != cl.command_execution_status.COMPLETE:
            gate.wait()
            started = time.perf_counter()
        self.queue.finish()
        return (time.perf_counter() - started) * 1e6


def race(contenders: Mapping[str, Contender], *, is_cpu: bool, rounds: int = 7) -> dict[str, float]:
    """Microseconds per call, measured in turns.

    On a GPU: the median of what a longer batch takes beyond a shorter one, which leaves out the clock's own
    delays. On a CPU: the best batch, since other programs only ever slow it down.
    """
    counts = {}
    for name, (call, batch_us) in contenders.items():
        batch_us(call, 1)
        each_us = (batch_us(call, 2) / 2) if is_cpu else max(1.0, batch_us(call, 3) - batch_us(call, 1)) / 2
        counts[name] = max(1, min(16, int((5000 if is_cpu else 400) / each_us)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, (call, batch_us)) in itertools.product(range(rounds), contenders.items()):
        count = counts[name]
        if is_cpu:
            time.sleep(0.15)  # until the last library's idle threads stop spinning
            until = time.perf_counter() + _TURN_S
            samples[name].append(batch_us(call, count) / count)
            while time.perf_counter() < until:
                samples[name].append(batch_us(call, count) / count)
        else:
            samples[name].append((batch_us(call, 3 * count) - batch_us(call, count)) / (2 * count))
    return {name: min(each) if is_cpu else statistics.median(each) for name, each in samples.items()}
