"""Embedding lookup: `out = table[indices]`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.checks import Check, Expected, random_array, sample_positions
from tuner.operators.contract import Work
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config, Family, kernel_source
from tuner.operators.plans import Argument, Launch, Offset, Plan
from tuner.operators.problems import detail
from tuner.operators.streaming.walks import (
    Placement,
    Walk,
    WalkingOperator,
    check_key,
    vector_width,
    walk_family,
)
from tuner.operators.tensors import Tensor

TABLE_DTYPES = (*dtypes.FLOATS, "u8", "s8", "u16", "s16", "u32", "s32", "qasymm8", "qasymm8_signed")
INDEX_DTYPES = ("s32", "s64")

# For CPUs, where the walk's vectors are slow to cross the ends of rows.
_ROWS = Family(
    "rows",
    kernel_source("streaming/rows.cl"),
    {"piece_words": (4, 8, 16), "group_size": (1, 8, 64)},
    run_time=("group_size",),
)
_GROUPS_TO_BALANCE_A_UNIT = 4


@dataclass(frozen=True)
class EmbeddingProblem:
    """`lookups` rows from a table of `rows` x `columns`."""

    rows: int
    columns: int
    lookups: int
    dtype: str = "f32"

    walk: Walk | None = detail(None)  # of out, one row of the table, and indices
    row_stride: int | None = detail(None)
    index_dtype: str = detail("s32")

    def __post_init__(self) -> None:
        check_key(self, TABLE_DTYPES, ("rows", "columns", "lookups"))


class Embedding(WalkingOperator[EmbeddingProblem]):
    name = "embedding_lookup"
    problem_type = EmbeddingProblem
    families = (walk_family("streaming/embedding.cl"), _ROWS)

    def tensors(self, problem: EmbeddingProblem) -> Mapping[str, Tensor]:
        return {
            "table": Tensor((problem.rows, problem.columns), problem.dtype),
            "indices": Tensor((problem.lookups,), problem.index_dtype),
            "out": Tensor((problem.lookups, problem.columns), problem.dtype, "out"),
        }

    def walk(self, problem: EmbeddingProblem) -> Walk:
        strides = (problem.columns, 1), (0, 1), (1, 0)
        return problem.walk or Walk.of((problem.lookups, problem.columns), *map(Placement, strides))

    def valid(self, problem: EmbeddingProblem, config: Config, device: Device) -> bool:
        if config.family == "walk":
            return super().valid(problem, config, device)
        walk = self.walk(problem)
        is_whole_rows = [placement.strides[1:] for placement in walk.placements] == [(1,), (1,), (0,)]
        return (
            device.is_cpu
            and is_whole_rows
            and not walk.placements[1].strides[0]
            and walk.shape[1] * dtypes.to_numpy(problem.dtype).itemsize >= 4 * config.piece_words
        )

    def defaults(self, problem: EmbeddingProblem, device: Device) -> Iterator[Config]:
        largest_group = problem.lookups / (_GROUPS_TO_BALANCE_A_UNIT * device.compute_units)
        for config in reversed(list(_ROWS.configs())) if device.is_cpu else ():
            if config.group_size <= largest_group and self.valid(problem, config, device):
                yield config
        yield from super().defaults(problem, device)

    def features(self, problem: EmbeddingProblem, config: Config, device: Device) -> Sequence[float]:
        if config.family == "walk":
            return super().features(problem, config, device)
        groups_per_unit = problem.lookups / config.group_size / device.compute_units
        return math.log2(config.piece_words), math.log2(groups_per_unit)

    def plan(self, problem: EmbeddingProblem, config: Config, device: Device) -> Plan:
        walk = self.walk(problem)
        row_stride = problem.columns if problem.row_stride is None else problem.row_stride
        row_number = "int" if problem.index_dtype == "s32" else "long"
        if config.family == "rows":
            return _copy_rows(problem, config, walk, row_stride, row_number)
        _, table, indices = walk.placements
        along_rows = table.strides[-1] == 1 and indices.strides[-1] == 0
        access = walk.access(1, vector_width(problem, config), device, row_stride)
        return self._plan(
            "embedding_lookup",
            problem,
            config,
            device,
            [*walk.arguments(("out", "table", "indices")), np.int64(problem.rows), np.int64(row_stride)],
            ROW_NUMBER=row_number,
            TABLE_ACCESS=access if along_rows else "SCATTERED",
        )

    def reference(
        self, problem: EmbeddingProblem, inputs: Mapping[str, HostArray]
    ) -> Mapping[str, HostArray]:
        return {"out": np.take(inputs["table"], inputs["indices"], axis=0)}

    def inputs(self, problem: EmbeddingProblem, rng: np.random.Generator) -> Mapping[str, HostArray]:
        indices = rng.integers(-problem.rows, problem.rows, problem.lookups)
        return {
            "table": random_array((problem.rows, problem.columns), problem.dtype, rng),
            "indices": indices.astype(dtypes.to_numpy(problem.index_dtype)),
        }

    def bound(self, problem: EmbeddingProblem, name: str, expected: HostArray) -> float:
        return 0.0

    def checks(self, problem: EmbeddingProblem, rng: np.random.Generator) -> Iterator[Check]:
        inputs = self.inputs(problem, rng)
        where = sample_positions(problem.lookups * problem.columns, rng)
        lookup, column = np.divmod(where, problem.columns)
        yield Check(inputs, {"out": Expected(where, inputs["table"][inputs["indices"][lookup], column])})

    def work(self, problem: EmbeddingProblem) -> Work:
        _, indices, out = (tensor.info for tensor in self.tensors(problem).values())
        return Work(out.size, indices.nbytes + 2 * out.nbytes)


def _copy_rows(
    problem: EmbeddingProblem, config: Config, walk: Walk, row_stride: int, row_number: str
) -> Plan:
    (lookups, columns), (out, _, indices) = walk.shape, walk.placements
    arguments: list[Argument] = []
    for name, stride in (("out", out.strides[0]), ("table", row_stride), ("indices", indices.strides[0])):
        arguments += name, Offset(name), np.int64(stride)
    arguments += map(np.int64, (lookups, problem.rows, columns, dtypes.to_numpy(problem.dtype).itemsize))
    program = _ROWS.program(config, ROW_NUMBER=row_number)
    return Plan([Launch(program, "copy_rows", arguments, (lookups,), (config.group_size,), sliceable=True)])


EMBEDDING_LOOKUP = Embedding()
