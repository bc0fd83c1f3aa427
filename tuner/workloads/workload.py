"""Turn files, inline problems and Python values into one list of weighted problems."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tuner.operators import Operator, key_of
from tuner.operators.dtypes import NAMES
from tuner.operators.loading import checked_operator
from tuner.operators.registry import BUILT_IN
from tuner.workloads import blas_logs, shape_lists
from tuner.workloads.general import read_general
from tuner.workloads.rows import MAX_PROBLEMS, Operators, Row, Skipped, UntunableError, tasks_of
from tuner.workloads.task import Task

MAX_TEXT_BYTES = 1 << 28

type Source = (
    str | os.PathLike[str] | Task | Mapping[str, object] | tuple[Operator[Any], Any] | Iterable[Source]
)


class Workload(NamedTuple):
    tasks: list[Task]
    skipped: list[Skipped]


class _Reading(NamedTuple):
    """`is_own` rows are the user's to mend, so a bad one is an error. Other tools' are only skipped."""

    rows: Iterable[Row | Skipped]
    operators: Operators
    is_own: bool = True


def read_workload(
    sources: Source,
    *,
    dtypes: Sequence[str] = (),
    operators: Iterable[Operator[Any]] = (),
    dims: Mapping[str, int] = frozendict(),
) -> Workload:
    """Reads every source, and merges problems that have one key into one task.

    `dtypes` are for rows that name none, `operators` are the user's own, and `dims` bind the symbolic
    sizes of ONNX models.
    """
    dtypes = list(dict.fromkeys(name.strip().lower() for name in dtypes))
    if unknown := [name for name in dtypes if name not in NAMES]:
        raise ValueError(f"there is no dtype {unknown[0]!r}; there are {', '.join(NAMES)}")
    known = {**BUILT_IN, **{operator.name: operator for operator in map(checked_operator, operators)}}
    merged: dict[tuple[str, Any], Task] = {}
    skipped = []
    for reading in _readings(sources, known, dtypes, dims):
        for found in _tasks(reading, dtypes):
            if isinstance(found, Skipped):
                skipped.append(found)
                continue
            key = found.operator.name, found.problem
            if first := merged.get(key):
                found = replace(first, count=first.count + found.count, name=first.name or found.name)
            merged[key] = found
            if len(merged) > MAX_PROBLEMS:
                raise ValueError(f"a workload may have at most {MAX_PROBLEMS:,} different problems")
    return Workload(list(merged.values()), skipped)


def _tasks(reading: _Reading, dtypes: Sequence[str]) -> Iterator[Task | Skipped]:
    for row in reading.rows:
        if isinstance(row, Skipped):
            yield row
            continue
        try:
            yield from tasks_of(row.fields, reading.operators, dtypes)
        except ValueError as error:
            if reading.is_own and not isinstance(error, UntunableError):
                raise ValueError(f"{row.place}: {error}") from None
            yield Skipped(row.place, str(error))


def _readings(
    source: Any, operators: Operators, dtypes: Sequence[str], dims: Mapping[str, int]
) -> Iterator[_Reading]:
    match source:
        case Task(operator, problem, count, name):
            yield _given(operator, {**key_of(problem), "count": count, "name": name})
        case (type() as kind, problem) if issubclass(kind, Operator):
            yield from _readings((checked_operator(kind), problem), operators, dtypes, dims)
        case (Operator() as operator, Mapping() as fields):
            yield _given(operator, fields)
        case (Operator() as operator, problem) if isinstance(problem, operator.problem_type):
            yield _given(operator, key_of(problem))
        case Mapping():
            yield _Reading([Row(str(dict(source)), source)], operators)
        case "general":
            yield _Reading(read_general(dtypes), operators)
        case str() if "=" in source and not _looks_like_file(source):
            yield _Reading([shape_lists.read_inline(source)], operators)
        case str() | os.PathLike():
            yield _read_file(Path(source).expanduser(), operators, dims)
        case Iterable() if not isinstance(source, bytes):
            for part in source:
                yield from _readings(part, operators, dtypes, dims)
        case _:
            raise TypeError(
                f"the workload holds {source!r}, but must hold paths, problems such as 'm=384,n=3072,k=768', "
                "dicts of fields, or pairs of an operator and its problem"
            )


def _given(operator: Operator[Any], fields: Mapping[str, object]) -> _Reading:
    row = Row(f"{operator.name} {dict(fields)}", {**fields, "operator": operator.name})
    return _Reading([row], {operator.name: operator})


def _looks_like_file(text: str) -> bool:
    return os.path.exists(text) or text.endswith((".csv", ".log", ".onnx"))  # noqa: PTH110 (never raises)


def _read_file(path: Path, operators: Operators, dims: Mapping[str, int]) -> _Reading:
    try:
        if path.suffix.lower() == ".onnx":
            return _Reading(_read_model(path, dims), operators, is_own=False)
        text = _read_text(path)
    except FileNotFoundError:
        raise ValueError(
            f"{path}: there is no such file. A workload is a file, `general`, "
            "or a problem such as m=384,n=3072,k=768"
        ) from None
    except OSError as error:
        raise ValueError(f"{path}: it cannot be read: {error.strerror}") from None
    if calls := blas_logs.read_log(text, str(path)):
        return _Reading(calls, operators, is_own=False)
    return _Reading(shape_lists.read_csv(text, str(path), operators), operators)


def _read_model(path: Path, dims: Mapping[str, int]) -> list[Row | Skipped]:
    try:
        from tuner.workloads.onnx_models import read_onnx
    except ModuleNotFoundError:
        raise ValueError(
            f"{path}: ONNX models need this package's `onnx` extra: pip install '.[onnx]'"
        ) from None
    return list(read_onnx(path, dims))


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            # A pipe has no size, so the read is bounded too.
            text = None if path.stat().st_size > MAX_TEXT_BYTES else file.read(MAX_TEXT_BYTES + 1)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: it is not UTF-8 text. From a spreadsheet, save it as CSV UTF-8") from None
    if text is None or len(text) > MAX_TEXT_BYTES:
        raise ValueError(f"{path}: a workload file may have at most {MAX_TEXT_BYTES >> 20} MiB")
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    return text
