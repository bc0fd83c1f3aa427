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
from tuner.report import charts, trials
from tuner.report.findings import Weights, geometric_mean, problem_table, quality_rows
from tuner.store import Record, Stage
from tuner.units import duration, ratio


def render(records: Sequence[Record], weights: Weights, operators: Iterable[Operator[Any]] = ()) -> str:
    """One page that needs no other file, with a part for each device in the records."""
    known = {**BUILT_IN, **{operator.name: operator for operator in operators}}
    by_device = grouped(records, lambda record: record.trial.device.key)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "duration": duration,
        "number": "{:,}".format,
        "percent": lambda share: "-" if math.isnan(share) else f"{share:.0%}",
        "times": ratio,
    }
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    with charts.style():
        devices = [_device_part(found, weights, known) for found in by_device.values()]
    return template.render(devices=devices, most_bars=charts.MOST_BARS)


def _device_part(
    records: Sequence[Record], weights: Weights, operators: Mapping[str, Operator[Any]]
) -> dict[str, object]:
    table = compile_table(records)
    measured = [record.trial for record in records]
    problems = problem_table(table, operators, weights)
    shares = trials.importance(measured)
    part = {
        "identity": table.device,
        "date": table.date[:10],
        "trials": len(records),
        "problems": problems,
        "failures": trials.failures(measured),
        "quality": quality_rows(table),
        "importance": {family: charts.importance(shares[family], family) for family in shares},
    }
    if problems.empty:
        return part
    problems["trials"] = problems["problem"].map(Counter(map(trials.problem_of, measured)).get)
    calls = dict(zip(problems["problem"], problems["calls"].astype(float), strict=True))
    placed = problems[problems["of_roof"].notna() & (problems["operations"] > 0)]
    return part | {
        "left_out": len({trials.problem_of(t) for t in measured if t.stage is not Stage.RAGGED}) - len(calls),
        "has_counts": bool(calls.keys() & weights.keys()),
        "default_us": (problems["default_us"] * list(calls.values())).sum(),
        "tuned_us": (problems["tuned_us"] * list(calls.values())).sum(),
        "speedup": geometric_mean(problems["speedup"]),
        "of_roof": geometric_mean(problems["of_roof"]),
        "times": charts.times(problems),
        "roofline": None if placed.empty else charts.roofline(placed),
        "progress": charts.progress(trials.progress(records, calls)),
    }
