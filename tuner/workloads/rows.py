"""What every reader gives: rows of fields, which become tasks by one set of rules."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple

from tuner.operators import Operator, key_of
from tuner.operators.problems import key_fields, parse_problem
from tuner.workloads.task import Task

MAX_SIZE = 1 << 40
MAX_COUNT = 10**15
MAX_PROBLEMS = 200_000
OWN_COLUMNS = ("operator", "name", "count")
_SCIENTIFIC = re.compile(r"\d{1,20}(\.\d{1,20})?[eE]\+?\d{1,2}")

Operators = Mapping[str, Operator[Any]]


class Row(NamedTuple):
    """`fields` are a problem's key, as values or text, and any of OWN_COLUMNS."""

    place: str
    fields: Mapping[str, object]


class Skipped(NamedTuple):
    """Something in a workload that cannot be tuned."""

    place: str
    reason: str


class UntunableError(ValueError):
    """The row is well formed, but there is nothing here to tune it with, or nothing in it to tune."""


@dataclass(frozen=True)
class _Weight:
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.count <= MAX_COUNT:
            raise ValueError(f"count is {self.count}, but must be from 0 to {MAX_COUNT:,}")


def tasks_of(given: Mapping[str, object], operators: Operators, dtypes: Sequence[str]) -> Iterator[Task]:
    """A row's tasks: one for each size in its ranges and, unless it has its own dtype, each of `dtypes`."""
    own = {name.lower(): value for name, value in given.items() if name.lower() in OWN_COLUMNS}
    operator = _operator_named(str(own.get("operator", "matmul")), operators)
    count = parse_problem(_Weight, {"count": _without_exponent("count", own.get("count", 1))}).count
    if not count:
        raise UntunableError("its count is 0")

    types = fields_taken(operator)
    options: dict[str, Sequence[object]] = {"dtype": dtypes} if dtypes and "dtype" in types else {}
    ranged = []
    for written, value in given.items():
        name = spelling_of(written, list(types))
        if name not in types and name.lower() in OWN_COLUMNS:
            continue
        if types.get(name) is int and ".." in str(value):
            options[name] = sizes_in(name, str(value))
            ranged.append(name)
        elif types.get(name) is int:
            options[name] = [_without_exponent(name, value)]
        else:
            options[name] = [str(value).strip().lower() if name.endswith("dtype") else value]
    if (many := math.prod(map(len, options.values()))) > MAX_PROBLEMS:
        raise ValueError(f"its ranges make {many:,} problems, but a workload may have {MAX_PROBLEMS:,}")

    for values in itertools.product(*options.values()):
        fields = dict(zip(options, values, strict=True))
        title = " ".join([str(own["name"]), *(f"{n}={fields[n]}" for n in ranged)]) if "name" in own else ""
        yield _checked(Task(operator, operator.problem(**fields), count, title))


def fields_taken(operator: Operator[Any]) -> Mapping[str, type]:
    problem_type: type = operator.problem_type
    return key_fields(problem_type)


def _without_exponent(name: str, value: object) -> object:
    """A spreadsheet writes 12288 as 1.23E+04. That will do for a count, but a size needs every digit."""
    if not (isinstance(value, str) and _SCIENTIFIC.fullmatch(value)):
        return value
    number = Decimal(value)
    if name != "count" and "." in value and not number.same_quantum(1):
        raise ValueError(f"{name} is {value!r}, which may have been rounded: write all its digits")
    return int(number) if number == int(number) else value


def _checked(task: Task) -> Task:
    for name, value in key_of(task.problem).items():
        for size in value if isinstance(value, tuple) else [value]:
            if isinstance(size, int) and size > MAX_SIZE:
                raise ValueError(f"{name} is {size}, but a size may be at most {MAX_SIZE:,}")
    if any(0 in tensor.shape for tensor in task.operator.tensors(task.problem).values()):
        raise UntunableError("it has an empty tensor")
    return task


def spelling_of(written: str, names: Sequence[str]) -> str:
    """The one of `names` that is meant by "Adj RHS", say. Anything else stays as it is."""
    if written in names:
        return written
    plain = "_".join(written.lower().replace("-", " ").split())
    return next((name for name in names if name.lower() == plain), written)


def sizes_in(name: str, text: str) -> list[int]:
    """Both ends of a range, each power of two in it, and an odd size between each two of those."""
    low, _, high = (part.strip() for part in text.partition(".."))
    if not (low.isdecimal() and high.isdecimal() and 1 <= int(low) <= int(high) <= MAX_SIZE):
        raise ValueError(f"{name} is {text!r}, but a range must go upwards from 1 or more, as 1..4096 does")
    first, last = int(low), int(high)
    powers = [1 << exponent for exponent in range(last.bit_length())]
    inner = (size for power in powers for size in (power, power * 3 // 2 | 1))
    return sorted({first, last, *(size for size in inner if first < size < last)})


def _operator_named(written: str, operators: Operators) -> Operator[Any]:
    name = spelling_of(written.strip(), list(operators))
    if name in operators:
        return operators[name]
    close = get_close_matches(name, operators, n=1)
    hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(operators)}."
    raise UntunableError(f"there is no operator {name!r}; {hint} Load your own with --operators FILE.py")
