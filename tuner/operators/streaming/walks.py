"""The host's side of kernels/streaming/walk.h: how tensors lie along the flat order of a result."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.contract import Operator
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config, Family, Value, kernel_source
from tuner.operators.plans import Argument, Launch, Offset, Plan, ceil_div
from tuner.operators.tensors import MAX_RANK, dense_strides, merge_axes

_PARAMETERS = {
    "vector_words": (1, 2, 4, 8, 16),
    "vectors_per_item": (1, 2, 4, 8),
    "group_size": (1, 32, 64, 128, 256),
}
_WIDEST_GPU_LOAD = 4  # words
_ITEMS_TO_FILL_A_UNIT = 2048
_VECTORS_IN_A_LONG_ROW = 8  # so that few of them cross its end
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint"}


class Placement(NamedTuple):
    """Where one tensor has the result's elements. Of `offset`, only the alignment matters."""

    strides: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True)
class Walk:
    """A result's shape with its axes merged, and each tensor's placement. The result's own is first."""

    shape: tuple[int, ...]
    placements: tuple[Placement, ...]

    @classmethod
    def of(cls, shape: Sequence[int], *placements: Placement) -> Walk:
        if (count := math.prod(shape)) <= 1:
            return cls((count,), tuple(Placement((1,)) for _ in placements))
        in_memory_order = sorted(range(len(shape)), key=lambda axis: -abs(placements[0].strides[axis]))
        merged, strides = merge_axes(
            [shape[axis] for axis in in_memory_order],
            [[placement.strides[axis] for axis in in_memory_order] for placement in placements],
        )
        return cls(merged, tuple(Placement(s, p.offset) for s, p in zip(strides, placements, strict=True)))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def index_bits(self) -> int:
        reaches = (
            sum(abs(stride) * size for stride, size in zip(placement.strides, self.shape, strict=True))
            for placement in self.placements
        )
        return 32 if max(self.count, *reaches) < 2**31 else 64

    def access(self, tensor: int, width: int, device: Device, *other_strides: int) -> str:
        """Which of walk.h's ways reads or writes this tensor in vectors of `width` elements."""
        strides, offset = self.placements[tensor]
        *outer, step = strides
        aligned = device.is_cpu or not any(n % width for n in (offset, *other_strides))
        if aligned and strides == dense_strides(self.shape):
            return "FLAT"
        if step not in (0, 1) or (outer and self.shape[-1] < width):
            return "SCATTERED"
        whole_rows = not outer or self.shape[-1] % width == 0
        if step == 0:
            return "REPEAT" if whole_rows else "SPLIT_REPEAT"
        if whole_rows and aligned and (device.is_cpu or not any(stride % width for stride in outer)):
            return "RUN"
        # A GPU loads a misaligned run with its neighbours, which another item may be writing in place.
        in_step_with_result = tensor and (strides, offset) == self.placements[0]
        return "SCATTERED" if in_step_with_result and not device.is_cpu else "SPLIT_RUN"

    def arguments(self, names: Sequence[str | None]) -> list[Argument]:
        """A shape_t, then each tensor's pointer, offset and strides_t. None stands for no tensor."""
        bits = self.index_bits

        def fields(*arrays: Sequence[int], first: Sequence[int]) -> HostArray:
            padded = [n for array in arrays for n in (*array, *[0] * (MAX_RANK - 1 - len(array)))]
            return np.array([n % 2**bits for n in (*first, *padded)], f"uint{bits}")

        # These divide every index below 2^(bits - 1) exactly (Granlund and Montgomery, 1994).
        divisors = dense_strides(self.shape)[-2::-1]
        shifts = [(divisor - 1).bit_length() - 1 for divisor in divisors]
        multipliers = [ceil_div(1 << (bits + s), d) for s, d in zip(shifts, divisors, strict=True)]
        arguments: list[Argument] = [fields(multipliers, shifts, first=(self.count, self.shape[-1]))]
        for name, (strides, _) in zip(names, self.placements, strict=True):
            jumps = [strides[k - 1] - strides[k] * self.shape[k] for k in range(len(strides) - 1, 0, -1)]
            arguments += name, Offset(name) if name else np.int64(0), fields(jumps, first=strides[-1:])
        return arguments


def walk_family(path: str) -> Family:
    return Family("walk", kernel_source(path), _PARAMETERS, run_time=("group_size",))


def vector_width(problem: Any, config: Config) -> int:
    """How many elements a vector holds."""
    return int(config.vector_words * 4 // dtypes.to_numpy(problem.dtype).itemsize)


def check_key(problem: Any, allowed: Sequence[str], sizes: Sequence[str]) -> None:
    if problem.dtype not in allowed:
        raise ValueError(f"dtype is {problem.dtype!r}, but must be one of {', '.join(allowed)}")
    for name in sizes:
        if getattr(problem, name) < 0:
            raise ValueError(f"{name} is {getattr(problem, name)}, but must not be negative")


class WalkingOperator[P](Operator[P]):
    """An operator of one launch, whose kernel includes walk.h. Its problems have a `dtype`."""

    @abstractmethod
    def walk(self, problem: P) -> Walk: ...

    def valid(self, problem: P, config: Config, device: Device) -> bool:
        if device.is_cpu:
            return bool(config.vectors_per_item <= 2)
        return bool(config.vector_words <= _WIDEST_GPU_LOAD)

    def admits(self, problem: P, config: Config, device: Device) -> bool:
        """As Operator.admits, but without making the plan."""
        largest = min(device.max_group_items, device.max_group_shape[0])
        return self.declares(config) and self.valid(problem, config, device) and config.group_size <= largest

    def candidates(self, problem: P, device: Device) -> Sequence[Config]:
        default = self.default(problem, device)
        return [c for c in super().candidates(problem, device) if c.group_size > 1 or c == default]

    def defaults(self, problem: P, device: Device) -> Iterator[Config]:
        config = Config("walk", vector_words=1, vectors_per_item=1, group_size=1)
        walk = self.walk(problem)
        # A CPU runs its work-items in a loop, whose cost two of its own vectors at a time share.
        widest = max(2 * device.vector_floats, 8) if device.is_cpu else _WIDEST_GPU_LOAD
        for words in _PARAMETERS["vector_words"]:
            wider = config.replace(vector_words=words)
            if words <= widest and _suits(walk, vector_width(problem, wider), device):
                config = wider
        vectors = walk.count // vector_width(problem, config)
        if not device.is_cpu and vectors >= 2 * _ITEMS_TO_FILL_A_UNIT * device.compute_units:
            config = config.replace(vectors_per_item=2)
        for size in reversed(_PARAMETERS["group_size"]):
            yield config.replace(group_size=size)

    def features(self, problem: P, config: Config, device: Device) -> Sequence[float]:
        per_group = vector_width(problem, config) * config.vectors_per_item * config.group_size
        groups_per_unit = max(1, self.walk(problem).count) / per_group / device.compute_units
        return math.log2(config.vector_words * config.vectors_per_item), math.log2(groups_per_unit)

    def _plan(
        self,
        kernel: str,
        problem: Any,
        config: Config,
        device: Device,
        arguments: Sequence[Argument],
        **defines: Value,
    ) -> Plan:
        walk, width = self.walk(problem), vector_width(problem, config)
        program = self.families[0].program(
            config,
            ELEMENT=_UNSIGNED[dtypes.to_numpy(problem.dtype).itemsize],
            RANK=len(walk.shape),
            INDEX="uint" if walk.index_bits == 32 else "ulong",
            DISTANCE="int" if walk.index_bits == 32 else "long",
            ANY_ALIGNMENT=device.is_cpu,
            OUT_ACCESS=walk.access(0, width, device),
            **defines,
        )
        vectors, tail = divmod(walk.count, width)
        items = max(ceil_div(vectors, config.vectors_per_item), tail)
        return Plan([Launch(program, kernel, arguments, (items,), (config.group_size,), sliceable=True)])


def _suits(walk: Walk, width: int, device: Device) -> bool:
    """Whether vectors this wide are likely to beat narrower ones."""
    if device.is_cpu:
        columns = walk.shape[-1]
        return len(walk.shape) == 1 or columns % width == 0 or columns >= _VECTORS_IN_A_LONG_ROW * width
    # Neighbouring items should touch neighbouring memory.
    strided = any(placement.strides[-1] not in (0, 1) for placement in walk.placements)
    return not strided and walk.access(0, width, device) in ("FLAT", "RUN")
