"""Launch plans: plain data that says how to run one configuration on one problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tuner.device import Device, Program
from tuner.operators.dtypes import HostArray


class Offset(NamedTuple):
    """A `long` argument: how many elements into its buffer a tensor starts."""

    tensor: str


# A name stands for the buffer or image of a tensor, a workspace or a constant; None is a null pointer.
# numpy values go by value, an array as one OpenCL vector or struct.
Argument = str | Offset | np.generic | HostArray | None


@dataclass(frozen=True)
class Launch:
    """One kernel launch. The global size is rounded up to whole work-groups."""

    program: Program
    kernel: str
    arguments: Sequence[Argument]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    # The kernel finds its work by get_global_id() alone, so a long launch can be cut along its last axis.
    sliceable: bool = False

    def __post_init__(self) -> None:
        if not 1 <= len(self.global_size) == len(self.local_size) <= 3:
            raise ValueError(
                f"kernel {self.kernel}: global_size {self.global_size} and local_size {self.local_size} "
                "must have the same number of axes, one to three"
            )
        for argument in self.arguments:
            if not isinstance(argument, str | Offset | np.generic | np.ndarray | None):
                raise TypeError(
                    f"kernel {self.kernel}: the argument {argument!r} needs its C type, "
                    "as in np.int32(...) or np.float32(...)"
                )
        rounded = tuple(map(round_up, self.global_size, self.local_size, strict=True))
        object.__setattr__(self, "global_size", rounded)


class Scratch(NamedTuple):
    """A buffer that one launch writes and a later one reads."""

    nbytes: int


class Image(NamedTuple):
    """An RGBA image of unsigned integers, which holds the bits of four elements in each pixel."""

    width: int
    height: int
    channel_bytes: int

    @property
    def nbytes(self) -> int:
        return self.width * self.height * 4 * self.channel_bytes


@dataclass(frozen=True)
class Plan:
    """`launches` run in order on every call; `preparation` runs once, and its workspace is kept."""

    launches: Sequence[Launch]
    preparation: Sequence[Launch] = ()
    workspace: Mapping[str, Scratch | Image] = field(default_factory=dict)
    constants: Mapping[str, HostArray] = field(default_factory=dict)

    @property
    def programs(self) -> frozenset[Program]:
        return frozenset(launch.program for launch in (*self.preparation, *self.launches))

    def fits(self, device: Device) -> bool:
        """Whether the work-groups and the workspace are within the device's limits."""
        for launch in (*self.preparation, *self.launches):
            axes = zip(launch.local_size, device.max_group_shape, strict=False)
            if math.prod(launch.local_size) > device.max_group_items or any(a > most for a, most in axes):
                return False
        return workspace_fits(self.workspace, device)


def workspace_fits(workspace: Mapping[str, Scratch | Image], device: Device) -> bool:
    width, height = device.max_image_shape
    return all(
        memory.nbytes <= device.max_buffer_bytes
        and (isinstance(memory, Scratch) or (0 < memory.width <= width and 0 < memory.height <= height))
        for memory in workspace.values()
    )


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size
