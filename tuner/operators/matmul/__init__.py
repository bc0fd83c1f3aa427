"""Batched matrix multiplication."""

from tuner.operators.matmul.operator import MATMUL
from tuner.operators.matmul.problem import MatMulProblem

__all__ = ["MATMUL", "MatMulProblem"]
