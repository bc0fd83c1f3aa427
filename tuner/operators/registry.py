"""The built-in operators, by name."""

from typing import Any

from tuner.operators.contract import Operator
from tuner.operators.matmul import MATMUL
from tuner.operators.streaming import STREAMING

_OPERATORS: list[Operator[Any]] = [MATMUL, *STREAMING]
BUILT_IN = {operator.name: operator for operator in _OPERATORS}
