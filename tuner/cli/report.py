"""tuner report"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tuner.cli.options import Dims, Dtypes, OperatorFiles, ResultsDevice, ResultsFiles


def report(
    results: ResultsFiles = None,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.html", help="The page to write.")] = Path(
        "report.html"
    ),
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
    from tuner.cli.inputs import check_output, operators_in, read_results, read_tasks
    from tuner.cli.output import say
    from tuner.device.files import write_atomically
    from tuner.operators import key_of
    from tuner.report import render
    from tuner.report.trials import problem_of
    from tuner.store import Stage
    from tuner.tables.keys import fields_of

    paths, records = read_results(results, device)
    check_output(output, [*paths, *(sources or ())])
    weights = {}
    if sources:
        tasks = read_tasks(sources, dtypes, dims, operators)
        weights = {(t.operator.name, fields_of(key_of(t.problem))): (t.count, t.name) for t in tasks}
        # Finalists are checked on ragged problems of their own, and a fault there counts for all.
        records = [r for r in records if r.trial.stage is Stage.RAGGED or problem_of(r.trial) in weights]
        if all(record.trial.stage is Stage.RAGGED for record in records):
            raise ValueError(f"the results have none of the problems in {', '.join(sources)}")
    write_atomically(output, render(records, weights, operators_in(operators)).encode())
    say(f"Report: {output}")
