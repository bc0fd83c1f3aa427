"""tuner results"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option
lazy from optuna.exceptions import OptunaError
lazy from sqlalchemy.exc import SQLAlchemyError

from tuner.cli.options import ResultsFiles
lazy from tuner.cli.inputs import check_output, read_results
lazy from tuner.cli.output import say
lazy from tuner.operators.problems import spelled
lazy from tuner.search.strategy import Observation, export_study
lazy from tuner.store import Stage, Status, Trial, export_csv, load_results


def results(
    files: ResultsFiles = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write every trial as a row of CSV.")] = None,
    optuna: Annotated[
        str | None,
        Option(metavar="FILE|URL", help="Write a study for each problem to this Optuna storage."),
    ] = None,
) -> None:
    """Export results as CSV, or for optuna-dashboard."""
    if not (csv or optuna):
        raise ValueError("say where to export the results, with --csv FILE or --optuna FILE")
    paths, records = read_results(files, None)
    if csv:
        check_output(csv, paths)
        export_csv(load_results(*paths), csv)
        say(f"Trials: {csv} ({len(records):,} rows)")
    if optuna:
        if "://" not in (file := optuna.removeprefix("sqlite:///")):
            check_output(Path(file), paths)
            optuna = f"sqlite:///{Path(file).resolve()}"
        count = _export_studies((record.trial for record in records), optuna)
        say(f"Studies: {count:,}, for optuna-dashboard")


def _export_studies(trials: Iterable[Trial], storage: str) -> int:

    studies = defaultdict(list)
    for trial in trials:
        if trial.stage is Stage.SEARCH:
            time_us = trial.time_us if trial.status is Status.OK else None
            name = f"{trial.device.key} {trial.operator} {spelled(trial.key)}"
            studies[name].append(Observation(trial.config, time_us))
    try:
        for name, observations in studies.items():
            export_study(storage, name, observations)
    except (OptunaError, SQLAlchemyError, ImportError) as error:
        raise ValueError(f"--optuna: the storage cannot be used: {str(error).splitlines()[0]}") from None
    return len(studies)
