"""Results as pandas tables and as CSV. Workers import this package, and must start without pandas."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

lazy import pandas as pd

from tuner.device.files import write_atomically
from tuner.store.store import Demand, Record, Store, default_results_path

_FORMULA_START = re.compile(r"^(?=\s*[=+\-@]|[\t\r\n])")


def read_records(paths: Iterable[str | os.PathLike[str]], since_run: int = 0) -> list[Record]:
    """The trials of several files, oldest first. A run that was copied into several counts once."""
    runs: dict[str, list[Record]] = {}
    for path in paths:
        found: dict[str, list[Record]] = {}
        with Store(path, create=False) as store:
            for record in store.records(since_run):
                found.setdefault(record.run, []).append(record)
        runs |= {name: records for name, records in found.items() if len(records) > len(runs.get(name, ()))}
    # A run keeps its own order, even if the clock was set back during it.
    return [
        record
        for run in sorted(runs.values(), key=lambda run: (run[0].unix_ms, run[0].run))
        for record in run
    ]


def read_workloads(paths: Iterable[str | os.PathLike[str]]) -> dict[str, list[Demand]]:
    """What each run in several files was asked to tune, by the run's name."""
    workloads: dict[str, list[Demand]] = {}
    for path in paths:
        with Store(path, create=False) as store:
            workloads |= store.workloads()
    return workloads


def load_results(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """One row per trial, from these files or else the user's own.

    A field or parameter whose name is taken is called `problem.NAME` or `config.NAME`.
    """
    records = read_records(paths or [default_results_path()])
    trials = [record.trial for record in records]

    def column(name: str, dtype: Any) -> pd.Series[Any]:
        return pd.Series([getattr(trial, name) for trial in trials], dtype=dtype)

    devices = _spread([t.device for t in trials], lambda device: {"key": device.key, **asdict(device)})
    outcome = {
        "status": pd.Series([trial.status.value for trial in trials], dtype=str),
        **{name: column(name, float) for name in ("time_us", "noise", "drift")},
        "stage": pd.Series([trial.stage.value for trial in trials], dtype=str),
        "round": column("round", int),
        "is_default": column("is_default", bool),
        "message": column("message", str),
        "version": column("version", str),
        "run": pd.Series([record.run for record in records], dtype=str),
        "timestamp": pd.to_datetime([record.unix_ms for record in records], unit="ms", utc=True),
        "device": devices.pop("key", pd.Series(dtype=str)),
        **{f"device_{name}": values for name, values in devices.items()},
    }
    taken = {"operator", "family", *outcome}
    fields = _spread([trial.key for trial in trials], dict)
    fields = {f"problem.{name}" if name in taken else name: values for name, values in fields.items()}
    taken |= set(fields)
    settings = _spread([trial.config for trial in trials], vars)
    settings = {f"config.{name}" if name in taken else name: values for name, values in settings.items()}
    family = pd.Series([trial.config.family for trial in trials], dtype=str)
    return pd.DataFrame(
        {"operator": column("operator", str), **fields, "family": family, **settings, **outcome}
    )


def export_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def as_text(value: Any) -> Any:
        return _FORMULA_START.sub("'", value) if isinstance(value, str) else value

    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = frame[name].map(as_text)
    write_atomically(Path(path), safe.rename(columns=as_text).to_csv(index=False).encode())


def _spread(items: Sequence[Any], fields_of: Callable[[Any], Mapping[str, Any]]) -> dict[str, pd.Series[Any]]:
    """A column per field. Trials share their problems and configurations, so each is taken apart once."""
    distinct = {id(item): item for item in items}
    table = pd.DataFrame([fields_of(item) for item in distinct.values()], index=list(distinct), dtype=object)
    rows = table.convert_dtypes().loc[[id(item) for item in items]].reset_index(drop=True)
    return {str(name): values for name, values in rows.items()}
