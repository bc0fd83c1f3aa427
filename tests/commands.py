"""Runs the command line in this process, and makes results for it to read."""

import json

from typer.testing import CliRunner

from tuner.cli.commands import app
from tuner.operators import key_of
from tuner.store import Stage, Status, Store, Trial


def invoke(*arguments, status=0):
    outcome = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def rows_of(*arguments, status=0):
    return json.loads(invoke(*arguments, "--json", status=status).stdout)


def store_race(path, identity, operator, problem, times, message="", workload=()):
    """`times` maps configurations, the default first, to microseconds or to None for a wrong result."""
    with Store(path) as store:
        run = store.start_run(workload)
        for stage in (Stage.SEARCH, Stage.CONFIRM):
            for place, (config, time_us) in enumerate(times.items()):
                version = operator.family(config).version
                status = Status.OK if time_us else Status.WRONG
                if time_us or stage is Stage.SEARCH:
                    trial = Trial(
                        *(identity, operator.name, key_of(problem), config, version, stage, status, time_us),
                        noise=0.0,
                        is_default=place == 0,
                        message="" if time_us else message,
                    )
                    store.add(run, trial)
