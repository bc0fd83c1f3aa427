"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Workloads = Annotated[
    list[str],
    Argument(metavar="WORKLOAD", help="A file, `general`, or a problem such as m=384,n=3072,k=768."),
]
ResultsFiles = Annotated[
    list[Path] | None,
    Argument(metavar="RESULTS", help="Results files. By default, your own.", show_default=False),
]
Dtypes = Annotated[
    list[str] | None,
    Option("--dtype", metavar="f32,f16", help="The dtypes of problems that name none."),
]
Dims = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=SIZE", help="Binds a symbolic size of an ONNX model."),
]
OperatorFiles = Annotated[
    list[Path] | None,
    Option("--operators", metavar="FILE.py", help="Runs this file and adds the operators that it defines."),
]
Families = Annotated[
    list[str] | None,
    Option("--families", metavar="A,B", help="Use only these kernel families."),
]
DeviceName = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="Part of a device's name, or its place, such as '#1'."),
]
ResultsDevice = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="Use only the results of devices with this in their name."),
]
TableToRead = Annotated[
    Path | None,
    Option("--table", metavar="FILE", help="A table to look in before the usual ones."),
]
TableToWrite = Annotated[
    str | None,  # a Path would drop the slash that marks a new folder
    Option(
        "--table", metavar="FILE", help="The table, or folder of tables, to update. By default, your own."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print a JSON list in place of the table.")]


def split(values: list[str] | None) -> list[str]:
    """A list option may be repeated, or have commas between its values."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]
