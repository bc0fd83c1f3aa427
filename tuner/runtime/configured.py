"""An operator, configured once and then called many times. Every public class is one of these."""

import logging
import pickle
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Generic, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.device import BuildError, Device, default_queue, describe
from tuner.operators import Config, Operator, Plan, TensorInfo
from tuner.operators.problems import P
from tuner.operators.quantization import Quantization
from tuner.operators.tensors import check_like
from tuner.runtime import aliasing, operands, recording
from tuner.runtime.events import awaited, can_owe, note_written
from tuner.runtime.launcher import Launcher, Prepared
from tuner.runtime.operands import OFFSET_PERIOD_BYTES, Operand, Quantized
from tuner.runtime.workspace import Lane, lane_of
from tuner.tables import Choice, TableSource, choices
from tuner.tables.lookup import no_choice

_log = logging.getLogger("tuner")
_KEPT_BINDINGS = 64
_MOST_REFUSALS = 16

Views = Mapping[str, TensorInfo]


class _Binding(NamedTuple):
    """All that one layout of the arrays needs on one device."""

    problem: Any
    choice: Choice
    launcher: Launcher
    prepared: Prepared


class Configured(Generic[P]):
    """Shapes and dtypes are fixed here. A call may bring other strides, offsets, scales and queues.

    `views` describes every tensor, and `problem_of` checks such descriptions and gives their problem.
    `outputs` are written, and those in `updated` are read first. `in_place` inputs may be the very view
    that an output is. `constants` are the last of `views`: they are given now, and calls leave them out.
    """

    _keeps_transposed = False  # whether a host array with its last axes swapped is best uploaded as it is

    def __init__(
        self,
        operator: Operator[P],
        views: Views,
        problem_of: Callable[[Views], P],
        *,
        outputs: Collection[str] = ("out",),
        updated: Collection[str] = (),
        in_place: Collection[str] = (),
        constants: Mapping[str, Operand] = {},
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        if not isinstance(config, Config | None):
            raise TypeError(f"config is a {type(config).__name__}, but must be a tuner.Config")
        self.operator = operator
        self.queue = lane_of(queue or default_queue()).queue
        self._views, self._names, self._problem_of = views, list(views), problem_of
        self._outputs = [self._names.index(name) for name in outputs]
        self._updated, self._in_place = updated, in_place
        self._config, self._table = config, table
        self._constants = [
            self._on_device(name, operands.values_of(value), self.queue) for name, value in constants.items()
        ]
        self._bindings: dict[Hashable, _Binding] = {}
        self._bindings_by_problem: dict[Hashable, _Binding] = {}
        self._prepared: dict[Hashable, Prepared] = {}
        self._binding_lock = threading.Lock()
        first = self._bind(lane_of(self.queue), views)
        self.problem: P = first.problem
        self.choice = first.choice

    def _run(self, given: Sequence[Any], queue: cl.CommandQueue | None) -> Sequence[Any]:
        """Takes the tensors in order, with None for an output to allocate. Gives them back, filled in."""
        for array in given:
            if not isinstance(array, Array):
                return self._run_staged(given, queue)
        self._enqueue(given, queue or given[0].queue or operands.queue_of(*given) or self.queue, None)
        return given

    def _run_staged(self, given: Sequence[Any], queue: cl.CommandQueue | None) -> Sequence[Any]:
        """Moves host arrays to the device and back, allocates outputs, and unwraps quantized tensors."""
        queue = lane_of(queue or operands.queue_of(*given) or self.queue).queue
        values = [operands.values_of(operand) for operand in given]
        resident = next((value for value in values if isinstance(value, Array)), None)
        arrays = [
            self._on_device(name, value, queue, resident)
            for name, value in zip(self._names, values, strict=False)
        ]
        quantizations = tuple(getattr(operand, "quantization", None) for operand in given)
        self._enqueue(arrays, queue, quantizations)

        results = list(given)
        for slot in self._outputs:
            if isinstance(values[slot], np.ndarray):
                operands.download(arrays[slot], values[slot])
            elif values[slot] is None:
                results[slot] = operands.download(arrays[slot]) if resident is None else arrays[slot]
                if quantization := self._views[self._names[slot]].quantization:
                    results[slot] = Quantized(results[slot], quantization.scale, quantization.zero_point)
        return results

    def _on_device(
        self, name: str, value: Any, queue: cl.CommandQueue, resident: Array | None = None
    ) -> Array:
        if isinstance(value, Array):
            return value
        view, is_output = self._views[name], self._names.index(name) in self._outputs
        is_read = not is_output or name in self._updated
        if value is None and is_read:
            raise TypeError(f"{name} is missing: the operator was configured with it")
        if value is not None:
            check_like(name, operands.info_of(name, value), view.shape, view.dtype)
            if is_output and not (isinstance(value, np.ndarray) and value.flags.writeable):
                raise ValueError(f"{name} is read-only, but the result is written to it")
        try:
            if is_read:
                keep_transposed = self._keeps_transposed and not is_output
                return operands.upload(queue, np.asarray(value), keep_transposed=keep_transposed)
            allocator = None if resident is None else resident.allocator
            return Array(queue, view.shape, view.dtype, allocator=allocator)
        except cl.LogicError as error:
            if error.code != cl.status_code.INVALID_BUFFER_SIZE:
                raise
            raise ValueError(
                f"{name} has shape {view.shape}, which takes {view.nbytes:,} bytes, but a buffer of this "
                f"device holds at most {queue.device.max_mem_alloc_size:,}: work in parts"
            ) from None

    def _enqueue(
        self,
        given: Sequence[Array],
        queue: cl.CommandQueue,
        quantizations: Sequence[Quantization | None] | None,
    ) -> None:
        lane = lane_of(queue)
        arrays = [*given, *self._constants]
        key: list[Hashable] = [lane.place, quantizations]
        buffers, offsets = [], []
        wait_for: list[cl.Event] = []
        for array in arrays:
            dtype, offset = array.dtype, array.offset
            key += array.shape, array.strides, dtype, offset % OFFSET_PERIOD_BYTES, array.context
            buffers.append(array.base_data)
            offsets.append(offset and offset // dtype.itemsize)
            wait_for += awaited(array, lane)
        binding = self._bindings.get(tuple(key))
        if binding is None:
            binding = self._bind(lane, self._views_of(lane, arrays, quantizations or ()))
            _remember(self._bindings, tuple(key), binding)
        needs_event = False
        for slot in self._outputs:
            needs_event |= not can_owe(arrays[slot], lane)
            if buffers.count(buffers[slot]) > 1:
                self._check_overlap(arrays, slot)
        done = binding.launcher.enqueue(lane, buffers, offsets, binding.prepared, wait_for, 1, needs_event)
        for slot in self._outputs:
            note_written(arrays[slot], lane, wait_for, done)
        if recording.active:
            recording.count_call(self.operator.name, binding.problem)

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

    def _check_overlap(self, arrays: Sequence[Array], written: int) -> None:
        out = arrays[written]
        for slot, (name, array) in enumerate(zip(self._names, arrays, strict=True)):
            if slot == written or array.base_data != out.base_data or not (out.size and array.size):
                continue
            if name in self._in_place and aliasing.same_elements(array, out):
                continue
            if aliasing.overlap(array, out):
                mend = "be that very view or lie apart" if name in self._in_place else "lie apart"
                raise ValueError(f"{self._names[written]} overlaps {name}, but must {mend} from it")

    def _bind(self, lane: Lane, views: Views) -> _Binding:
        for slot in self._outputs:
            aliasing.check_writable(self._names[slot], views[self._names[slot]])
        problem = self._problem_of(views)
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


def first_accepted(
    lane: Lane, operator: Operator[P], problem: P, candidates: Iterator[Choice], names: Sequence[str]
) -> tuple[Choice, Plan, Launcher]:
    """Builds the candidates in turn until the driver accepts one. `names` orders the launcher's tensors."""
    device = describe(lane.device)
    refusals = []
    for choice in islice(candidates, _MOST_REFUSALS):
        plan = operator.plan(problem, choice.config, device)
        try:
            return choice, plan, Launcher(lane, plan, names)
        except BuildError as error:
            _log.info("%s refused %s: %s", device.identity, choice.config, error)
            refusals.append(error)
    raise refusals[0] if refusals else no_choice(operator, problem, device)


def _remember(bindings: dict[Hashable, _Binding], key: Hashable, binding: _Binding) -> None:
    if len(bindings) >= _KEPT_BINDINGS:
        bindings.clear()
    bindings[key] = binding
