"""Fill in the report's page."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from tuner.compiler.compiling import compile_table
from tuner.compiler.grouping import grouped
from tuner.operators import Operator
from tuner.operators.registry import BUILT_IN
from tuner.report import charts, findings, trials
from tuner.report.findings import Operators, ProblemName, name_of
from tuner.store import Demand, Record, Stage
from tuner.tables import Table
from tuner.tables.shelf import findable_tables
from tuner.units import duration, ratio

_FEWEST_FOR_ROOFS = 4  # problems: fewer would mostly be compared with themselves


def render(
    records: Sequence[Record],
    workloads: Mapping[str, Sequence[Demand]],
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
    devices = []
    for found in grouped(records, lambda record: record.trial.device.key).values():
        table, runs = (
            compile_table(found, None, known.values()),
            dict.fromkeys(record.run for record in found),
        )
        demands = {name_of(d): d for d in only or (d for run in runs for d in workloads.get(run, ()))}
        if only:
            found = [record for record in found if name_of(record.trial) in demands]
        with charts.style():
            devices.append(_search(found, table, known) | _gains(found, table, demands, known))
    return template.render(devices=devices, most_bars=charts.MOST_BARS)


def _search(records: Sequence[Record], table: Table, operators: Operators) -> dict[str, object]:
    measured = [record.trial for record in records]
    shares, quality = trials.importance(measured), findings.quality_rows(table, operators)
    held_out = sum(row["problems"] for row in quality)
    return {
        "identity": table.device,
        "date": table.date[:10],
        "trials": len(records),
        "failures": trials.failures(measured),
        "quality": quality,
        "mean_quality": sum(row["mean"] * row["problems"] / held_out for row in quality),
        "importance": {family: charts.importance(shares[family], family) for family in shares},
    }


def _gains(
    records: Sequence[Record], table: Table, demands: Mapping[ProblemName, Demand], operators: Operators
) -> dict[str, object]:
    tried = Counter(name_of(record.trial) for record in records if record.trial.stage is not Stage.RAGGED)
    timed = [
        (entry, demands.get(name_of(entry)) or Demand(entry.operator, entry.key, 1))
        for entry in table.entries
        if entry.default_us and name_of(entry) in tried
    ]
    if not timed:
        return {"problems": ()}
    tables = [table, *(other for _, other in findable_tables() if other.device.key == table.device.key)]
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
