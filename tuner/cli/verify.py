"""tuner verify"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tuner.cli.options import AsJson, DeviceName, OperatorFiles
lazy from tuner.cli.inputs import open_device, operators_in
lazy from tuner.cli.output import say, warn
lazy from tuner.cli.summary import judged, print_comparisons
lazy from tuner.compiler import merge_trials, table_path
lazy from tuner.device import Device, describe
lazy from tuner.operators import Config, Operator
lazy from tuner.operators.problems import spelled
lazy from tuner.operators.registry import BUILT_IN
lazy from tuner.search import compare
lazy from tuner.tables import Table, TableError, read_table
lazy from tuner.workloads import Task


def verify(
    table: Annotated[
        Path | None, Argument(metavar="TABLE", help="By default, your own.", show_default=False)
    ] = None,
    device: DeviceName = None,
    operators: OperatorFiles = None,
    as_json: AsJson = False,
) -> None:
    """Check and time a table's entries again, and update it."""
    known = {**BUILT_IN, **{operator.name: operator for operator in operators_in(operators)}}
    target = describe(open_device(device, as_json))
    held = read_table(path := table_path(table, target.identity))
    if held.device.key != target.identity.key:
        raise ValueError(f"table {path} is for {held.device}, so verify it on that device")
    rivals = dict(_rivals(held, known, target))
    if not rivals:
        raise ValueError(f"table {path} has no entry that can be run here")
    comparisons = compare(list(rivals), lambda task, _: rivals[task], device=device)
    results, statuses = zip(*(judged(each, *rivals[each.task]) for each in comparisons), strict=True)
    print_comparisons(results, [{"status": status} for status in statuses], as_json)
    try:
        merge_trials((trial for each in comparisons for trial in each.trials), path)
    except TableError as error:
        warn(error)  # a deployment's table may be read-only, and the checks stand without it
    else:
        say(f"Table: {path}", stderr=as_json)
    if unverified := len(held.entries) - statuses.count("ok"):
        raise ValueError(f"{unverified} of {len(held.entries)} entries could not be verified")


def _rivals(
    table: Table, operators: Mapping[str, Operator[Any]], device: Device
) -> Iterator[tuple[Task, tuple[Config, Config]]]:
    """Each entry that can still be run, with its default and its own configuration."""
    for entry in table.entries:
        try:
            if not (operator := operators.get(entry.operator)):
                raise ValueError("load its operator with --operators FILE.py")
            problem = operator.problem(**entry.key)
            if not operator.admits(problem, entry.config, device):
                raise ValueError(f"{entry.config} is no longer valid, so it is not served")
            yield Task(operator, problem), (operator.default(problem, device), entry.config)
        except ValueError as error:
            warn(f"Skipped {entry.operator} {spelled(entry.key)}: {error}")
