"""A problem's test data on the device, made once and kept for as long as there is room."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyopencl as cl

from tuner.device import Device, describe
from tuner.operators import Check, Operator, Tensor
from tuner.operators.dtypes import HostArray
from tuner.operators.plans import ceil_div
from tuner.search.checker import GUARD_BYTES, Checker, Probes, fill, host_bytes

Subject = tuple[Operator[Any], Any]  # an operator and one of its problems

_DISCRETE_CACHE_BYTES = 150_000_000  # NVIDIA reports a tenth of its last-level cache
_LEAST_CPU_CACHE_BYTES = 32 << 20  # Intel's runtime reports one core's second level
_MOST_SETS = 64
_HOST_COPIES = 3  # two checks, and the data for timing
_HOST_THREADS = 4


class _HostData(NamedTuple):
    checks: Sequence[Check]
    inputs: Mapping[str, HostArray]


def _host_data(operator: Operator[Any], problem: Any) -> _HostData:
    rng = np.random.default_rng(0)
    if not (checks := list(operator.checks(problem, rng))):
        raise ValueError(f"{operator.name}.checks gave no check")
    return _HostData(checks, operator.inputs(problem, rng))


def _nbytes(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.info.nbytes for tensor in tensors.values())


def too_large(operator: Operator[Any], problem: Any, device: Device) -> str | None:
    """Why the problem cannot be measured on the device, if its size is the reason."""
    tensors = operator.tensors(problem)
    for name, tensor in tensors.items():
        if tensor.info.nbytes + 3 * GUARD_BYTES > device.max_buffer_bytes:
            return (
                f"too large: {name} takes {tensor.info.nbytes / 1e6:,.0f} MB, "
                f"and the device's largest buffer is {device.max_buffer_bytes / 1e6:,.0f} MB"
            )
    if (nbytes := _nbytes(tensors)) > 0.8 * device.global_bytes:
        return (
            f"too large: it takes {nbytes / 1e6:,.0f} MB of the device's {device.global_bytes / 1e6:,.0f} MB"
        )
    return None


def rotation_sets(nbytes: int, device: Device) -> int:
    """How many copies of a problem's tensors it takes for each launch to find them cold."""
    reported = max(device.cache_bytes, _LEAST_CPU_CACHE_BYTES * device.is_cpu)
    cache = 2 * reported if device.shares_host_memory else _DISCRETE_CACHE_BYTES
    return max(1, min(_MOST_SETS, ceil_div(min(cache, device.global_bytes // 8), max(1, nbytes))))


class Fixture:
    """`checker` holds the first of `checks`. Each of `sets` is realistic data, a buffer per tensor."""

    def __init__(self, probes: Probes, tensors: Mapping[str, Tensor], data: _HostData, copies: int) -> None:
        self.names, self.checks = list(tensors), data.checks
        self.checker = Checker(probes, tensors, data.checks[0])
        self.sets: list[list[cl.Buffer]] = [[] for _ in range(copies)] or [self.checker.buffers]
        self.rotation = itertools.cycle(range(len(self.sets)))  # goes on where the last candidate stopped
        self.best_us: float | None = None
        queue = probes.queue
        for name, tensor in tensors.items() if copies else ():
            nbytes = tensor.info.nbytes
            buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(1, nbytes)) for _ in self.sets]
            if tensor.role == "out" or not nbytes:
                fill(queue, buffers[0], 0, 0, nbytes)
            else:
                cl.enqueue_copy(queue, buffers[0], host_bytes(name, tensor, data.inputs))
            for buffer in buffers[1:]:
                cl.enqueue_copy(queue, buffer, buffers[0])
            for operands, buffer in zip(self.sets, buffers, strict=True):
                operands.append(buffer)
        queue.finish()


class Fixtures:
    """Keeps the fixtures used last, within half of the device's memory and of the host's."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._probes, self._device = Probes(queue), describe(queue.device)
        self._device_room = self._device.global_bytes // 2
        self._host_room = psutil.virtual_memory().available // 2
        self._kept: dict[Subject, tuple[Fixture, float]] = {}
        self._coming: dict[Subject, tuple[Future[_HostData], float]] = {}
        self._threads = ThreadPoolExecutor(_HOST_THREADS)

    def prefetch(self, operator: Operator[Any], problem: Any) -> None:
        """Starts on the host's side in the background, unless that would disturb the device."""
        share = self._needs(operator.tensors(problem))[1]
        if not self._device.is_cpu and share + sum(taken for _, taken in self._coming.values()) <= 1:
            self._coming[operator, problem] = self._threads.submit(_host_data, operator, problem), share

    def get(self, operator: Operator[Any], problem: Any, *, timed: bool = True) -> Fixture:
        """A fixture that is not `timed` has only its checks, and is not kept."""
        subject = operator, problem
        if subject in self._kept:
            self._kept[subject] = self._kept.pop(subject)
            return self._kept[subject][0]
        tensors = operator.tensors(problem)
        copies, share = self._needs(tensors)
        while self._kept and share + sum(taken for _, taken in self._kept.values()) > 1:
            del self._kept[next(iter(self._kept))]
        if share > 2 and _HOST_COPIES * _nbytes(tensors) > psutil.virtual_memory().available:
            raise MemoryError(
                f"too large: its test data takes {_HOST_COPIES * _nbytes(tensors) / 1e6:,.0f} MB"
            )
        coming = self._coming.pop(subject, None)
        data = coming[0].result() if coming else _host_data(operator, problem)
        fixture = Fixture(self._probes, tensors, data, copies if timed else 0)
        if timed:
            self._kept[subject] = fixture, share
        return fixture

    def _needs(self, tensors: Mapping[str, Tensor]) -> tuple[int, float]:
        """The copies to time on, and the share of the room taken. With none, the check's data is timed."""
        nbytes = _nbytes(tensors)
        copies = rotation_sets(nbytes, self._device) if 2 * nbytes <= self._device_room else 0
        on_device = (1 + copies) * nbytes
        on_host = _HOST_COPIES * nbytes + on_device * self._device.shares_host_memory
        return copies, max(on_device / self._device_room, on_host / self._host_room)
