"""The built-in operators, by name."""

from typing import Any

from tuner.operators.contract import Operator
from tuner.operators.matmul import MATMUL
from tuner.operators.streaming import STREAMING

BUILT_IN: dict[str, Operator[Any]] = {operator.name: operator for operator in (MATMUL, *STREAMING)}
