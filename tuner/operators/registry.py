"""The built-in operators, by name."""

from typing import Any

from tuner.operators.contract import Operator

BUILT_IN: dict[str, Operator[Any]] = {operator.name: operator for operator in ()}
