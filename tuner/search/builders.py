"""Processes that build programs and list candidates. A compiler that aborts or hangs costs one build."""

import os
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import loky
import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tuner.device import BuildError, Device, Program, build, describe, select_device
from tuner.operators import Config
from tuner.operators.families import is_among
from tuner.search.children import Child, Died, Receive, Send
from tuner.search.shortlists import Shortlist

_LONGEST_BUILD_S = 60.0
_LONGEST_SURVEY_S = 600.0
_MOST_BUILDERS = 32
_MOST_OPENING = 4  # a GPU's driver makes one context at a time, and the first builds must not wait for all
_DEVICE_BYTES_EACH = 3 << 30  # a context takes up to half a gigabyte of a GPU


class Survey(NamedTuple):
    """Asks for a task's candidates: those of `families`, or a shortlist of them, and `extras`."""

    task: int
    pickled: bytes  # its operator and problem
    families: Collection[str] | None
    extras: Sequence[Config]
    shortlist: Shortlist | None


class Candidates(NamedTuple):
    task: int
    configs: Sequence[Config]
    features: NDArray[np.float32]
    programs: Sequence[frozenset[Program]]  # of each, or of none where the scheduler has time to plan them


class Finished(NamedTuple):
    order: Program | Survey
    seconds: float
    error: str = ""
    candidates: Candidates | None = None


@dataclass
class _Builder:
    child: Child
    order: Program | Survey | None = None
    has_context: bool = False  # it makes one for its first program


def builder_count(device: Device) -> int:
    """On a CPU device builds have the cores to themselves. Otherwise the worker and the sampler need two."""
    cores: int = loky.cpu_count()
    if device.is_cpu:
        return min(cores, _MOST_BUILDERS // 2)
    return max(1, min(cores - 2, device.global_bytes // _DEVICE_BYTES_EACH, _MOST_BUILDERS))


class Builders:
    """Up to `count` processes, started as orders need them. Binaries go to `folder`."""

    def __init__(self, place: str, count: int, folder: Path, *, is_cpu: bool) -> None:
        self.count, self._arguments = count, (place, folder)
        self._most_opening = count if is_cpu else _MOST_OPENING
        self.waiting: deque[Program | Survey] = deque()
        self._builders: list[_Builder] = []
        self._failed_once: set[Program | int] = set()

    @property
    def running(self) -> int:
        return sum(builder.order is not None for builder in self._builders)

    @property
    def connections(self) -> list[Any]:
        return [builder.child.connection for builder in self._builders]

    def start(self) -> None:
        """Hands waiting orders to the free builders."""
        while len(self._builders) < min(self.count, self.running + len(self.waiting)):
            self._builders.append(_Builder(Child(_serve, *self._arguments)))
        for builder in sorted(self._builders, key=lambda builder: not builder.has_context):
            if builder.order is not None:
                continue
            if not self.waiting or (isinstance(self.waiting[0], Program) and not self._may_build(builder)):
                return
            builder.order = order = self.waiting.popleft()
            builder.child.send(order)
            longest = _LONGEST_SURVEY_S if isinstance(order, Survey) else _LONGEST_BUILD_S
            builder.child.deadline = time.monotonic() + longest

    def _may_build(self, builder: _Builder) -> bool:
        opening = sum(isinstance(each.order, Program) and not each.has_context for each in self._builders)
        return builder.has_context or opening < self._most_opening

    def collect(self) -> Iterator[Finished]:
        for builder in list(self._builders):
            for message in builder.child.messages():
                order, builder.order, builder.child.deadline = builder.order, None, float("inf")
                if isinstance(message, Died):
                    self._builders.remove(builder)
                if order is None:
                    continue
                if isinstance(message, Died):
                    finished = Finished(order, 0.0, f"the compiler stopped: {message.reason}")
                else:
                    finished = Finished(order, *message)
                    builder.has_context |= isinstance(order, Program)
                name = order.task if isinstance(order, Survey) else order
                if finished.error and name not in self._failed_once:  # drivers' caches have races
                    self._failed_once.add(name)
                    self.waiting.appendleft(order)
                else:
                    yield finished

    def close(self) -> None:
        for wait in (False, True):  # together, since a driver can take a while over each
            for builder in self._builders:
                builder.child.kill(wait=wait)


def _serve(receive: Receive, send: Send, place: str, folder: Path) -> None:
    handle = select_device(place)
    context = cache(lambda: cl.Context([handle]))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # compilers print what their logs already say
    while True:
        order, started = receive(), time.perf_counter()
        error, candidates = "", None
        try:
            if isinstance(order, Survey):
                candidates = _survey(order, describe(handle))
            else:
                _build(context(), handle, order, folder)
        except BuildError as refusal:
            error = str(refusal)
        except Exception as failure:  # an operator is anyone's code
            error = f"{type(failure).__name__}: {failure}"
        send((time.perf_counter() - started, error, candidates))


def _build(context: cl.Context, handle: cl.Device, program: Program, folder: Path) -> None:
    # NVIDIA's binary is PTX, which loading compiles again. Doing that here warms its cache for the worker.
    for _ in range(1 if describe(handle).is_cpu else 2):
        build.__wrapped__(context, handle, program, folder)


def _survey(survey: Survey, device: Device) -> Candidates:
    operator, problem = cloudpickle.loads(survey.pickled)
    listed: Sequence[Config] = [
        config for config in operator.candidates(problem, device) if is_among(config, survey.families)
    ]
    if survey.shortlist:
        listed = survey.shortlist.among(listed, operator, problem, device)
    configs = list(dict.fromkeys([*listed, *survey.extras]))
    features = np.array([operator.features(problem, config, device) for config in configs], np.float32)
    programs = (
        [] if device.is_cpu else [operator.plan(problem, config, device).programs for config in configs]
    )
    shared = {needs: needs for needs in programs}  # so that each is pickled once
    return Candidates(survey.task, configs, features, [shared[needs] for needs in programs])
