"""Problems are frozen dataclasses. These are the rules that hold for all of them."""

import dataclasses
import math
import re
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

KeyValue = bool | int | float | str | tuple[Any, ...]
Key = dict[str, KeyValue]

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_EXPECTED = {bool: "0, 1, true or false", int: "a whole number", float: "a number", tuple: "sizes like 2x3"}


def detail[T](default: T) -> T:
    """Declares a field that is not part of the key: it does not change which kernel wins."""
    return dataclasses.field(default=default, metadata={"detail": True})


@cache
def key_fields(problem_type: type) -> dict[str, type]:
    hints = typing.get_type_hints(problem_type)
    return {
        field.name: typing.get_origin(hints[field.name]) or hints[field.name]
        for field in dataclasses.fields(problem_type)
        if not field.metadata.get("detail")
    }


def key_of(problem: Any) -> Key:
    """The fields by which results and tables know a problem."""
    return {name: getattr(problem, name) for name in key_fields(problem.__class__)}


def is_size(value: object) -> bool:
    """Whole numbers in a key are sizes, which have neighbours. All its other values are kinds."""
    return type(value) is int


def parse_problem[P](problem_type: type[P], fields: Mapping[str, object]) -> P:
    """Makes a problem from key fields, given as values or as the text of a file or a command."""
    types = key_fields(typing.cast(type, problem_type))
    if unknown := [name for name in fields if name not in types]:
        raise ValueError(f"there is no field {unknown[0]!r}; the fields are {', '.join(types)}")
    for field in dataclasses.fields(problem_type):  # type: ignore[arg-type]
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if required and field.name not in fields:
            raise ValueError(f"{field.name} is missing")
    values = {}
    for name, value in fields.items():
        try:
            values[name] = _convert(value, types[name])
        except KeyError, TypeError, ValueError:
            raise ValueError(
                f"{name} is {value!r}, but must be {_EXPECTED.get(types[name], 'text')}"
            ) from None
    return problem_type(**values)


def _convert(value: Any, kind: type) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    text = str(value).strip()
    if kind is bool:
        return _TRUTH[text.lower().removesuffix(".0")]
    if kind is int:
        # "384.0" is how spreadsheets write 384, but "1.000" may be a thousand.
        return int(re.sub(r"\.00?$", "", text))
    if kind is float:
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return number
    if kind is tuple:
        return (
            tuple(_convert(size, int) for size in text.split("x")) if isinstance(value, str) else tuple(value)
        )
    return text if kind is str else value


def spelled(fields: Mapping[str, object]) -> str:
    """Key fields as a command takes them."""
    return ",".join(f"{name}={as_text(value)}" for name, value in fields.items())


def as_text(value: object) -> str:
    """A field's value as parse_problem reads it."""
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)
