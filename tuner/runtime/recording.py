"""Count the problems that a program runs, and write them as a workload file."""

import atexit
import csv
import io
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.device.files import write_atomically
from tuner.operators.problems import as_text, key_of

Calls = Counter[tuple[str, Any]]

# The recordings in progress. A call looks no further while there are none.
active: dict[object, Calls] = {}
_counting = threading.Lock()


def count_call(operator: str, problem: Any) -> None:
    with _counting:
        for calls in active.values():
            calls[operator, problem] += 1


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes every problem that any thread runs inside the block to `path`, even if the block raises."""
    file, calls, token = _writable(path), Calls(), object()
    with _counting:
        active[token] = calls
    try:
        yield
    finally:
        with _counting:
            del active[token]
        write_atomically(file, _as_csv(calls))


def _record_until_exit(path: str) -> None:
    """Appends, because all the processes of a program inherit one TUNER_RECORD."""
    file, calls = _writable(path), Calls()
    active[file] = calls

    @atexit.register
    def append() -> None:
        with _counting:
            if calls:
                with file.open("ab", buffering=0) as stream:
                    stream.write(b"\n" * bool(stream.tell()) + _as_csv(calls))


def _writable(path: str | os.PathLike[str]) -> Path:
    """Fails now, and not after the program's work is done."""
    file = Path(path).expanduser().resolve()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.open("ab").close()
    except OSError as error:
        raise ValueError(f"cannot record to {path}: {error.strerror}") from None
    return file


def _as_csv(calls: Calls) -> bytes:
    # Problems that differ only in their details, such as a bias, are one row.
    merged = Counter[tuple[tuple[str, object], ...]]()
    for (operator, problem), count in calls.items():
        merged[("operator", operator), *key_of(problem).items()] += count
    rows = [{**{name: as_text(value) for name, value in key}, "count": n} for key, n in merged.items()]
    columns = dict.fromkeys(["operator", "count", *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


if _path := os.environ.get("TUNER_RECORD"):
    _record_until_exit(_path)
