"""The unit of a workload."""

from dataclasses import dataclass
from typing import Any

from tuner.operators import Operator, key_of


@dataclass(frozen=True)
class Task:
    """A problem to tune, with its details at their defaults, and how often the workload runs it."""

    operator: Operator[Any]
    problem: Any
    count: int = 1
    name: str = ""

    @property
    def label(self) -> str:
        """The user's name for it, or else one made from its key."""
        fields = (f"{name}={value}" for name, value in key_of(self.problem).items() if value)
        return self.name or f"{self.operator.name} {','.join(fields)}"
