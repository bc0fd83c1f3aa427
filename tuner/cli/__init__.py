"""The `tuner` command."""

import io
import sys

lazy from tuner.cli.commands import app

INTERRUPTED = 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the console's encoding
    try:  # Ctrl-C may come while the commands load
        app(prog_name="tuner")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
