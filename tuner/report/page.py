"""Fill in the report's page."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from tuner.compiler.compiling import compile_table
from tuner.grouping import grouped
from tuner.operators import Operator
from tuner.operators.registry import BUILT_IN
from tuner.report import charts, findings, trials
from tuner.report.findings import Operators, ProblemName, name_of
from tuner.store import Demand, Record, Stage
from tuner.tables import Table
from tuner.tables.shelf import findable_tables
from tuner.units import duration, ratio

Workloads = Mapping[str, Sequence[Demand]]  # by run

_FEWEST_FOR_ROOFS = 4  # problems: fewer would mostly be compared with themselves


def render(
    records: Sequence[Record],
    workloads: Workloads,
    operators: Iterable[Operator[Any]] = (),
    only: Sequence[Demand] = (),
) -> str:
    """One page that needs no other file, with a part for each device in the records.

    A problem counts as in the latest run's workload that has it, or else once. `only` replaces all that.
    """
    known = {**BUILT_IN, **{operator.name: operator for operator in operators}}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "duration": duration,
        "number": "{:,}".format,
        "percent": lambda share: "-" if math.isnan(share) else f"{share:.0%}",
        "times": ratio,
    }
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    by_device = grouped(records, lambda record: record.trial.device.key).values()
    with charts.style():
        devices = [_device_part(found, workloads, known, only) for found in by_device]
    return template.render(devices=devices, most_bars=charts.MOST_BARS)


def _device_part(
    records: Sequence[Record], workloads: Workloads, operators: Operators, only: Sequence[Demand]
) -> dict[str, object]:
    table = compile_table(records, with_models=False)
    others = [other for _, other in findable_tables() if other.device.key == table.device.key]
    # Fitting takes longer than all the rest, and the table that the last run wrote has the outcome.
    fitted = next((other for other in others if other.date == table.date), None)
    fitted = fitted or compile_table(records, None, operators.values())
    runs = dict.fromkeys(record.run for record in records)
    demands = {name_of(d): d for d in only or (d for run in runs for d in workloads.get(run, ()))}
    if only:
        records = [record for record in records if name_of(record.trial) in demands]
    measured = [record.trial for record in records]
    shares = trials.importance(measured)
    return _gains(records, [table, *others], demands, operators) | {
        "identity": table.device,
        "date": table.date[:10],
        "trials": len(records),
        "failures": trials.failures(measured),
        "models": fitted.models,
        "importance": {family: charts.importance(shares[family], family) for family in shares},
    }


def _gains(
    records: Sequence[Record],
    tables: Sequence[Table],
    demands: Mapping[ProblemName, Demand],
    operators: Operators,
) -> dict[str, object]:
    """The first table is that of the records. The others only raise the roofs."""
    tried = Counter(name_of(record.trial) for record in records if record.trial.stage is not Stage.RAGGED)
    timed = [
        (entry, demands.get(name_of(entry)) or Demand(entry.operator, entry.key, 1))
        for entry in tables[0].entries
        if entry.default_us and name_of(entry) in tried
    ]
    if not timed:
        return {"problems": ()}
    roofs = findings.roofs_of((entry for each in tables for entry in each.entries), operators)
    problems = findings.problem_table(timed, operators, roofs)
    problems["trials"] = problems["problem"].map(tried.get)
    calls = dict(zip(problems["problem"], problems["calls"].astype(float), strict=True))
    placed = problems[problems["operations"] > 0]
    return {
        "problems": problems,
        "total": findings.totals(problems),
        "groups": findings.group_rows(problems),
        "left_out": len(tried.keys() | demands.keys()) - len(problems),
        "uncounted": len(calls.keys() - demands.keys()),
        "roofs": roofs,
        "has_roofs": roofs.problems >= _FEWEST_FOR_ROOFS,
        "times": charts.times(problems),
        "roofline": None if placed.empty else charts.roofline(placed, roofs),
        "progress": charts.progress(trials.progress(records, calls)),
    }
