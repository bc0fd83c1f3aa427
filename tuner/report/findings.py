"""What the results say of one device: each problem's gain, and how far it is from the roofline."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tuner.operators import Operator
from tuner.runtime.recording import spelled
from tuner.tables import Entry, Table
from tuner.tables.keys import Fields, fields_of
from tuner.workloads import Task

ProblemName = tuple[str, Fields]
Weights = Mapping[ProblemName, tuple[int, str]]  # a count and a name; a problem that is not here counts once


def problem_table(table: Table, operators: Mapping[str, Operator[Any]], weights: Weights) -> pd.DataFrame:
    """A row for each entry that was timed against its default, those that take most time first."""
    rows = [_row(entry, operators, weights) for entry in table.entries if entry.default_us]
    if not rows:
        return pd.DataFrame()
    problems = pd.DataFrame(rows)
    calls, default, tuned = (problems[name].astype(float) for name in ("calls", "default_us", "tuned_us"))
    problems = problems.assign(speedup=default / tuned, saved_us=calls * (default - tuned))
    return _with_roofline(problems).loc[(calls * default).sort_values(ascending=False, kind="stable").index]


def geometric_mean(values: "pd.Series[float]") -> float:
    return float(np.exp(np.log(values).mean()))


def quality_rows(table: Table) -> Sequence[Mapping[str, object]]:
    return [
        {
            "kind": f"{model.operator} {spelled(model.kind)}",
            "problems": model.tuned,
            **model.quality._asdict(),
        }
        for model in table.models
        if model.quality
    ]


def _row(entry: Entry, operators: Mapping[str, Operator[Any]], weights: Weights) -> dict[str, object]:
    problem = entry.operator, fields_of(entry.key)
    calls, name = weights.get(problem, (1, ""))
    spelling = f"{entry.operator} {spelled(entry.key)}"
    row = {"label": name or spelling, "spelling": spelling, "operations": np.nan, "nbytes": np.nan}
    # Results never name code to load, so without its operator a problem's work is not known.
    with suppress(KeyError, ValueError):
        operator = operators[entry.operator]
        task = Task(operator, operator.problem(**entry.key), calls, name)
        work = operator.work(task.problem)
        row = {"label": task.label, "spelling": task.spelling}
        row |= {"operations": float(work.operations), "nbytes": float(work.nbytes)}
    return row | {
        "problem": problem,
        "dtype": str(entry.key.get("dtype", "")),
        "calls": calls,
        "is_named": bool(name),
        "config": str(entry.config),
        "default_us": entry.default_us,
        "tuned_us": entry.time_us,
    }


def _with_roofline(problems: pd.DataFrame) -> pd.DataFrame:
    """Rates are per microsecond. The peaks are the best that any of these problems reached."""
    operations, nbytes, time = (problems[name] for name in ("operations", "nbytes", "tuned_us"))
    peak_operations = (operations / time).groupby(problems["dtype"]).transform("max")
    peak_bytes = (nbytes / time).max()
    least_us = np.maximum(operations / peak_operations, nbytes / peak_bytes)
    return problems.assign(peak_operations=peak_operations, peak_bytes=peak_bytes, of_roof=least_us / time)
