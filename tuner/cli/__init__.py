"""The `tuner` command."""

import io
import sys

INTERRUPTED = 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the console's encoding
    try:
        from tuner.cli.commands import app  # in here, since Ctrl-C may come while it loads

        app(prog_name="tuner")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
