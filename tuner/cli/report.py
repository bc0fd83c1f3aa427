"""tuner report"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tuner.cli.options import Dims, Dtypes, OperatorFiles, ResultsDevice, ResultsFiles
lazy from tuner.cli.inputs import check_output, operators_in, read_results, read_tasks
lazy from tuner.cli.output import say
lazy from tuner.device.files import write_atomically
lazy from tuner.operators import key_of
lazy from tuner.report import render
lazy from tuner.report.findings import name_of
lazy from tuner.store import Demand, read_workloads

_Page = Annotated[Path, Option("-o", "--output", metavar="FILE.html", help="The page to write.")]


def report(
    results: ResultsFiles = None,
    output: _Page = Path("report.html"),
    sources: Annotated[
        list[str] | None,
        Option("--workload", metavar="WORKLOAD", help="Report only these problems, with these counts."),
    ] = None,
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: ResultsDevice = None,
    operators: OperatorFiles = None,
) -> None:
    """Write one self-contained HTML page on what tuning gained."""
    paths, records = read_results(results, device)
    check_output(output, [*paths, *(sources or ())])
    tasks = read_tasks(sources, dtypes, dims, operators) if sources else []
    only = [Demand(task.operator.name, key_of(task.problem), task.count, task.name) for task in tasks]
    if sources and {*map(name_of, only)}.isdisjoint(name_of(record.trial) for record in records):
        raise ValueError(f"the results have none of the problems in {', '.join(sources)}")
    write_atomically(output, render(records, read_workloads(paths), operators_in(operators), only).encode())
    say(f"Report: {output}")
