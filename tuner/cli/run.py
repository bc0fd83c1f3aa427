"""tuner run"""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tuner.cli import INTERRUPTED
from tuner.cli.options import (
    AsJson,
    DeviceName,
    Dims,
    Dtypes,
    Families,
    OperatorFiles,
    TableToWrite,
    Workloads,
    split,
)
lazy from tuner import search
lazy from tuner.cli.inputs import open_device, read_tasks
lazy from tuner.cli.output import say
lazy from tuner.cli.progress import showing_progress
lazy from tuner.cli.summary import print_report
lazy from tuner.tuning import prepare
lazy from tuner.units import seconds_in


def run(
    sources: Workloads,
    budget: Annotated[str, Option(metavar="TIME", help="For the whole workload: 90s, 10m, 1h30m.")] = "2m",
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: DeviceName = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Where every trial is stored. By default, your own file.")
    ] = None,
    table: TableToWrite = None,
    operators: OperatorFiles = None,
    strategy: Annotated[str, Option(metavar="NAME", help="model, tpe, random or exhaustive.")] = "model",
    families: Families = None,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="Seeds the search.")] = 0,
    no_prior: Annotated[bool, Option("--no-prior", help="Use no prior from results or tables.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Tune on a Dask cluster.")] = None,
    as_json: AsJson = False,
) -> None:
    """Tune a workload, and update the table."""
    started = time.monotonic()  # the imports take seconds

    seconds = seconds_in(budget)
    tasks = read_tasks(sources, dtypes, dims, operators)
    chosen = prepare(tasks, seconds, results, table)
    if not scheduler:
        open_device(device, as_json)
    some = f"{len(chosen):,} of {len(tasks):,}" if len(chosen) < len(tasks) else f"{len(tasks):,}"
    say(f"Tuning {some} problem{'s' * (len(tasks) > 1)} for {seconds:g} s", stderr=True)
    with showing_progress() as on_progress:
        report = search.tune(
            chosen,
            budget=seconds,
            started=started,
            device=device,
            results=results,
            table=None if table is None else Path(table),
            strategy=strategy,
            families=split(families) or None,
            seed=seed,
            use_prior=not no_prior,
            scheduler=scheduler,
            on_progress=on_progress,
        )
    print_report(report, name_devices=bool(scheduler), as_json=as_json)
    if report.interrupted:
        raise typer.Exit(INTERRUPTED)
    if not any(result.best for part in report.devices for result in part.tasks):
        raise ValueError("no problem could be tuned")
