"""Embedding lookup, configured once or in one call."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.operators import Config, TensorInfo
from tuner.operators.dtypes import HostArray
from tuner.operators.streaming.embedding import (
    EMBEDDING_LOOKUP,
    INDEX_DTYPES,
    TABLE_DTYPES,
    EmbeddingProblem,
)
from tuner.operators.streaming.walks import Placement, Walk
from tuner.operators.tensors import MAX_RANK, check_like, check_operand
from tuner.runtime.aliasing import check_writable
from tuner.runtime.configured import Configured, Views
from tuner.runtime.functions import configured
from tuner.runtime.operands import Description, Operand, Quantized, info_of, queue_of, signature
from tuner.runtime.transfers import read
from tuner.tables import TableSource


class EmbeddingLookup(Configured[EmbeddingProblem]):
    """`numpy.take(embeddings, indices, axis=0)`. `table` is the heuristic table, as for every operator."""

    def __init__(
        self,
        embeddings: Description,
        indices: Description,
        *,
        out: Description | None = None,
        queue: cl.CommandQueue | None = None,
        config: Config | None = None,
        table: TableSource | None = None,
    ) -> None:
        views = {
            "out": self.validate(embeddings, indices, out=out),
            "table": info_of("table", embeddings),
            "indices": info_of("indices", indices),
        }
        queue = queue or queue_of(embeddings, indices, out)
        super().__init__(EMBEDDING_LOOKUP, views, _problem, queue=queue, config=config, table=table)

    @staticmethod
    def validate(
        embeddings: Description, indices: Description, *, out: Description | None = None
    ) -> TensorInfo:
        """Raises what configuring would, without a device. Gives the result's description."""
        table, numbers = info_of("table", embeddings), info_of("indices", indices)
        check_operand("table", table, TABLE_DTYPES)
        check_operand("indices", numbers, INDEX_DTYPES)
        if not 2 <= len(table.shape) <= 4:
            raise ValueError(f"table has shape {table.shape}, but must have two to four axes")
        if table.quantization:
            table.quantization.check_fits(table.dtype, "table")
        shape = numbers.shape + table.shape[1:]
        if len(shape) > MAX_RANK:
            raise ValueError(
                f"indices has shape {numbers.shape}, so the result has {len(shape)} axes, "
                f"but may have at most {MAX_RANK}: reshape indices"
            )
        result = TensorInfo(shape, table.dtype) if out is None else info_of("out", out)
        check_like("out", result, shape, table.dtype)
        check_writable("out", result)
        _check_same_quantization(result.quantization, table.quantization)
        return replace(result, quantization=table.quantization)

    def __call__(
        self,
        embeddings: Operand,
        indices: HostArray | Array,
        *,
        out: Operand | None = None,
        check: bool = True,
        queue: cl.CommandQueue | None = None,
    ) -> Any:
        """`check=False` does not wait for indices on the device, and gives zeros for one out of range."""
        if check:
            self._check_range(indices, queue or queue_of(embeddings, out) or self.queue)
        quantization = getattr(embeddings, "quantization", self._views["table"].quantization)
        if isinstance(out, Quantized):
            _check_same_quantization(out.quantization, quantization)
        result = self._run((out, embeddings, indices), queue)[0]
        if quantization and out is None:  # this call's scale, which may not be the configured one
            return Quantized(result.values, quantization.scale, quantization.zero_point)
        return result

    def _check_range(self, indices: HostArray | Array, queue: cl.CommandQueue) -> None:
        _, table, port = self._ports
        port.check(indices)
        rows = table.view.shape[0]
        if not port.view.size:
            return
        numbers = read(indices, queue) if isinstance(indices, Array) else np.asarray(indices)
        if numbers.min() < -rows or numbers.max() >= rows:
            first = np.argwhere((numbers < -rows) | (numbers >= rows))[0]
            raise IndexError(
                f"indices[{', '.join(map(str, first)) or '()'}] is {numbers[tuple(first)]}, "
                f"but table has {rows} rows" + (f", so it must be from {-rows} to {rows - 1}" if rows else "")
            )


def embedding_lookup(
    table: Operand,
    indices: HostArray | Array,
    *,
    out: Operand | None = None,
    check: bool = True,
    queue: cl.CommandQueue | None = None,
) -> Any:
    """As EmbeddingLookup, in one call."""
    queue = queue or queue_of(table, indices, out)
    target = None if out is None else signature("out", out)
    operator = configured(_configure, signature("table", table), signature("indices", indices), target, queue)
    return operator(table, indices, out=out, check=check, queue=queue)


def _configure(table: Any, indices: Any, out: Any, queue: cl.CommandQueue | None) -> EmbeddingLookup:
    return EmbeddingLookup(table, indices, out=out, queue=queue)


def _check_same_quantization(of_out: object, of_table: object) -> None:
    if of_out not in (None, of_table):
        raise ValueError(f"out has {of_out}, but must have table's, which is {of_table}")


def _problem(views: Views) -> EmbeddingProblem:
    out, table, indices = views.values()
    rows, *row_shape = table.shape
    walk = Walk.of(
        out.shape,
        Placement(out.strides, out.offset),
        Placement((0,) * len(indices.shape) + table.strides[1:], table.offset),
        Placement(indices.strides + (0,) * len(row_shape)),
    )
    return EmbeddingProblem(
        rows, math.prod(row_shape), indices.size, table.dtype_name, walk, table.strides[0], indices.dtype_name
    )
