"""The matmul family for CPUs."""

from tuner.operators.matmul.cpu.blocked import Blocked

__all__ = ["Blocked"]
