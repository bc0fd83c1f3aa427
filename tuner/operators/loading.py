"""Users' own operators: checking their definitions, and loading them from a file."""

import dataclasses
import inspect
import itertools
import os
import sys
import types
import typing
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from tuner.operators.contract import Operator
from tuner.operators.families import Family
from tuner.operators.faults import located
from tuner.operators.problems import key_fields
from tuner.operators.registry import BUILT_IN

_RESERVED_FIELDS = ("operator", "count", "name", "queue", "config", "table")  # of workloads and configure()
_loads = itertools.count()


def load_operators(path: str | os.PathLike[str]) -> list[Operator[Any]]:
    """Runs a Python file, but not as `__main__`, and gives the operators that it has at its top level.

    They are instances, or named subclasses of Operator, which are then made without arguments.
    """
    path = Path(path)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    name = f"tuner_operators_{next(_loads)}"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it. Child processes inherit this.
    # Dataclasses need their module to be findable. Once it is not, cloudpickle sends its classes by value.
    sys.modules[name] = module
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        operators = _operators_in(module)
        for operator in operators:  # workers could not resolve annotations that are text
            operator.problem_type.__annotations__ = typing.get_type_hints(operator.problem_type)
        return operators
    except (Exception, SystemExit) as error:
        raise ValueError(located(error, str(path))) from error
    finally:
        del sys.modules[name]


def _operators_in(module: types.ModuleType) -> list[Operator[Any]]:
    values = list(vars(module).values())
    found: list[Any] = [v for v in values if isinstance(v, Operator) and v not in BUILT_IN.values()]
    classes = [v for v in values if inspect.isclass(v) and issubclass(v, Operator)]
    for kind in classes:
        is_base = any(other is not kind and issubclass(other, kind) for other in classes)
        unused = not any(type(operator) is kind for operator in found)
        if unused and ("name" in vars(kind) or (kind.__module__ == module.__name__ and not is_base)):
            found.append(kind)
    operators = [checked_operator(each) for each in {id(each): each for each in found}.values()]
    names = [operator.name for operator in operators]
    if not names:
        raise ValueError("it defines no operator: write a subclass of tuner.Operator at its top level")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two operators are named {twice[0]!r}")
    return operators


def checked_operator[P](operator: Operator[P] | type[Operator[P]]) -> Operator[P]:
    """An instance, once its definition is found complete."""
    if inspect.isclass(operator) and issubclass(operator, Operator):
        if missing := sorted(operator.__abstractmethods__):
            raise TypeError(f"{operator.__name__} must define {' and '.join(missing)}")
        operator = operator()
    if not isinstance(operator, Operator):
        raise TypeError(f"operator is {operator!r}, but must be a tuner.Operator or a subclass of it")
    title = type(operator).__name__
    name, families = getattr(operator, "name", None), getattr(operator, "families", None)
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"{title}.name is {name!r}, but must be one word, such as 'softmax'")
    if BUILT_IN.get(name, operator) is not operator:
        raise ValueError(f"{title}.name is {name!r}, which a built-in operator has: choose another")
    if not isinstance(families, Sequence) or not families or not all(isinstance(f, Family) for f in families):
        raise TypeError(f"{title}.families must be a list of one or more tuner.Family")
    if len({family.name for family in families}) < len(families):
        raise ValueError(f"{title}.families must all have different names")
    _check_problem_type(title, getattr(operator, "problem_type", None))
    return operator


def _check_problem_type(title: str, kind: Any) -> None:
    if not (inspect.isclass(kind) and dataclasses.is_dataclass(kind) and kind.__hash__ is not None):
        raise TypeError(f"{title}.problem_type is {kind!r}, but must be a @dataclass(frozen=True)")
    for name, field_type in key_fields(kind).items():
        if name in _RESERVED_FIELDS:
            raise ValueError(f"{kind.__name__} has a field {name!r}, but that name is reserved: rename it")
        if field_type not in (bool, int, float, str, tuple):
            raise TypeError(
                f"{kind.__name__}.{name} is a {field_type}, but must be a bool, int, float, str or tuple, "
                "or else a tuner.detail(...)"
            )
