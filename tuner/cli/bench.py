"""tuner bench"""

from tuner.cli.options import (
    AsJson,
    DeviceName,
    Dims,
    Dtypes,
    Families,
    OperatorFiles,
    TableToRead,
    Workloads,
    split,
)
lazy from tuner.cli.inputs import first_choice, open_device, read_tasks
lazy from tuner.cli.output import warn
lazy from tuner.cli.summary import judged, print_comparisons
lazy from tuner.device import describe
lazy from tuner.search import compare
lazy from tuner.search.tuning import check_families


def bench(
    sources: Workloads,
    table: TableToRead = None,
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: DeviceName = None,
    operators: OperatorFiles = None,
    families: Families = None,
    as_json: AsJson = False,
) -> None:
    """Check and time the default against the table's choice."""
    tasks = read_tasks(sources, dtypes, dims, operators)
    target = describe(open_device(device, as_json))
    check_families(tasks, names := split(families))
    limits = {task: task.operator.families_among(names) for task in tasks}
    choices = {task: first_choice(task, target, table, limits[task]) for task in tasks}
    rivals = {t: (t.operator.default(t.problem, target, limits[t]), choices[t].config) for t in tasks}
    comparisons = compare(tasks, lambda task, _: rivals[task], device=device)
    results, statuses = zip(*(judged(each, *rivals[each.task]) for each in comparisons), strict=True)
    notes = [{"source": choices[t].source, "status": s} for t, s in zip(tasks, statuses, strict=True)]
    print_comparisons(results, notes, as_json)
    if stale := sum(not choice.verified for choice in choices.values()):
        warn(f"{stale} of {len(tasks)} choices were tuned with another driver or kernel: see `tuner verify`")
    if failed := sum(status not in ("ok", "skipped") for status in statuses):
        raise ValueError(f"{failed} of {len(tasks)} choices failed")
    if "ok" not in statuses:
        raise ValueError("no problem could be timed")
