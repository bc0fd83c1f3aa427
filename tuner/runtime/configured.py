"""An operator, configured once and then called many times. Every public class is one of these."""

import logging
import pickle
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array

from tuner.device import BuildError, Device, default_queue, describe
from tuner.operators import Config, Operator, Plan, TensorInfo
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import check_like
from tuner.runtime import aliasing, operands, recording, staging
from tuner.runtime.events import awaited, can_owe, note_written
from tuner.runtime.launcher import Launcher, Prepared
from tuner.runtime.operands import OFFSET_PERIOD_BYTES, Operand, Quantized
from tuner.runtime.pool import PooledArray
from tuner.runtime.staging import Port
from tuner.runtime.workspace import Lane, lane_of
from tuner.tables import Choice, TableSource, choices
from tuner.tables.lookup import no_choice

_log = logging.getLogger("tuner")
_KEPT_BINDINGS = 64
_MOST_REFUSALS, _FIRST_OF_A_FAMILY = 16, 3

Views = Mapping[str, TensorInfo]
Quantizations = list[Quantization | None] | None  # of a call's tensors, if any has one


class _Binding(NamedTuple):
    """All that one layout of the arrays needs on one device."""

    problem: Any
    choice: Choice
    launcher: Launcher
    prepared: Prepared


class Configured[P]:
    """Shapes and dtypes are fixed here. A call may bring other strides, offsets, scales and queues.

    `views` describes every tensor, and `problem_of` checks such descriptions and gives their problem.
    `outputs` are written, and those in `updated` are read first. `in_place` inputs may be the very view
    that an output is. `constants` are the last of `views`: they are given now, and calls leave them out.
    """

    _keeps_transposed = False  # whether a host array with its last axes swapped is best taken as it is
    _takes_any_address = True  # on a CPU, so that its kernels can work on host arrays where they lie

    def __init__(
        self,
        operator: Operator[P],
        views: Views,
        problem_of: Callable[[Views], P],
        *,
        outputs: Collection[str] = ("out",),
        updated: Collection[str] = (),
        in_place: Collection[str] = (),
        constants: Mapping[str, Operand] = frozendict(),
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        if not isinstance(config, Config | None):
            raise TypeError(f"config is a {type(config).__name__}, but must be a tuner.Config")
        self.operator = operator
        self._views, self._names, self._problem_of = views, list(views), problem_of
        self._outputs = [self._names.index(name) for name in outputs]
        self._ports = [
            Port(
                name,
                view,
                is_read=name in updated or name not in outputs,
                is_written=name in outputs,
                may_be_out=name in in_place,
                keeps_transposed=self._keeps_transposed,
            )
            for name, view in views.items()
        ]
        self._config, self._table = config, table
        self.problem = self._checked_problem(views)

        lane = lane_of(queue or default_queue())
        self.queue = lane.queue
        self._constants = [
            staging.constant(lane, port, operands.values_of(constants[port.name]))
            for port in self._ports
            if port.name in constants
        ]
        self._bindings_by_problem: dict[Hashable, _Binding] = {}
        self._prepared: dict[Hashable, Prepared] = {}
        self._binding_lock = threading.Lock()
        first = self._bind(lane, self.problem)
        self.choice = first.choice
        self._bindings = {_key_of_views(lane, views, len(views) - len(constants)): first}
        # Most calls repeat the last. Its lane is not kept alive, or a dropped queue's memory would be too.
        self._last: tuple[list[object], weakref.ref[Lane], list[int], _Binding] | None = None

    def _run(self, given: Sequence[Any], queue: cl.CommandQueue | None) -> Sequence[Any]:
        """Takes the tensors in order, with None for an output to allocate. Gives each output in its slot."""
        for array in given:
            if not isinstance(array, Array):
                return self._run_mixed(given, queue)
        self._enqueue(given, queue or given[0].queue or operands.queue_of(*given) or self.queue, None)
        return given

    def _run_mixed(self, given: Sequence[Any], queue: cl.CommandQueue | None) -> Sequence[Any]:
        """Unwraps quantized tensors, allocates outputs, and has host arrays moved."""
        values = [*given]
        quantizations: Quantizations = None
        for slot, operand in enumerate(given):
            if isinstance(operand, Quantized):
                quantizations = quantizations or [None] * len(given)
                values[slot], quantizations[slot] = operand.values, operand.quantization
        lane = lane_of(queue or operands.queue_of(*values) or self.queue)

        arrays, trip = staging.stage(lane, self._ports, values, self._takes_any_address)
        if trip is None:
            self._enqueue(arrays, lane.queue, quantizations)
        else:
            try:
                self._enqueue(arrays, lane.queue, quantizations)
                trip.finish()
            except cl.Error, KeyboardInterrupt:
                lane.queue.finish()  # nothing may still be using the caller's memory
                raise

        for slot in self._outputs:
            if given[slot] is not None:
                values[slot] = given[slot]
            elif scaled := self._ports[slot].view.quantization:
                values[slot] = Quantized(values[slot], scaled.scale, scaled.zero_point)
        return values

    def _enqueue(self, given: Sequence[Array], queue: cl.CommandQueue, quantizations: Quantizations) -> None:
        arrays = [*given, *self._constants] if self._constants else given
        layout: list[object] = [queue, quantizations]
        buffers = []
        for array in arrays:
            layout += array.shape, array.strides, array.dtype, array.offset, array.context
            buffers.append(array.buffer_for(queue) if type(array) is PooledArray else array.base_data)
        last = self._last
        if last is None or layout != last[0] or (lane := last[1]()) is None:
            lane = lane_of(queue)
            last = self._last = layout, weakref.ref(lane), *self._look_up(arrays, lane, quantizations)
        _, _, offsets, (problem, _, launcher, prepared) = last

        needs_event = False
        for slot in self._outputs:
            needs_event |= not can_owe(arrays[slot], lane)
            if buffers.count(buffers[slot]) > 1:
                self._check_overlap(arrays, buffers, slot)
        wait_for = awaited(arrays, lane)
        done = launcher.enqueue(lane, buffers, offsets, prepared, wait_for, 1, needs_event)
        for slot in self._outputs:
            note_written(arrays[slot], lane, wait_for, done)
        if recording.active:
            recording.count_call(self.operator.name, problem)

    def _look_up(
        self, arrays: Sequence[Array], lane: Lane, quantizations: Quantizations
    ) -> tuple[list[int], _Binding]:
        """The arrays' offsets in elements, and their binding."""
        layouts = [(a.shape, a.strides, a.dtype, a.offset % OFFSET_PERIOD_BYTES, a.context) for a in arrays]
        key = lane.place, tuple(quantizations or ()), *layouts
        if (binding := self._bindings.get(key)) is None:
            views = self._views_of(lane, arrays, quantizations or ())
            binding = self._bind(lane, self._checked_problem(views))
            _remember(self._bindings, key, binding)
        return [array.offset // array.dtype.itemsize for array in arrays], binding

    def _views_of(
        self, lane: Lane, arrays: Sequence[Array], quantizations: Sequence[Quantization | None]
    ) -> Views:
        given = dict(zip(self._names, quantizations, strict=False))
        views = {}
        for (name, configured), array in zip(self._views.items(), arrays, strict=True):
            if array.context != lane.context:
                raise ValueError(f"{name} belongs to another OpenCL context than the queue does")
            view = operands.info_of(name, array)
            check_like(name, view, configured.shape, configured.dtype)
            if given.get(name) and not configured.quantization:
                raise TypeError(f"{name} is quantized, but the operator was configured with a plain tensor")
            views[name] = replace(view, quantization=given.get(name) or configured.quantization)
        return views

    def _check_overlap(self, arrays: Sequence[Array], buffers: Sequence[Any], written: int) -> None:
        out_name, out = self._names[written], arrays[written]
        for port, array, buffer in zip(self._ports, arrays, buffers, strict=True):
            if port.name != out_name and buffer == buffers[written]:
                aliasing.check_apart(out_name, out, port.name, array, may_be_out=port.may_be_out)

    def _checked_problem(self, views: Views) -> P:
        for slot in self._outputs:
            aliasing.check_writable(self._names[slot], views[self._names[slot]])
        return self._problem_of(views)

    def _bind(self, lane: Lane, problem: P) -> _Binding:
        with self._binding_lock:
            if (binding := self._bindings_by_problem.get((lane.place, problem))) is None:
                binding = self._build(lane, problem)
                _remember(self._bindings_by_problem, (lane.place, problem), binding)
        return binding

    def _build(self, lane: Lane, problem: P) -> _Binding:
        candidates = self._choices(problem, describe(lane.device))
        choice, plan, launcher = first_accepted(lane, self.operator, problem, candidates, self._names)
        if not plan.preparation:
            return _Binding(problem, choice, launcher, Prepared())
        # Other scales, or another view of the result, need not prepare the same thing again.
        key = lane.place, pickle.dumps(plan.preparation)
        prepared = self._prepared.get(key) or self._prepare(lane, launcher)
        self._prepared = {key: prepared}
        return _Binding(problem, choice, launcher, prepared)

    def _choices(self, problem: P, device: Device) -> Iterator[Choice]:
        if self._config is None:
            return choices(self.operator, problem, device, self._table)
        if mismatch := self.operator.family(self._config).mismatch(self._config):
            raise ValueError(f"config: {mismatch}")
        if not self.operator.admits(problem, self._config, device):
            raise ValueError(f"config {self._config} is not valid for this problem on {device.identity}")
        return iter([Choice(self._config, "given")])

    def _prepare(self, lane: Lane, launcher: Launcher) -> Prepared:
        absent = len(self._names) - len(self._constants)
        buffers = [None] * absent + [array.base_data for array in self._constants]
        offsets = [0] * absent + [array.offset // array.dtype.itemsize for array in self._constants]
        return launcher.prepare(
            lane, buffers, offsets, [e for array in self._constants for e in array.events]
        )


def first_accepted[P](
    lane: Lane, operator: Operator[P], problem: P, candidates: Iterator[Choice], names: Sequence[str]
) -> tuple[Choice, Plan, Launcher]:
    """Builds the candidates in turn until the driver accepts one. `names` orders the launcher's tensors."""
    device = describe(lane.device)
    refusals = []
    for choice in islice(_taking_turns(candidates), _MOST_REFUSALS):
        plan = operator.plan(problem, choice.config, device)
        try:
            return choice, plan, Launcher(lane, plan, names)
        except BuildError as error:
            _log.info("%s refused %s: %s", device.identity, choice.config, error)
            refusals.append(error)
    raise refusals[0] if refusals else no_choice(operator, problem, device)


def _taking_turns(candidates: Iterator[Choice]) -> Iterator[Choice]:
    """A driver may refuse a whole family, so all but the first few of each wait until the end."""
    counts, waiting = Counter[str](), []
    for choice in candidates:
        counts[choice.config.family] += 1
        if counts[choice.config.family] <= _FIRST_OF_A_FAMILY:
            yield choice
        else:
            waiting.append(choice)
    yield from waiting


def _key_of_views(lane: Lane, views: Views, passed: int) -> Hashable:
    """The key that arrays will have if they are as described. A call passes the first `passed` of them."""
    quantizations = tuple(view.quantization for view in views.values())[:passed]
    layouts = []
    for view in views.values():
        size = view.dtype.itemsize
        strides, offset = tuple(size * stride for stride in view.strides), size * view.offset
        layouts.append((view.shape, strides, view.dtype, offset % OFFSET_PERIOD_BYTES, lane.context))
    return lane.place, quantizations if any(quantizations) else (), *layouts


def _remember(bindings: dict[Hashable, _Binding], key: Hashable, binding: _Binding) -> None:
    if len(bindings) >= _KEPT_BINDINGS:
        bindings.clear()
    bindings[key] = binding
