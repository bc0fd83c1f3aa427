"""Run candidates on one device, in this process: estimate, check, then time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from tuner.device import BuildError, describe
from tuner.operators import Config, Operator, Plan
from tuner.runtime.launcher import Launcher, LimitError
from tuner.runtime.workspace import Lane
from tuner.search.checker import Fault
from tuner.search.fixtures import Fixture, Fixtures
from tuner.search.stopwatch import Stopwatch
from tuner.search.timer import Series, Timer, between, summarize
from tuner.store import Stage, Status
from tuner.units import duration

ROUNDS = 9
_FEWEST_ROUNDS = 3
_SAMPLING_US = 100_000  # of one configuration in a round, unless its fewest samples take longer
_SAFE_BEST_US = 1000  # where the best is this quick, even the worst candidate ends in time
_SAFE_OPERATIONS = 1 << 24
_SLICE_US = 250_000  # drivers reset a GPU that is busy for about two seconds
_MOST_SLICES_UNCUT = 4
_REFUSALS = {
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_IMAGE_SIZE,
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
}

# Told which configuration is about to be launched, and for how many microseconds it is expected to run.
Watch = Callable[[int, float], None]


class Result(NamedTuple):
    status: Status
    time_us: float | None = None
    noise: float | None = None
    message: str = ""


@dataclass
class _Candidate:
    config: Config
    announce: Callable[[float], None]
    plan: Plan = field(init=False)
    launcher: Launcher = field(init=False)
    slices: int = 1
    launch_us: float = 0.0
    result: Result | None = None


class Bench:
    """A profiling queue with its timer and fixtures. Binaries are looked for in `folder`."""

    def __init__(self, handle: cl.Device, folder: Path | None = None) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.context = cl.Context([handle])  # on Intel's runtime, a queue does not keep it alive
        self.queue = cl.CommandQueue(self.context, properties=profiling)
        self.device, self.lane = describe(handle), Lane(self.queue)
        self.timer, self.fixtures = Timer(self.queue), Fixtures(self.queue)
        self.stopwatch = Stopwatch()
        self.is_spoiled = False  # after some faults nothing in this process can be trusted
        self._folder = folder

    def run(
        self,
        operator: Operator[Any],
        problem: Any,
        configs: Sequence[Config],
        stage: Stage = Stage.CONFIRM,
        best_us: float | None = None,
        watch: Watch = lambda index, expected_us: None,
    ) -> list[Result | None]:
        """Checks the configurations, then times them in turns. `best_us` is the time to beat.

        One that spoils the process ends the call, and the others then have no result.
        """
        with self.stopwatch("preparing"):
            fixture = self.fixtures.get(operator, problem, timed=stage is not Stage.RAGGED)
        best_us = best_us or fixture.best_us
        candidates = [_Candidate(c, lambda us, i=i: watch(i, us)) for i, c in enumerate(configs)]  # type: ignore[misc]
        for candidate in self._standing(candidates):
            with self._judging(candidate):
                with self.stopwatch("loading"):
                    candidate.plan = operator.plan(problem, candidate.config, self.device)
                    candidate.launcher = Launcher(self.lane, candidate.plan, fixture.names, self._folder)
                with self.stopwatch("estimating"):
                    self._estimate(operator, problem, fixture, candidate, best_us, stage)
        with self.stopwatch("checking"):
            for check in (
                fixture.checks[::-1] if stage in (Stage.CONFIRM, Stage.RAGGED) else fixture.checks[:1]
            ):
                if fixture.checker.check is not check and not self.is_spoiled:
                    fixture.checker.load(check)
                for candidate in self._standing(candidates):
                    with self._judging(candidate):
                        self._check(fixture, candidate)
        if stage is Stage.RAGGED:
            for candidate in self._standing(candidates):
                candidate.result = Result(Status.OK)
        else:
            with self.stopwatch("timing"):
                self._time(fixture, candidates, best_us if stage is Stage.SEARCH else None, stage)
        return [candidate.result for candidate in candidates]

    def _standing(self, candidates: Sequence[_Candidate]) -> Iterator[_Candidate]:
        return (candidate for candidate in candidates if candidate.result is None and not self.is_spoiled)

    @contextmanager
    def _judging(self, candidate: _Candidate) -> Iterator[None]:
        """Whatever goes wrong in here becomes the candidate's result."""
        candidate.announce(candidate.launch_us)
        try:
            yield
        except Fault as fault:
            candidate.result = Result(fault.status, message=str(fault))
            self.is_spoiled = fault.status is Status.OUT_OF_BOUNDS
        except BuildError as error:
            status = Status.OVER_LIMIT if isinstance(error, LimitError) else Status.BUILD_FAILED
            candidate.result = Result(status, message=str(error))
        except cl.Error as error:
            refused = error.code in _REFUSALS
            candidate.result = Result(
                Status.OVER_LIMIT if refused else Status.LAUNCH_FAILED, message=str(error)
            )
            self.is_spoiled = not refused and not self._is_healthy()
        except ValueError as error:  # the plan does not match its kernel
            candidate.result = Result(Status.LAUNCH_FAILED, message=str(error))

    def _is_healthy(self) -> bool:
        """A launch that the driver only refused leaves the context working. A fault does not."""
        try:
            self.queue.finish()
            self.timer.gate(0).wait()
        except cl.Error:
            return False
        return True

    def _launch(self, launcher: Launcher, buffers: Sequence[cl.Buffer], slices: int = 1) -> cl.Event:
        offsets = [0] * len(buffers)
        prepared = launcher.prepare(self.lane, buffers, offsets)
        return launcher.enqueue(self.lane, buffers, offsets, prepared, slices=slices)[0]

    def _estimate(
        self,
        operator: Operator[Any],
        problem: Any,
        fixture: Fixture,
        candidate: _Candidate,
        best_us: float | None,
        stage: Stage,
    ) -> None:
        """Climbs through smaller problems, to drop or slice a long launch before it is made."""
        is_cpu = self.device.is_cpu
        for ratio, plan in self._ladder(operator, problem, candidate, best_us):
            launcher = Launcher(self.lane, plan, fixture.names, self._folder)
            # A small problem may leave most of a GPU idle, so there it must be slower than the whole best.
            hopeless_us = math.inf
            if best_us and stage is Stage.SEARCH:
                hopeless_us = best_us * (min(3, ratio) if is_cpu else ratio)
            slices = 1 if is_cpu else math.ceil(candidate.launch_us / ratio / _SLICE_US)
            self._refuse_if_unsafe(plan, slices)
            for _ in range(2):  # a first launch may include a driver's late compiling
                candidate.announce(candidate.launch_us / ratio)
                taken_us = self.timer.once(lambda: self._launch(launcher, fixture.checker.buffers, slices))  # noqa: B023
                candidate.launch_us = taken_us * ratio
                if candidate.launch_us <= min(hopeless_us, _SLICE_US):
                    break
            if candidate.launch_us > hopeless_us:
                raise Fault(Status.TOO_SLOW, f"estimated at {duration(candidate.launch_us)}")
            if not best_us and candidate.launch_us < _SLICE_US / 10:
                break
        if not is_cpu:
            candidate.slices = math.ceil(max(candidate.launch_us, best_us or 0) / _SLICE_US)
            self._refuse_if_unsafe(candidate.plan, candidate.slices)

    def _ladder(
        self, operator: Operator[Any], problem: Any, candidate: _Candidate, best_us: float | None
    ) -> list[tuple[float, Plan]]:
        """Plans that need no other build and no larger buffers, each with how much less work it is."""
        if best_us and best_us <= _SAFE_BEST_US:
            return []
        whole, room = operator.work(problem).operations, operator.tensors(problem)
        rungs: list[tuple[float, Plan]] = []
        ratio = 1.0
        while best_us / ratio > _SAFE_BEST_US if best_us else whole / ratio > _SAFE_OPERATIONS:
            problem = operator.smaller(problem)
            if problem is None or (less := whole / max(1, operator.work(problem).operations)) <= ratio:
                break
            ratio, tensors = less, operator.tensors(problem)
            fits = list(tensors) == list(room) and all(
                t.info.nbytes <= room[n].info.nbytes for n, t in tensors.items()
            )
            if fits and operator.admits(problem, candidate.config, self.device):
                plan = operator.plan(problem, candidate.config, self.device)
                if plan.programs <= candidate.plan.programs:
                    rungs.append((ratio, plan))
        return rungs[::-1]

    @staticmethod
    def _refuse_if_unsafe(plan: Plan, slices: int) -> None:
        if slices > _MOST_SLICES_UNCUT and not any(launch.sliceable for launch in plan.launches):
            seconds = slices * _SLICE_US / 1e6
            raise Fault(
                Status.TOO_SLOW, f"a launch of about {seconds:.1f} s might make the driver reset the GPU"
            )

    def _check(self, fixture: Fixture, candidate: _Candidate) -> None:
        events: list[cl.Event] = []

        def launch() -> None:
            buffers = fixture.checker.buffers
            events[:] = self.timer.gate(0), self._launch(candidate.launcher, buffers, candidate.slices)

        fixture.checker.verify(launch)
        candidate.launch_us = between(*events)

    def _series(self, fixture: Fixture, candidate: _Candidate) -> Series:
        lane, launcher, sets, offsets = self.lane, candidate.launcher, fixture.sets, [0] * len(fixture.names)
        prepared = [launcher.prepare(lane, buffers, offsets) for buffers in sets]

        def enqueue() -> cl.Event:
            turn = next(fixture.rotation)
            return launcher.enqueue(lane, sets[turn], offsets, prepared[turn], slices=candidate.slices)[0]

        return Series(enqueue, candidate.launch_us, 25.0 * len(candidate.plan.launches))

    def _time(
        self, fixture: Fixture, candidates: Sequence[_Candidate], best_us: float | None, stage: Stage
    ) -> None:
        is_cpu = self.device.is_cpu
        rounds = ROUNDS if stage is Stage.CONFIRM else 4 if is_cpu else 3
        hopeless_us = (best_us or math.inf) * (1.5 if is_cpu else 1.1)
        series: dict[Config, Series] = {}
        for turn in range(rounds):
            standing = list(self._standing(candidates))
            for place in range(len(standing)):
                candidate = standing[(turn + place) % len(standing)]
                if not self.is_spoiled:
                    with self._judging(candidate):
                        if candidate.config not in series:
                            series[candidate.config] = self._series(fixture, candidate)
                        self.timer.sample(series[candidate.config])
            fastest = min((us for each in series.values() for us in each.samples), default=0.0)
            if stage is Stage.CONFIRM:
                if turn + 1 >= _FEWEST_ROUNDS and fastest * (turn + 1) > _SAMPLING_US:
                    break
            elif fastest > hopeless_us or fastest * (turn + 1) > _SAMPLING_US / (5 if is_cpu else 50):
                break
        for candidate in self._standing(candidates):
            if timing := summarize(series[candidate.config].samples, is_cpu=is_cpu):
                candidate.result = Result(Status.OK, *timing)
                fixture.best_us = min(fixture.best_us or math.inf, timing.time_us)
            else:
                candidate.result = Result(Status.BAD_TIMER, message="the device's timer read zero")
