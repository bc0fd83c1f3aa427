"""Check a kernel on the device: poisoned outputs, guard bytes, untouched inputs and sampled values."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tuner.operators import Check, Tensor
from tuner.operators.dtypes import HostArray
from tuner.operators.plans import ceil_div, round_up
from tuner.search.timer import measuring_kernel
from tuner.store import Status

GUARD_BYTES = 16384
# Around an input lie NaNs, which spoil what is computed from them. Around an output lie small numbers.
_INPUT_GUARD, _OUTPUT_GUARD = 0xFF, 0x2B
_POISON, _OTHER_POISON = 0xFF, 0xA5
_EVERY_BYTE = 0x01010101
_MOST_GROUPS = 2048


class Fault(Exception):
    """Ends a trial with this status."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Scan(NamedTuple):
    checksum: int
    damaged_guards: int
    poison_left: int


def host_bytes(name: str, tensor: Tensor, inputs: Mapping[str, HostArray]) -> HostArray:
    """An operator's test data for one tensor, as it goes to the device."""
    info, array = tensor.info, inputs.get(name)
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (info.shape, info.dtype):
        raise ValueError(f"the test data for {name} must be a {info.dtype} array of shape {info.shape}")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def fill(queue: cl.CommandQueue, buffer: cl.Buffer, byte: int, start: int, count: int) -> None:
    if count:
        cl.enqueue_fill_buffer(
            queue, buffer, np.full(math.gcd(4, start, count), byte, np.uint8), start, count
        )


class Probes:
    """The kernels that look at a candidate's results."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.scan, self.gather = measuring_kernel(queue, "scan"), measuring_kernel(queue, "gather")
        long, uint = np.int64, np.uint32
        self.scan.set_scalar_arg_dtypes([None, long, long, long, long, uint, uint, uint, None, uint])
        self.gather.set_scalar_arg_dtypes([None, uint, None, long, None, long])
        limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
        limits: list[Any] = [k.get_work_group_info(limit, queue.device) for k in (self.scan, self.gather)]
        self.group: int = min(256, *limits)


class _Guarded:
    """A tensor between guard bytes. It is a sub-buffer, since a kernel need not take an offset."""

    def __init__(self, context: cl.Context, tensor: Tensor) -> None:
        self.tensor, self.role = tensor, tensor.role
        self.dtype, self.nbytes = tensor.info.dtype, tensor.info.nbytes
        self.guard = _INPUT_GUARD if self.role == "in" else _OUTPUT_GUARD
        self.end = GUARD_BYTES + self.nbytes
        self.total = round_up(self.end + GUARD_BYTES, 16)
        self.whole = cl.Buffer(context, cl.mem_flags.READ_WRITE, self.total)
        self.buffer = self.whole.get_sub_region(GUARD_BYTES, max(1, self.nbytes))


class Checker:
    """One check, kept on the device so that a candidate costs a launch, a scan and one small read."""

    def __init__(self, probes: Probes, tensors: Mapping[str, Tensor], check: Check) -> None:
        self._probes, self._queue = probes, probes.queue
        self._tensors = {name: _Guarded(self._queue.context, tensor) for name, tensor in tensors.items()}
        self.buffers = [guarded.buffer for guarded in self._tensors.values()]
        self.load(check)

    def load(self, check: Check) -> None:
        """Puts a check's data and fresh guards on the device."""
        queue, context, self.check = self._queue, self._queue.context, check
        self._originals: dict[str, cl.Buffer] = {}
        for name, guarded in self._tensors.items():
            fill(queue, guarded.whole, guarded.guard, 0, guarded.total)
            if guarded.role == "out" or not guarded.nbytes:
                continue
            if guarded.role == "inout":
                self._originals[name] = cl.Buffer(context, cl.mem_flags.READ_WRITE, guarded.nbytes)
            target = self._originals.get(name, guarded.buffer)
            cl.enqueue_copy(queue, target, host_bytes(name, guarded.tensor, check.inputs))

        size = round_up(12 * len(self._tensors), 16)
        self._samples: dict[str, tuple[cl.Buffer, slice]] = {}
        for name, expected in check.expected.items():
            where, guarded = np.ascontiguousarray(expected.where, np.int64), self._tensors[name]
            if where.size:
                if not 0 <= where.min() <= where.max() < guarded.tensor.info.size:
                    raise ValueError(f"a check expects values at positions that {name} does not have")
                positions = cl.Buffer(
                    context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=where
                )
                self._samples[name] = positions, slice(size, size + where.size * guarded.dtype.itemsize)
                size = round_up(self._samples[name][1].stop, 16)
        self._findings = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
        self._found = np.zeros(size, np.uint8)
        self._accepted: dict[str, bytes] = {}
        self._intact = self._run(lambda: None, _POISON)

    def verify(self, launch: Callable[[], object]) -> None:
        """Raises a Fault unless `launch`, which runs the candidate on `buffers`, does what it should."""
        scans = self._run(launch, _POISON)
        if self._damage(scans):
            self.load(self.check)  # an earlier kernel may have done it
            scans = self._run(launch, _POISON)
            if damage := self._damage(scans):
                self.load(self.check)
                raise Fault(Status.OUT_OF_BOUNDS, damage)
        for name, (_, part) in self._samples.items():
            # Most candidates agree to the last bit, which is much quicker to see than that they are close.
            if (found := self._found[part].tobytes()) != self._accepted.get(name):
                values = np.frombuffer(found, self._tensors[name].dtype)
                if mismatch := self.check.expected[name].mismatch(values):
                    raise Fault(Status.WRONG, f"{name}: {mismatch}")
                self._accepted[name] = found
        # What looks like poison may be the right value, and then it stays when the poison changes.
        if suspects := [n for n, g in self._tensors.items() if g.role == "out" and scans[n].poison_left]:
            again = self._run(launch, _OTHER_POISON)
            for name in suspects:
                if again[name].checksum != scans[name].checksum:
                    raise Fault(Status.WRONG, f"part of {name} was left unwritten")

    def _damage(self, scans: Mapping[str, _Scan]) -> str | None:
        for name, scan in scans.items():
            if scan.damaged_guards:
                return f"it wrote outside {name}"
            if self._tensors[name].role == "in" and scan.checksum != self._intact[name].checksum:
                return f"it wrote to its input {name}"
        return None

    def _run(self, launch: Callable[[], object], poison: int) -> dict[str, _Scan]:
        queue, probes = self._queue, self._probes
        for name, guarded in self._tensors.items():
            if guarded.role == "out":
                fill(queue, guarded.buffer, poison, 0, guarded.nbytes)
            elif name in self._originals:
                cl.enqueue_copy(queue, guarded.buffer, self._originals[name], byte_count=guarded.nbytes)
        launch()
        fill(queue, self._findings, 0, 0, 12 * len(self._tensors))
        for place, guarded in enumerate(self._tensors.values()):
            vectors = guarded.total // 16
            span = round_up(ceil_div(vectors, _MOST_GROUPS), 4 * probes.group)
            probes.scan(
                *(queue, (ceil_div(vectors, span) * probes.group,), (probes.group,)),
                *(guarded.whole, vectors, span, GUARD_BYTES, guarded.end, guarded.dtype.itemsize),
                *(guarded.guard * _EVERY_BYTE, poison * _EVERY_BYTE, self._findings, 3 * place),
            )
        for name, (positions, part) in self._samples.items():
            guarded, count = self._tensors[name], self.check.expected[name].where.size
            probes.gather(
                *(queue, (round_up(count, probes.group),), (probes.group,)),
                *(guarded.buffer, guarded.dtype.itemsize, positions, count, self._findings, part.start),
            )
        cl.enqueue_copy(queue, self._found, self._findings)
        counters = self._found[: 12 * len(self._tensors)].view(np.uint32).reshape(-1, 3).tolist()
        return {name: _Scan(*row) for name, row in zip(self._tensors, counters, strict=True)}
