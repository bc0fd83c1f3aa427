"""Time launches on the device, queued back to back behind a gate so that the host is not what is measured."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from tuner.device import Program, build, describe
from tuner.operators.families import kernel_source

Enqueue = Callable[[], cl.Event]  # enqueues one call on the timer's queue, and gives its last event

_LONGEST_GATE_US = 20_000
_MOST_LAUNCHES = 16
_ATTEMPTS = 3


class Timing(NamedTuple):
    time_us: float
    noise: float | None  # the samples' spread as a fraction of the time; None for a single sample


@dataclass
class Series:
    """The samples of one call. `launch_us` is the latest idea of its length, which sizes the next batch."""

    enqueue: Enqueue
    launch_us: float = float("inf")
    host_us: float = 30.0
    samples: list[float] = field(default_factory=list)


def measuring_kernel(queue: cl.CommandQueue, name: str) -> cl.Kernel:
    return cl.Kernel(build(queue.context, queue.device, Program(kernel_source("measure.cl"))), name)


def summarize(samples: Sequence[float], *, is_cpu: bool) -> Timing | None:
    """None if the timer gave no believable reading."""
    ranked = sorted(sample for sample in samples if sample > 0)
    if len(ranked) < 2:
        return Timing(ranked[0], None) if ranked else None
    low, median, high = statistics.quantiles(ranked, n=4, method="inclusive")
    if not is_cpu:
        return Timing(median, (high - low) / median)
    # Other programs only ever slow a CPU down, so take the best, less one lucky sample among many.
    best = ranked[len(ranked) >= 5]
    return Timing(best, (median - best) / best)


class Timer:
    """Times calls on an in-order queue that has profiling enabled."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.is_cpu = describe(queue.device).is_cpu
        self._batch_us = 1000 if self.is_cpu else 200
        self._gate = measuring_kernel(queue, "gate")
        self._gate.set_scalar_arg_dtypes([None, np.uint32])
        self._sink = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 4)
        self._turns_per_us = 1.0
        self._calibrate()

    def time(self, calls: Sequence[Enqueue], rounds: int = 9) -> list[Timing | None]:
        """Warms the calls up, then times them in turns."""
        series = [Series(call) for call in calls]
        for each in series:
            self.once(each.enqueue)
        self.interleave(series, rounds)
        return [summarize(each.samples, is_cpu=self.is_cpu) for each in series]

    def interleave(self, series: Sequence[Series], rounds: int) -> None:
        """Adds a sample to each in every round. The order turns, so that none always follows the same one."""
        for turn in range(rounds):
            for place in range(len(series)):
                self.sample(series[(turn + place) % len(series)])

    def sample(self, series: Series) -> None:
        """Adds the time per launch of one short batch."""
        for _ in range(_ATTEMPTS):
            launches = self._launches(series.launch_us)
            started = time.perf_counter()
            gate = self.gate(40 + 1.5 * launches * series.host_us)
            for _ in range(launches):
                last = series.enqueue()
            self.queue.flush()
            host_us = (time.perf_counter() - started) * 1e6
            last.wait()
            batch_us = between(gate, last)
            series.launch_us, series.host_us = batch_us / launches, host_us / launches
            # If the gate opened before the last launch was in the queue, the device may have waited for it.
            waited_us = host_us - (gate.profile.end - gate.profile.start) / 1000
            can_hold = waited_us <= batch_us / 50 or host_us > _LONGEST_GATE_US
            if can_hold and self._launches(series.launch_us) <= 2 * launches:
                break
        series.samples.append(series.launch_us)

    def once(self, enqueue: Enqueue) -> float:
        """An upper bound on one launch's microseconds: the host's share may be in it."""
        gate, last = self.gate(0), enqueue()
        last.wait()
        return between(gate, last)

    def gate(self, length_us: float) -> cl.Event:
        turns = int(min(length_us, _LONGEST_GATE_US) * self._turns_per_us)
        return self._gate(self.queue, (1,), (1,), self._sink, turns)

    def _launches(self, launch_us: float) -> int:
        return max(1, int(self._batch_us / max(launch_us, self._batch_us / _MOST_LAUNCHES)))

    def _calibrate(self) -> None:
        """Lengthens the gate until it can be timed. It stays bounded even if the timer never ticks."""
        self.gate(0).wait()
        while True:
            gates = [self.gate(1000) for _ in range(3)]
            self.queue.finish()
            length_us = min(gate.profile.end - gate.profile.start for gate in gates) / 1000
            if length_us >= 250:
                self._turns_per_us *= 1000 / length_us
                return
            if self._turns_per_us >= 1000:
                return
            self._turns_per_us *= 4


def between(first: cl.Event, last: cl.Event) -> float:
    """Microseconds from the end of one finished command to the end of another."""
    return (last.profile.end - first.profile.end) / 1000
