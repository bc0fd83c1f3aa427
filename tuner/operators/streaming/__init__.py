"""The operators that memory bandwidth bounds. They share one way of walking their tensors."""

from typing import Any

from tuner.operators.contract import Operator
from tuner.operators.streaming.elementwise import ELEMENTWISE
from tuner.operators.streaming.embedding import EMBEDDING_LOOKUP
from tuner.operators.streaming.matrix_add import MATRIX_ADD

STREAMING: tuple[Operator[Any], ...] = (*ELEMENTWISE.values(), EMBEDDING_LOOKUP, MATRIX_ADD)

__all__ = ["ELEMENTWISE", "EMBEDDING_LOOKUP", "MATRIX_ADD", "STREAMING"]
