"""The elementwise operators: `out = activation(operation(lhs, rhs))`, with broadcasting."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.activations import IDENTITY, Activation
from tuner.operators.checks import Check, Expected, random_array, sample_positions
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config
from tuner.operators.plans import Plan
from tuner.operators.problems import detail
from tuner.operators.quantization import Quantization
from tuner.operators.streaming import arithmetic
from tuner.operators.streaming.arithmetic import ALL_DTYPES, OPERATIONS, Operation
from tuner.operators.streaming.walks import (
    Placement,
    Walk,
    WalkingOperator,
    check_key,
    vector_width,
    walk_family,
)
from tuner.operators.tensors import Tensor, TensorInfo

BROADCASTS = ("none", "row", "column", "scalar")
_DISTINCT_BASES = 100_003
_TYPICAL_ZERO_POINTS = {"qasymm8": (120, 131, 125), "qasymm8_signed": (-8, 3, -3), "qsymm16": (0, 0, 0)}


@dataclass(frozen=True)
class ElementwiseProblem:
    """A result of `rows` x `columns`. One operand may be a single row, a single column or a scalar."""

    columns: int
    rows: int = 1
    dtype: str = "f32"
    broadcast: str = "none"

    walk: Walk | None = detail(None)  # of out, lhs and rhs
    constant: tuple[str, float] | None = detail(None)  # an operand that is a number: its name and value
    quantizations: tuple[Quantization | None, ...] = detail(())  # of out, lhs and rhs
    activation: Activation = detail(IDENTITY)

    def __post_init__(self) -> None:
        check_key(self, ALL_DTYPES, ("rows", "columns"))
        if self.broadcast not in BROADCASTS:
            raise ValueError(f"broadcast is {self.broadcast!r}, but must be one of {', '.join(BROADCASTS)}")
        # The same work has the same key, however its shape is written.
        count, repeated = self.rows * self.columns, math.prod(self.rhs_shape)
        if repeated in (1, count):
            self.__dict__.update(rows=1, columns=count, broadcast="none" if repeated == count else "scalar")

    @classmethod
    def walking(cls, walk: Walk, dtype: str, **details: Any) -> ElementwiseProblem:
        repeating = [strides for strides, _ in walk.placements if 0 in strides]
        if any(any(strides) and not strides[-1] for strides in repeating):
            broadcast = "column"
        elif any(map(any, repeating)):
            broadcast = "row"
        else:
            broadcast = "scalar" if repeating else "none"
        return cls(walk.shape[-1], walk.count // (walk.shape[-1] or 1), dtype, broadcast, walk, **details)

    @property
    def rhs_shape(self) -> tuple[int, int]:
        rows, columns = self.broadcast in ("none", "column"), self.broadcast in ("none", "row")
        return self.rows if rows else 1, self.columns if columns else 1


class Combining[P](WalkingOperator[P]):
    """An operator that runs kernels/streaming/elementwise.cl."""

    families = (walk_family("streaming/elementwise.cl"),)

    def _combine(
        self,
        problem: Any,
        config: Config,
        device: Device,
        names: Sequence[str | None],
        number: float,
        *,
        wraps: bool = False,
        quantizations: Sequence[Quantization | None] = (None, None, None),
        activation: Activation = IDENTITY,
    ) -> Plan:
        """`names` and `quantizations` are those of the result and the two operands."""
        walk, width = self.walk(problem), vector_width(problem, config)
        out, lhs, rhs = quantizations
        is_integer = problem.dtype not in dtypes.FLOATS and out is None
        arguments = [
            *walk.arguments(names),
            np.uint32(int(number) % 2**32) if is_integer else np.float32(number),
            arithmetic.decoding(lhs),
            arithmetic.decoding(rhs),
            arithmetic.encoding(out, activation, dtypes.to_numpy(problem.dtype)),
        ]
        element_type = dtypes.kernel_name(problem.dtype)
        use_ptx = device.nvidia_sm >= 80
        return self._plan(
            "elementwise",
            problem,
            config,
            device,
            arguments,
            OPERATION=f"operation_{self.name}",
            TYPE=element_type.replace("S", "U") if is_integer and wraps else element_type,
            QUANTIZED=out is not None,
            USE_PTX=use_ptx,
            SATURATE_ONLY=use_ptx
            and problem.dtype in ("qasymm8", "qasymm8_signed")
            and activation == IDENTITY
            and arithmetic.is_moderate(number, *(each.scale for each in quantizations if each)),
            ACTIVATION=(IDENTITY if out else activation).kernel_name,
            LHS_ACCESS=walk.access(1, width, device) if names[1] else "CONSTANT",
            RHS_ACCESS=walk.access(2, width, device) if names[2] else "CONSTANT",
        )


class Elementwise(Combining[ElementwiseProblem]):
    problem_type = ElementwiseProblem

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.name = operation.name

    def problem(self, **fields: object) -> ElementwiseProblem:
        problem = super().problem(**fields)
        check_key(problem, self.operation.dtypes, ())
        return problem

    def defaults(self, problem: ElementwiseProblem, device: Device) -> Iterator[Config]:
        # With so few bytes to each result, instructions set the pace, and longer items have fewer of them.
        is_costly = problem.dtype in dtypes.QUANTIZED.values() or (
            self.name == "power" and problem.dtype != "f32"
        )
        is_arithmetic_bound = is_costly and problem.broadcast != "none"
        for config in super().defaults(problem, device):
            if is_arithmetic_bound and config.vectors_per_item > 1:
                yield config.replace(vectors_per_item=4, group_size=min(128, config.group_size))
            else:
                yield config

    def tensors(self, problem: ElementwiseProblem) -> Mapping[str, Tensor]:
        shape = problem.rows, problem.columns
        return {
            "lhs": Tensor(shape, problem.dtype),
            "rhs": Tensor(problem.rhs_shape, problem.dtype),
            "out": Tensor(shape, problem.dtype, "out"),
        }

    def walk(self, problem: ElementwiseProblem) -> Walk:
        if problem.walk:
            return problem.walk
        shape = problem.rows, problem.columns
        dense = Placement((problem.columns, 1))
        rhs = Placement(TensorInfo(problem.rhs_shape, problem.dtype).strides_for(shape))
        return Walk.of(shape, dense, dense, rhs)

    def quantizations(self, problem: ElementwiseProblem) -> Sequence[Quantization | None]:
        """Those of out, lhs and rhs. To tune on, scales at which few results saturate."""
        if problem.quantizations or problem.dtype not in dtypes.QUANTIZED.values():
            return problem.quantizations or (None, None, None)
        step = 2.0**-15 if problem.dtype == "qsymm16" else 2.0**-7
        out, lhs, rhs = _TYPICAL_ZERO_POINTS[problem.dtype]
        return Quantization(1.7 * step, out), Quantization(0.9 * step, lhs), Quantization(1.1 * step, rhs)

    def plan(self, problem: ElementwiseProblem, config: Config, device: Device) -> Plan:
        constant, number = problem.constant or (None, 0)
        return self._combine(
            problem,
            config,
            device,
            [None if name == constant else name for name in ("out", "lhs", "rhs")],
            number,
            wraps=self.operation.wraps,
            quantizations=self.quantizations(problem),
            activation=problem.activation,
        )

    def reference(
        self, problem: ElementwiseProblem, inputs: Mapping[str, HostArray]
    ) -> Mapping[str, HostArray]:
        out, of_lhs, of_rhs = self.quantizations(problem)
        dtype = dtypes.to_numpy(problem.dtype)
        is_real = out is not None or problem.dtype in dtypes.FLOATS
        working = (np.float64 if self.operation.ulps else np.float32) if is_real else dtype

        def values(name: str, quantization: Quantization | None) -> HostArray:
            if problem.constant and problem.constant[0] == name:
                return np.asarray(problem.constant[1], working)
            stored = inputs[name]
            return arithmetic.dequantize(stored, quantization) if quantization else stored.astype(working)

        with np.errstate(all="ignore"):
            result = np.asarray(self.operation.formula(values("lhs", of_lhs), values("rhs", of_rhs)))
            if out:
                return {"out": arithmetic.quantize(result, out, problem.activation, dtype)}
            return {"out": problem.activation.apply(result).astype(dtype) if is_real else result}

    def inputs(self, problem: ElementwiseProblem, rng: np.random.Generator) -> Mapping[str, HostArray]:
        shape, dtype = (problem.rows, problem.columns), dtypes.to_numpy(problem.dtype)
        if self.name == "power":  # a negative base nearly always gives NaN
            lhs = np.resize(rng.uniform(0.25, 4, _DISTINCT_BASES).astype(dtype), shape)
        else:
            lhs = random_array(shape, dtype, rng)
        divisors = (-1000, 1000) if self.name == "divide" and problem.dtype == "s32" else None
        return {"lhs": lhs, "rhs": random_array(problem.rhs_shape, dtype, rng, divisors)}

    def bound(self, problem: ElementwiseProblem, name: str, expected: HostArray) -> float | HostArray:
        if problem.dtype not in dtypes.FLOATS:
            return 0.0
        if problem.activation != IDENTITY:
            return super().bound(problem, name, expected)
        return rounding_bound(expected, self.operation.ulps)

    def checks(self, problem: ElementwiseProblem, rng: np.random.Generator) -> Iterator[Check]:
        inputs, shape = self.inputs(problem, rng), (problem.rows, problem.columns)
        where = sample_positions(problem.rows * problem.columns, rng)
        at = np.unravel_index(where, shape)
        values = self.reference(problem, {n: np.broadcast_to(a, shape)[at] for n, a in inputs.items()})["out"]
        yield Check(inputs, {"out": Expected(where, values, self.bound(problem, "out", values))})


def rounding_bound(expected: HostArray, ulps: float) -> float | HostArray:
    """For float32 arithmetic within `ulps`, which may tip the result's own rounding, or flush it to zero."""
    flushed = float(np.finfo(np.float32).tiny)
    if not ulps:
        return flushed
    relative = ulps * 2.0**-23 + 2 * dtypes.unit_roundoff(expected.dtype)
    least = 2.0**-24 if expected.dtype == np.float16 else flushed
    return np.asarray(relative * np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0) + least)


ELEMENTWISE = {operation.name: Elementwise(operation) for operation in OPERATIONS}
