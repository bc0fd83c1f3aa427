"""Matrix addition, configured once or in one call."""

import numbers
from functools import partial
from typing import Any

import pyopencl as cl

from tuner.operators import Config, TensorInfo, dtypes
from tuner.operators.streaming.matrix_add import MATRIX_ADD, MatrixAddProblem
from tuner.operators.streaming.walks import Placement, Walk
from tuner.operators.tensors import check_like, check_operand
from tuner.runtime.aliasing import check_writable
from tuner.runtime.configured import Configured, Views
from tuner.runtime.functions import configured
from tuner.runtime.operands import Description, Operand, as_float32, info_of, queue_of, signature
from tuner.tables import TableSource


class MatrixAdd(Configured[MatrixAddProblem]):
    """`dst += beta * src`, in place. With `beta == 0`, `src` is not read."""

    def __init__(
        self,
        dst: Description,
        src: Description,
        beta: float = 1.0,
        *,
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        views = {"dst": self.validate(dst, src, beta), "src": info_of("src", src)}
        super().__init__(
            MATRIX_ADD,
            views,
            partial(_problem, as_float32("beta", beta)),
            outputs=["dst"],
            updated=["dst"],
            in_place=["src"],
            queue=queue or queue_of(dst, src),
            config=config,
            table=table,
        )

    @staticmethod
    def validate(dst: Description, src: Description, beta: float = 1.0) -> TensorInfo:
        """Raises what configuring would, without a device. Gives the result's description."""
        target, source = info_of("dst", dst), info_of("src", src)
        check_operand("dst", target, dtypes.FLOATS)
        check_operand("src", source, dtypes.FLOATS)
        check_like("src", source, target.shape, target.dtype)
        check_writable("dst", target)
        if not isinstance(beta, numbers.Real):
            raise TypeError(f"beta is {beta!r}, but must be a number")
        as_float32("beta", beta)
        return target

    def __call__(self, dst: Operand, src: Operand, *, queue: cl.CommandQueue | None = None) -> Any:
        return self._run((dst, src), queue)[0]


def matrix_add(dst: Operand, src: Operand, beta: float = 1.0, *, queue: cl.CommandQueue | None = None) -> Any:
    """As MatrixAdd, in one call. Gives `dst`."""
    queue = queue or queue_of(dst, src)
    operator = configured(_configure, signature("dst", dst), signature("src", src), beta, queue)
    return operator(dst, src, queue=queue)


def _configure(dst: Description, src: Description, beta: float, queue: cl.CommandQueue | None) -> MatrixAdd:
    return MatrixAdd(dst, src, beta, queue=queue)


def _problem(beta: float, views: Views) -> MatrixAddProblem:
    dst = views["dst"]
    placements = (Placement(view.strides, view.offset) for view in (dst, dst, views["src"]))
    return MatrixAddProblem(dst.size, dtype=dst.dtype_name, walk=Walk.of(dst.shape, *placements), beta=beta)
