"""Run a launch plan. Tuning and calling both go through here, so what is timed is what ships."""

import math
import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tuner.device import BuildError, build
from tuner.device.kernels import lease_kernel, set_value
from tuner.operators import Launch, Offset, Plan
from tuner.operators.plans import ceil_div
from tuner.runtime.eventless import EventlessLaunch
from tuner.runtime.events import unfinished
from tuner.runtime.workspace import Lane, allocate

_pack_offset = struct.Struct("q").pack


class LimitError(BuildError):
    """A kernel compiled, but needs more of the device than there is."""


class Prepared(NamedTuple):
    """What a plan's preparation leaves behind, and the events that say when it is there."""

    memory: Sequence[cl.MemoryObject] = ()
    ready: list[cl.Event] | None = None


class _Step:
    """One launch, with its own kernel object, on which every argument that never changes is set."""

    def __init__(self, lane: Lane, launch: Launch, slots: Sequence[str], folder: Path | None) -> None:
        self.launch = launch
        program = build(lane.context, lane.device, launch.program, folder)
        self.kernel = lease_kernel(program, launch.kernel, self)
        self._check(lane.device)
        self.eventless = EventlessLaunch(self.kernel, launch)
        self.memory_arguments: list[tuple[int, int]] = []
        self.offset_arguments: list[tuple[int, int]] = []
        for index, argument in enumerate(launch.arguments):
            if isinstance(argument, str | Offset):
                name = argument if isinstance(argument, str) else argument.tensor
                if name not in slots:
                    raise ValueError(f"kernel {launch.kernel}: {name!r} is none of {', '.join(slots)}")
                bound = self.memory_arguments if isinstance(argument, str) else self.offset_arguments
                bound.append((index, slots.index(name)))
            elif argument is None:
                self.kernel.set_arg(index, None)
            else:
                set_value(self.kernel, index, np.asarray(argument).tobytes())

    def _check(self, device: cl.Device) -> None:
        name, items = self.launch.kernel, math.prod(self.launch.local_size)
        if (given := len(self.launch.arguments)) != self.kernel.num_args:
            raise ValueError(
                f"kernel {name} takes {self.kernel.num_args} arguments, but its plan has {given}"
            )
        # Asked now because some drivers abort on a launch that exceeds these.
        info = cl.kernel_work_group_info
        local = self.kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        # An edited binary is outside the limit that OpenCL reports, and was held to the real one on loading.
        if local > device.local_mem_size and not self.launch.program.binary_edits:
            raise LimitError(f"{name} needs {local} bytes of local memory, of {device.local_mem_size}")
        most = self.kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        required = math.prod(self.kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device))
        # NVIDIA reports 256 for every kernel, and compiles to fit the size that one requires.
        if items > most and not (items == required and "cl_nv_device_attribute_query" in device.extensions):
            raise LimitError(f"{name} was built for work-groups of at most {most} items, not {items}")

    def enqueue_slices(self, queue: cl.CommandQueue, slices: int, wait_for: Sequence[cl.Event]) -> cl.Event:
        *others, length = self.launch.global_size
        group = self.launch.local_size
        stride = ceil_div(length // group[-1], slices) * group[-1]
        for start in range(0, length, stride):
            size, offset = (*others, min(stride, length - start)), (*(0 for _ in others), start)
            event = cl.enqueue_nd_range_kernel(queue, self.kernel, size, group, offset, wait_for)
            event.wait()  # or the driver may submit the slices as one job
        return event


class Launcher:
    """A plan, built for one device. Any thread may enqueue it, on any queue of that context and device.

    `tensors` names the buffers that each call passes, in order. Binaries are cached in `folder`.
    """

    def __init__(self, lane: Lane, plan: Plan, tensors: Sequence[str], folder: Path | None = None) -> None:
        named = {a for launch in plan.preparation for a in launch.arguments if isinstance(a, str)}
        self._kept = {name: need for name, need in plan.workspace.items() if name in named}
        borrowed = {name: need for name, need in plan.workspace.items() if name not in named}
        self._borrowed = list(borrowed.values())
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        self._constants = [cl.Buffer(lane.context, flags, hostbuf=data) for data in plan.constants.values()]
        slots = [*tensors, *plan.constants, *self._kept, *borrowed]
        self._preparation, self._launches = (
            [_Step(lane, launch, slots, folder) for launch in launches if all(launch.global_size)]
            for launches in (plan.preparation, plan.launches)
        )
        self._tensors = tensors
        self._offsets: Sequence[int] | None = None
        self._lock = threading.Lock()

    def prepare(
        self, lane: Lane, buffers: Sequence[Any], offsets: Sequence[int], wait_for: Sequence[cl.Event] = ()
    ) -> Prepared:
        """Runs the plan's preparation, which reads only the tensors that never change."""
        kept = [allocate(lane.context, need) for need in self._kept.values()]
        if not self._preparation:
            return Prepared(kept)
        ready = self._run(self._preparation, lane, [*buffers, *self._constants, *kept], offsets, wait_for)
        lane.queue.flush()  # other queues may wait for it
        return Prepared(kept, list(ready))

    def enqueue(
        self,
        lane: Lane,
        buffers: Sequence[Any],
        offsets: Sequence[int],
        prepared: Prepared,
        wait_for: Sequence[cl.Event] = (),
        slices: int = 1,
        needs_event: bool = True,
    ) -> Sequence[cl.Event]:
        """Gives the last launch's event, if it needs one.

        With `slices`, launches that allow it are cut up and waited for.
        """
        memory = [*buffers, *self._constants, *prepared.memory]
        if prepared.ready:
            wait_for = [*wait_for, *unfinished(prepared.ready)]
        if not self._borrowed:
            return self._run(self._launches, lane, memory, offsets, wait_for, slices, needs_event)
        with lane.lock:
            memory += lane.borrow(self._borrowed)
            done = self._run(
                self._launches, lane, memory, offsets, [*wait_for, *lane.last_use], slices, needs_event
            )
            if not lane.is_in_order:
                lane.last_use = list(done)
        return done

    def _run(
        self,
        steps: Sequence[_Step],
        lane: Lane,
        memory: Sequence[Any],
        offsets: Sequence[int],
        wait_for: Sequence[cl.Event],
        slices: int = 1,
        needs_event: bool = True,
    ) -> Sequence[cl.Event]:
        queue = lane.queue
        if not steps:
            return [cl.enqueue_marker(queue, wait_for or None)]
        with self._lock:
            if offsets != self._offsets:
                self._set_offsets(offsets)
            for step in steps:
                kernel, launch = step.kernel, step.launch
                for index, slot in step.memory_arguments:
                    kernel.set_arg(index, memory[slot])
                if slices > 1 and launch.sliceable:
                    wait_for = [step.enqueue_slices(queue, slices, wait_for)]
                elif lane.is_in_order and not (needs_event and step is steps[-1]):
                    step.eventless.enqueue(lane, wait_for)
                    wait_for = ()
                else:
                    sizes = launch.global_size, launch.local_size
                    wait_for = [cl.enqueue_nd_range_kernel(queue, kernel, *sizes, None, wait_for)]
        return wait_for

    def _set_offsets(self, offsets: Sequence[int]) -> None:
        self._offsets = None
        for step in (*self._preparation, *self._launches):
            told = {slot for _, slot in step.offset_arguments}
            for _, slot in step.memory_arguments:
                if slot < len(offsets) and offsets[slot] and slot not in told:
                    raise ValueError(
                        f"{self._tensors[slot]} is a view with an offset, which kernel {step.launch.kernel} "
                        "does not take: pass an array that starts at its buffer's start"
                    )
            for index, slot in step.offset_arguments:
                set_value(step.kernel, index, _pack_offset(offsets[slot]))
        self._offsets = offsets
