"""The list of commands. Their imports are lazy, so that --help is quick."""

import functools
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import typer

from tuner.cli.bench import bench
from tuner.cli.compile import compile
from tuner.cli.deploy import build, export
from tuner.cli.devices import devices
from tuner.cli.explain import explain
from tuner.cli.report import report
from tuner.cli.results import results
from tuner.cli.run import run
from tuner.cli.verify import verify
from tuner.cli.workload import workload
lazy from tuner.cli.output import say
lazy from tuner.device import BuildError, NoDeviceError
lazy from tuner.operators.faults import located

app = typer.Typer(
    help="Tune OpenCL kernels for a workload, and compile what was measured into a table.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input gets its message and exit status 1. Only a fault of ours gets a traceback."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:

        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # Typer ends quietly, as `| head` expects
        except Exception as error:
            message = _blame(error, arguments.get("operators") or ())
            if not (
                message or isinstance(error, ValueError | TypeError | OSError | NoDeviceError | BuildError)
            ):
                raise
            say(f"Error: {message or error}", stderr=True, style="red")
            raise typer.Exit(1) from None

    return guarded


def _blame(error: Exception, files: Iterable[Path]) -> str | None:
    """Says where in the user's operator files the error arose, if it did."""
    passed = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    return next((located(error, name) for name in reversed(passed) if name in map(str, files)), None)


for _command in (devices, workload, run, compile, explain, bench, verify, report, results, build, export):
    app.command()(_reporting_errors(_command))
