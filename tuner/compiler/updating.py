"""Update table files, safely beside other processes that do the same."""

import math
import os
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from tuner.compiler.compiling import compile_table
from tuner.device import Identity
from tuner.device.files import StrPath, names_folder
from tuner.grouping import grouped
from tuner.operators import Operator
from tuner.runtime.functions import reload_tables
from tuner.store import Record, Trial, read_records
from tuner.tables import Table, TableError, read_table, user_table_path
from tuner.tables.files import write_table


def update_table(
    results: Sequence[StrPath],
    table: StrPath | None = None,
    device: Identity | None = None,
    since_run: int = 0,
    operators: Collection[Operator[Any]] = (),
    fitting_s: float = math.inf,
) -> list[Path]:
    """Compiles results files, merging into what each table holds. Gives the tables' paths.

    `table` is one device's file, a folder for a file per device, or None for the user's own tables.
    With `device`, the trials of other devices are left out. Of runs before `since_run`, only faults count.
    A model that would not be fitted within about `fitting_s` stays as it is.
    """
    records = read_records(results, since_run)
    records = [record for record in records if device is None or record.trial.device.key == device.key]
    return merge_records(records, table, operators, fitting_s)


def merge_trials(trials: Iterable[Trial], table: StrPath | None = None) -> list[Path]:
    """Like update_table, for trials just taken. An entry that is timed again becomes verified again."""
    now = time.time_ns() // 1_000_000
    return merge_records([Record("", now, trial) for trial in trials], table)


def table_path(table: StrPath | None, device: Identity) -> Path:
    """Where update_table writes this device's table."""
    if table is None:
        return user_table_path(device)
    return Path(table) / user_table_path(device).name if names_folder(table) else Path(table)


def check_room(table: StrPath | None, devices: Sequence[Identity]) -> None:
    """Raises unless each of these devices would get a file of its own."""
    if len({table_path(table, device) for device in devices}) < len(devices):
        names = " and ".join(map(str, devices))
        raise TableError(f"table {table} can hold one device, not {names}: name a folder, or pick a device")


def check_table(table: StrPath | None, device: Identity) -> Table | None:
    """What the device's table holds now. Raises if it is a file that must not be replaced."""
    path = table_path(table, device)
    if not os.path.exists(path) or (path.is_file() and not path.stat().st_size):  # noqa: PTH110 (never raises)
        return None
    present = read_table(path)
    if present.device.key != device.key:
        raise TableError(
            f"table {path} is for {present.device}, not {device}: name another file, or a folder"
        )
    return present


def merge_records(
    records: Sequence[Record],
    table: StrPath | None,
    operators: Collection[Operator[Any]] = (),
    fitting_s: float = math.inf,
) -> list[Path]:
    """Like update_table, for results that have been read already."""
    by_device = grouped(records, lambda record: record.trial.device.key)
    devices = [found[-1].trial.device for found in by_device.values()]
    check_room(table, devices)
    written = [_update_one(by_device[device.key], table, device, operators, fitting_s) for device in devices]
    reload_tables()
    return [path for path in written if path]


def _update_one(
    records: Sequence[Record],
    table: StrPath | None,
    device: Identity,
    operators: Collection[Operator[Any]],
    fitting_s: float,
) -> Path | None:
    path = table_path(table, device)
    try:
        real = path.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(real.with_name(f".{real.name}.lock")):
            present = check_table(table, device)
            compiled = compile_table(records, present, operators, fitting_s=fitting_s)
            if not (present or compiled.entries or compiled.faults):
                return None
            write_table(compiled, path)
    except OSError as error:
        raise TableError(f"table {path} cannot be written, and is as it was: {error}") from None
    return path
