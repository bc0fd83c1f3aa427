"""Everything that commands print goes through here, where no text is markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

lazy from tuner.device import Identity
lazy from tuner.operators import Config, key_of
lazy from tuner.tables import Choice
lazy from tuner.workloads import Task

_UNWRAPPED = 10_000  # columns: a file or a pipe gets one line per row


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def plain(text: object) -> Text:
    """Names come from other people's files, so a terminal must not obey what is in them."""
    return Text("".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in str(text)))


def say(text: object = "", *, stderr: bool = False, style: str | None = None) -> None:
    console(stderr=stderr).print(plain(text), style=style, soft_wrap=True)


def warn(text: object) -> None:
    say(text, stderr=True, style="yellow")


def name_device(identity: Identity, as_json: bool = False) -> None:
    say(f"Device: {identity}", stderr=as_json, style="bold")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console().print(table_of(headers, rows))


def table_of(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with ">" is that of a column of numbers."""
    columns = [
        Column(h[1:], justify="right", no_wrap=True) if h.startswith(">") else Column(h, overflow="fold")
        for h in headers
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def print_json(rows: Iterable[Mapping[str, Any]]) -> None:
    """One list, with an object on each line."""
    print("[" + ",".join(f"\n {json.dumps(row, default=str)}" for row in rows) + "\n]")


def task_json(task: Task) -> dict[str, Any]:

    return {"operator": task.operator.name, "name": task.name, **key_of(task.problem), "count": task.count}


def config_json(config: Config | None) -> dict[str, Any] | None:
    return None if config is None else {"family": config.family, **config.parameters}


def choice_json(choice: Choice) -> dict[str, Any]:
    return {**vars(choice), "config": config_json(choice.config)}
