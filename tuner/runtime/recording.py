"""Count the problems that a program runs, and write them as a workload file."""

import atexit
import io
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
lazy import csv
lazy import multiprocessing.util

from tuner.device.files import write_atomically
from tuner.operators.problems import as_text, key_of

Call = tuple[str, Any]  # an operator's name and a problem
Calls = Counter[Call]

# What counts for each recording in progress. A call looks no further while there are none.
active: dict[object, Callable[[Call], None]] = {}
_counting = threading.RLock()


def count_call(operator: str, problem: Any) -> None:
    with _counting:
        for count in active.values():
            count((operator, problem))


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes every problem that any thread runs inside the block to `path`, even if the block raises."""
    file, calls, token = _writable(path), Calls(), object()
    with _counting:
        active[token] = lambda call: calls.update([call])
    try:
        yield
    finally:
        with _counting:
            del active[token]
        write_atomically(file, _as_csv(calls))


class _SharedRecording:
    """Appends, because all the processes of a program inherit one TUNER_RECORD."""

    def __init__(self, path: str) -> None:
        self._file, self._process = _writable(path), 0
        self._written, self._unwritten, self._is_worker = Calls(), Calls(), False
        atexit.register(self._append)

    def count(self, call: Call) -> None:
        if self._process != os.getpid():
            self._begin()
        self._unwritten[call] += 1
        # A pool kills its workers, so they write whenever a count has doubled.
        if self._is_worker and self._unwritten[call] > self._written[call]:
            self._append()

    def _begin(self) -> None:
        """What a forked process finds counted is its parent's to write."""
        self._process, self._written, self._unwritten = os.getpid(), Calls(), Calls()
        self._is_worker = multiprocessing.parent_process() is not None
        if self._is_worker:  # which may leave without running atexit's functions
            multiprocessing.util.Finalize(None, self._append, exitpriority=0)

    def _append(self) -> None:
        with _counting:
            if self._unwritten and self._process == os.getpid():
                with self._file.open("ab", buffering=0) as stream:
                    stream.write(b"\n" * bool(stream.tell()) + _as_csv(self._unwritten))
                self._written.update(self._unwritten)
                self._unwritten.clear()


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
    active[_path] = _SharedRecording(_path).count
