"""Matrix addition: `dst += beta * src`, as one more expression in the elementwise kernel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.checks import Check, Expected, sample_positions
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config
from tuner.operators.plans import Plan
from tuner.operators.problems import detail
from tuner.operators.streaming.elementwise import Combining, rounding_bound
from tuner.operators.streaming.walks import Placement, Walk, check_key
from tuner.operators.tensors import Tensor


@dataclass(frozen=True)
class MatrixAddProblem:
    """Only the number of elements matters, so the key has them all in one row."""

    columns: int
    rows: int = 1
    dtype: str = "f32"

    walk: Walk | None = detail(None)  # of dst, dst again and src
    beta: float = detail(0.75)

    def __post_init__(self) -> None:
        check_key(self, dtypes.FLOATS, ("rows", "columns"))
        self.__dict__.update(rows=1, columns=self.rows * self.columns)


class MatrixAddition(Combining[MatrixAddProblem]):
    name = "matrix_add"
    problem_type = MatrixAddProblem

    def tensors(self, problem: MatrixAddProblem) -> Mapping[str, Tensor]:
        shape = problem.rows, problem.columns
        return {"dst": Tensor(shape, problem.dtype, "inout"), "src": Tensor(shape, problem.dtype)}

    def walk(self, problem: MatrixAddProblem) -> Walk:
        return problem.walk or Walk.of([problem.columns], *[Placement((1,))] * 3)

    def plan(self, problem: MatrixAddProblem, config: Config, device: Device) -> Plan:
        if problem.beta == 0:
            return Plan([])
        return self._combine(problem, config, device, ("dst", "dst", "src"), problem.beta)

    def reference(
        self, problem: MatrixAddProblem, inputs: Mapping[str, HostArray]
    ) -> Mapping[str, HostArray]:
        dst, src = inputs["dst"], inputs["src"]
        if problem.beta == 0:
            return {"dst": dst}
        with np.errstate(all="ignore"):
            total = dst.astype(np.float32) + np.float32(problem.beta) * src.astype(np.float32)
            return {"dst": total.astype(dst.dtype)}

    def bound(self, problem: MatrixAddProblem, name: str, expected: HostArray) -> float | HostArray:
        return rounding_bound(expected, ulps=0)

    def checks(self, problem: MatrixAddProblem, rng: np.random.Generator) -> Iterator[Check]:
        inputs, where = self.inputs(problem, rng), sample_positions(problem.columns, rng)
        values = self.reference(problem, {name: array[0, where] for name, array in inputs.items()})["dst"]
        yield Check(inputs, {"dst": Expected(where, values, self.bound(problem, "dst", values))})


MATRIX_ADD = MatrixAddition()
