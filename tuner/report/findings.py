"""What the results say of one device: each problem's gain, and how far it is from the roofline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tuner.operators import Operator
from tuner.operators.problems import spelled
from tuner.store import Demand
from tuner.tables import Entry
from tuner.tables.keys import Fields, fields_of
from tuner.workloads import Task

ProblemName = tuple[str, Fields]
Operators = Mapping[str, Operator[Any]]

_LEAST_INTENSITY = 16  # operations per byte, below which a problem says nothing of the arithmetic's limit


class Roofs(NamedTuple):
    """The best rates that were measured, per microsecond, and how many problems they are the best of."""

    nbytes: float
    operations: Mapping[str, float]  # by dtype
    problems: int


def name_of(found: Any) -> ProblemName:
    """Of a trial, an entry or a demand."""
    return found.operator, fields_of(found.key)


def roofs_of(entries: Iterable[Entry], operators: Operators) -> Roofs:
    rows = pd.DataFrame(_row(entry, operators, Demand(entry.operator, entry.key, 1)) for entry in entries)
    rates = rows[["operations", "nbytes"]].div(rows["tuned_us"], axis=0)
    peaks = rates["operations"].groupby(rows["dtype"]).max()
    dense = set(rows["dtype"][rows["operations"] >= _LEAST_INTENSITY * rows["nbytes"]])
    known = rows["problem"][rows["nbytes"].notna()].nunique()
    return Roofs(rates["nbytes"].max(), {dtype: peaks[dtype] for dtype in sorted(dense)}, known)


def problem_table(timed: Iterable[tuple[Entry, Demand]], operators: Operators, roofs: Roofs) -> pd.DataFrame:
    """A row for each entry, those that take most of the workload's time first."""
    rows = pd.DataFrame(_row(entry, operators, demand) for entry, demand in timed)
    calls, default, tuned = (rows[name].astype(float) for name in ("calls", "default_us", "tuned_us"))
    peak = rows["dtype"].map(roofs.operations).fillna(math.inf)
    least_us = np.maximum(rows["operations"] / peak, rows["nbytes"] / roofs.nbytes)
    rows = rows.assign(
        speedup=default / tuned, before_us=calls * default, after_us=calls * tuned, of_roof=least_us / tuned
    )
    return rows.sort_values("before_us", ascending=False, kind="stable")


def totals(problems: pd.DataFrame) -> dict[str, Any]:
    return {
        "problems": len(problems),
        "before_us": problems["before_us"].sum(),
        "after_us": problems["after_us"].sum(),
        "speedup": _geometric_mean(problems["speedup"]),
        "of_roof": _geometric_mean(problems["of_roof"]),
    }


def group_rows(problems: pd.DataFrame) -> Sequence[Mapping[str, Any]]:
    """Totals for each operator. One that takes a tenth of the time or more has them for each dtype."""
    time = problems["before_us"]
    is_major = time.groupby(problems["operator"]).transform("sum") >= time.sum() / 10
    names = problems["operator"].where(~is_major, problems["operator"] + " " + problems["dtype"])
    rows = [{"name": name, **totals(group)} for name, group in problems.groupby(names)]
    return sorted(rows, key=lambda row: -row["before_us"])


def _row(entry: Entry, operators: Operators, demand: Demand) -> dict[str, object]:
    spelling = f"{entry.operator} {spelled(entry.key)}"
    row = {"label": demand.name or spelling, "spelling": spelling, "operations": np.nan, "nbytes": np.nan}
    # Results never name code to load, so without its operator a problem's work is not known.
    with suppress(KeyError, ValueError):
        operator = operators[entry.operator]
        task = Task(operator, operator.problem(**entry.key), name=demand.name)
        work = operator.work(task.problem)
        row = {"label": task.label, "spelling": task.spelling}
        row |= {"operations": float(work.operations), "nbytes": float(work.nbytes)}
    return row | {
        "problem": name_of(entry),
        "operator": entry.operator,
        "dtype": str(entry.key.get("dtype", "")),
        "calls": demand.calls,
        "is_named": bool(demand.name),
        "config": str(entry.config),
        "default_us": entry.default_us,
        "tuned_us": entry.time_us,
    }


def _geometric_mean(values: pd.Series[float]) -> float:
    return float(np.exp(np.log(values[values > 0]).mean()))
