"""Say where a user's own code went wrong."""

import functools
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from tuner.operators.plans import Plan
from tuner.operators.tensors import Tensor

_ROLES = ("in", "out", "inout")


def located(error: BaseException, file: str) -> str:
    """The error, after the last line of `file` that led to it."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{file}, line {lines[-1]}: {type(error).__name__}: {error}" if lines else f"{file}: {error}"


def guard_methods(operator: type) -> None:
    """Callers of `tensors` and `plan` then get what the contract says, or a ValueError that says why not."""
    for name, check in (("tensors", _check_tensors), ("plan", _check_plan)):
        if hasattr(method := vars(operator).get(name), "__code__"):
            setattr(operator, name, _guarded(method, check))


def _guarded(method: Any, check: Callable[[str, Any], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(self: Any, problem: Any, *arguments: Any, **named: Any) -> Any:
        try:
            result = method(self, problem, *arguments, **named)
        except Exception as error:
            cause = located(error, method.__code__.co_filename)
            raise ValueError(f"{method.__qualname__} failed for {problem}: {cause}") from error
        check(method.__qualname__, result)
        return result

    return guarded


def _check_tensors(title: str, tensors: Any) -> None:
    if not isinstance(tensors, Mapping) or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise ValueError(
            f"{title} gave {tensors!r}, but must give {{name: tuner.Tensor(shape, dtype, role)}}"
        )
    for name, tensor in tensors.items():
        if tensor.role not in _ROLES:
            raise ValueError(f"{name}'s role is {tensor.role!r}, but must be 'in', 'out' or 'inout'")


def _check_plan(title: str, plan: Any) -> None:
    if not isinstance(plan, Plan):
        raise ValueError(f"{title} gave a {type(plan).__name__}, but must give a tuner.Plan")
