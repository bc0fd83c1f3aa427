"""Give each tensor of a call an array on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.device import describe
from tuner.operators import TensorInfo
from tuner.operators.tensors import check_like
from tuner.runtime.operands import info_of
from tuner.runtime.transfers import RoundTrip, new_result, upload
from tuner.runtime.workspace import Lane


class Port(NamedTuple):
    """One tensor of a configured operator."""

    name: str
    view: TensorInfo
    is_read: bool
    is_written: bool
    may_be_out: bool  # whether this input may be the very view that an output is
    keeps_transposed: bool  # whether a host array with its last axes swapped is best taken as it is

    def check(self, value: Any) -> None:
        name, view = self.name, self.view
        if value is None:
            raise TypeError(f"{name} is missing: the operator was configured with it")
        if not (
            type(value) in (np.ndarray, Array) and value.shape == view.shape and value.dtype == view.dtype
        ):
            check_like(name, info_of(name, value), view.shape, view.dtype)
        if self.is_written and not (isinstance(value, np.ndarray) and value.flags.writeable):
            raise ValueError(f"{name} is read-only, but the result is written to it")


def stage(
    lane: Lane, ports: Sequence[Port], values: list[Any], may_share: bool
) -> tuple[list[Array], RoundTrip | None]:
    """Replaces each None in `values` with a new output, which is on the device if any tensor is.

    With an output on the host there is a trip, which the call must finish once it has launched.
    """
    resident, absent, on_host, trip = None, [], [], None
    for slot, value in enumerate(values):
        if not isinstance(value, Array):
            absent.append(slot)
        elif resident is None:
            resident = value
    try:
        for slot in absent:
            port = ports[slot]
            if values[slot] is not None or port.is_read:
                port.check(values[slot])
            elif resident is None:
                values[slot] = np.empty(port.view.shape, port.view.dtype)
            else:
                values[slot] = new_result(lane, port.view.shape, port.view.dtype, resident.allocator)
                continue
            on_host.append(slot)
            if port.is_written:
                trip = RoundTrip(lane, may_share and describe(lane.device).is_cpu)
        arrays = values[:]
        for slot in on_host:
            port, value = ports[slot], values[slot]
            if trip is None:
                arrays[slot] = upload(lane, value, keep_transposed=port.keeps_transposed)
            elif port.is_written:
                is_apart = not trip.shares_memory or _is_apart(slot, ports, values)
                arrays[slot] = trip.receive(value, is_read=port.is_read, is_apart=is_apart)
            else:
                arrays[slot] = trip.send(value, keep_transposed=port.keeps_transposed)
    except cl.Error, MemoryError:
        _check_size(lane, port)
        raise
    return arrays, trip


def constant(lane: Lane, port: Port, value: Any) -> Array:
    """A tensor that is given once, on configuring."""
    return stage(lane, [port], [value], may_share=False)[0][0]


def _check_size(lane: Lane, port: Port) -> None:
    if port.view.nbytes > (most := lane.device.max_mem_alloc_size):
        raise ValueError(
            f"{port.name} has shape {port.view.shape}, which takes {port.view.nbytes:,} bytes, "
            f"but a buffer of this device holds at most {most:,}: work in parts"
        ) from None


def _is_apart(written: int, ports: Sequence[Port], values: Sequence[Any]) -> bool:
    """Whether a kernel may write this host array while it reads the others."""
    out = values[written]
    for slot, value in enumerate(values):
        is_other = slot != written and isinstance(value, np.ndarray)
        if is_other and not (value is out and ports[slot].may_be_out) and np.may_share_memory(value, out):
            return False
    return True
