"""From a command's arguments to tasks, operators and a device."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pyopencl as cl

from tuner.cli.options import split
from tuner.cli.output import name_device, warn
from tuner.device import Device, Identity, describe, select_device
from tuner.device.files import check_writable
from tuner.operators import Operator, key_of
from tuner.operators.families import is_among
from tuner.operators.loading import load_operators
from tuner.store import Record, ResultsError, Store, default_results_path, read_records
from tuner.tables import Choice, choices
from tuner.tables.lookup import no_choice
from tuner.workloads import Skipped, Task, read_workload

_PLACES_SHOWN = 5


def operators_in(files: list[Path] | None) -> list[Operator[Any]]:
    return [operator for file in files or () for operator in load_operators(file)]


def read_tasks(
    sources: list[str],
    dtypes: list[str] | None,
    dims: list[str] | None,
    operator_files: list[Path] | None,
    *,
    list_all_skipped: bool = False,
) -> list[Task]:
    """Says on stderr what was skipped, and raises if nothing is left."""
    wanted = split(dtypes)
    tasks, skipped = read_workload(
        sources, dtypes=wanted, operators=operators_in(operator_files), dims=_sizes(split(dims))
    )
    _report(skipped, None if list_all_skipped else _PLACES_SHOWN)
    if not tasks:
        raise ValueError(f"there is no problem to tune in {', '.join(sources)}")
    found = {key_of(task.problem).get("dtype") for task in tasks}
    if unused := [name for name in wanted if name.lower() not in found]:
        warn(f"--dtype {','.join(unused)} changed nothing: it is only for problems that name no dtype")
    return tasks


def open_device(name: str | None, as_json: bool = False) -> cl.Device:
    handle = select_device(name)
    name_device(describe(handle).identity, as_json)
    return handle


def first_choice(
    task: Task, device: Device, table: Path | None, families: Collection[str] | None = None
) -> Choice:
    for choice in choices(task.operator, task.problem, device, table):
        if is_among(choice.config, families):
            return choice
    if not families:
        raise no_choice(task.operator, task.problem, device)
    return Choice(task.operator.default(task.problem, device, families), "default")


def read_results(paths: list[Path] | None, device: str | None) -> tuple[list[Path], list[Record]]:
    """The files, and their trials on the devices that `device` names. Those need not be this machine's."""
    paths = paths or [default_results_path()]
    if not (records := read_records(paths)):
        raise ValueError(f"there are no trials in {', '.join(map(str, paths))}")
    devices = {record.trial.device for record in records}
    named = {found for found in devices if _is_named(found, device or "")}
    if not named:
        others = " and ".join(sorted(set(map(str, devices))))
        raise ValueError(f"the results have no device named {device!r}; they are of {others}")
    return paths, [record for record in records if record.trial.device in named]


def check_output(path: Path, inputs: Iterable[Path | str]) -> None:
    if any(path.resolve() == Path(other).resolve() for other in inputs):
        raise ValueError(f"{path} is an input, and would be lost: name another file to write")
    if path.is_file() and _holds_results(path):
        raise ValueError(f"{path} holds results, which would be lost: name another file to write")
    check_writable(path)


def _holds_results(path: Path) -> bool:
    try:
        Store(path, create=False).close()
    except ResultsError:
        return False
    return True


def _is_named(device: Identity, name: str) -> bool:
    return name.casefold() in f"{device}\n{device.key}".casefold()


def _sizes(bindings: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for binding in bindings:
        name, _, size = (part.strip() for part in binding.rpartition("="))
        if not (name and size.isdecimal()):
            raise ValueError(f"--dim is {binding!r}, but must be a name and a size, such as seq=384")
        sizes[name] = int(size)
    return sizes


def _report(skipped: Iterable[Skipped], most: int | None) -> None:
    by_reason = defaultdict(list)
    for place, reason in skipped:
        by_reason[reason].append(place)
    for reason, places in by_reason.items():
        shown = places[:most]
        for place in shown:
            warn(f"Skipped {place}: {reason}")
        if more := len(places) - len(shown):
            warn(f"Skipped {more} more for that reason; `tuner workload` lists them all")
