"""Where the main kernel reads its operands from: the caller's buffers, or copies in a better form."""

from collections.abc import Iterator
from typing import NamedTuple

from tuner.device import Device, Program
from tuner.operators.families import Value, define_options, kernel_source
from tuner.operators.matmul.arguments import Arguments, access
from tuner.operators.matmul.problem import MatMulProblem, View
from tuner.operators.plans import Argument, Image, Launch, Scratch, ceil_div, round_up
from tuner.operators.tensors import dense_strides

PREPARE = kernel_source("matmul/prepare.cl")

_PANEL_STEP = 64
_BITS = {1: "uchar", 2: "ushort", 4: "uint"}


class Source(NamedTuple):
    """An operand as kernels see it: `width` values of x (M or N) by K, stored in lines along either."""

    side: str  # "lhs" or "rhs"
    buffer: str | None  # the side's own name, a workspace's, or None for an image
    view: View
    along_k: bool
    width: int
    k: int
    matrices: int
    is_padded: bool = False  # so that no vector crosses an edge

    @property
    def along_rows(self) -> bool:
        return self.along_k == (self.side == "lhs")

    @property
    def length(self) -> int:
        return self.k if self.along_k else self.width

    @property
    def lines(self) -> int:
        return self.width if self.along_k else self.k

    def copied(
        self, problem: MatMulProblem, buffer: str | None, along_k: bool, pitch: int, size: int
    ) -> Source:
        """This operand in a workspace, with lines `pitch` apart and matrices `size` apart."""
        batch = tuple(size * (self.matrices > 1) * step for step in dense_strides(problem.layout.batch_shape))
        view = View(pitch, 1, batch) if along_k == (self.side == "lhs") else View(1, pitch, batch)
        return self._replace(buffer=buffer, view=view, along_k=along_k, is_padded=True)

    def arguments(self, arguments: Arguments) -> list[Argument]:
        return arguments.tensor(self.buffer, self.view, has_offset=self.buffer == self.side)

    def defines(self, problem: MatMulProblem, vector: int, device: Device) -> dict[str, Value]:
        elements = vector * (problem.word_elements if self.along_k else 1)
        kind = (
            "ALIGNED" if self.is_padded else access(self.view, self.along_rows, self.length, elements, device)
        )
        return {f"{self.side.upper()}_ALONG_K": self.along_k, f"{self.side.upper()}_ACCESS": kind}


class Step(NamedTuple):
    launch: Launch
    is_once: bool  # it reads nothing that changes between calls


class Supply:
    """The operands as the caller has them."""

    texture: str | None = None  # the workspace that the kernel takes as its last argument

    def __init__(self, problem: MatMulProblem) -> None:
        self.problem, layout, k = problem, problem.layout, problem.k
        self.lhs = Source("lhs", "lhs", layout.lhs, problem.lhs_along_k, problem.m, k, problem.lhs_matrices)
        self.rhs = Source("rhs", "rhs", layout.rhs, problem.rhs_along_k, problem.n, k, problem.rhs_matrices)
        self.given = self.lhs, self.rhs
        self.workspace: dict[str, Scratch | Image] = {}

    def steps(self, arguments: Arguments, device: Device) -> Iterator[Step]:
        """The launches that fill the workspace."""
        yield from ()

    def _copy_rhs(self, kernel: str, items: int, arguments: Arguments, device: Device, **form: Value) -> Step:
        problem, rhs = self.problem, self.given[1]
        program = Program(
            PREPARE, define_options(**arguments.defines, **form, BITS=_BITS[problem.element_bytes])
        )
        taken = [arguments.sizes(problem.m, rhs.matrices), *rhs.arguments(arguments), *self.workspace]
        return Step(helper_launch(program, kernel, taken, items, device), problem.constant_rhs)


class RhsImage(Supply):
    texture = "image"

    def __init__(self, problem: MatMulProblem) -> None:
        super().__init__(problem)
        rhs = self.rhs
        self._image = Image(ceil_div(rhs.length, 4), rhs.matrices * rhs.lines, problem.element_bytes)
        self.workspace["image"] = self._image
        self.rhs = rhs.copied(problem, None, rhs.along_k, 0, rhs.lines)

    def steps(self, arguments: Arguments, device: Device) -> Iterator[Step]:
        pixels = self._image.width * self._image.height
        yield self._copy_rhs("to_image", pixels, arguments, device, RHS_ALONG_K=self.rhs.along_k)


class PackedRhs(Supply):
    def __init__(self, problem: MatMulProblem, panel: int) -> None:
        super().__init__(problem)
        self._panel, size = panel, problem.k * round_up(problem.n, panel)
        self.workspace["packed"] = Scratch(self.rhs.matrices * size * problem.element_bytes)
        self.rhs = self.rhs.copied(problem, "packed", False, panel, size)

    def steps(self, arguments: Arguments, device: Device) -> Iterator[Step]:
        items = self.rhs.matrices * ceil_div(self.rhs.width, self._panel) * ceil_div(self.rhs.k, _PANEL_STEP)
        yield self._copy_rhs("pack", items, arguments, device, PANEL=self._panel, PANEL_STEP=_PANEL_STEP)


def helper_launch(
    program: Program, kernel: str, arguments: list[Argument], items: int, device: Device
) -> Launch:
    """For the kernels around the main one, whose work-items are independent."""
    group = min(64 if device.is_cpu else 128, device.max_group_items, device.max_group_shape[0])
    return Launch(program, kernel, arguments, (items,), (group,), sliceable=True)
