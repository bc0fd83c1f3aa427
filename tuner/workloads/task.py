"""The unit of a workload."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tuner.operators import Operator, key_of
from tuner.operators.problems import spelled


@dataclass(frozen=True)
class Task:
    """A problem to tune, with its details at their defaults, and how often the workload runs it."""

    operator: Operator[Any]
    problem: Any
    count: int = 1
    name: str = ""

    @property
    def label(self) -> str:
        """The user's name for it with its dtype, or else its fields."""
        if self.name:
            return f"{self.name} {key_of(self.problem).get('dtype', '')}".strip()
        return self.spelling.replace(f"operator={self.operator.name},", f"{self.operator.name} ", 1)

    @property
    def spelling(self) -> str:
        """The problem as a command takes it, with its dtype but no other field that goes without saying."""
        key = key_of(self.problem)
        fields = dict(key)
        for name in (name for name in key if name != "dtype"):
            others = {other: value for other, value in fields.items() if other != name}
            with suppress(TypeError, ValueError):
                if key_of(self.operator.problem_type(**others)) == key:
                    fields = others
        operator = {} if self.operator.name == "matmul" else {"operator": self.operator.name}
        return spelled({**operator, **fields})
