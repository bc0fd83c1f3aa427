"""tuner workload"""

from tuner.cli.options import AsJson, Dims, Dtypes, OperatorFiles, Workloads
lazy from tuner.cli.inputs import read_tasks
lazy from tuner.cli.output import print_json, print_table, say, task_json


def workload(
    sources: Workloads,
    dtypes: Dtypes = None,
    dims: Dims = None,
    operators: OperatorFiles = None,
    as_json: AsJson = False,
) -> None:
    """Show what a workload is read as, and what in it is skipped."""
    tasks = read_tasks(sources, dtypes, dims, operators, list_all_skipped=True)
    if as_json:
        print_json(map(task_json, tasks))
        return
    print_table(
        ["problem", ">count", "name"], ([task.spelling, f"{task.count:,}", task.name] for task in tasks)
    )
    say(f"Problems: {len(tasks):,}. Calls: {sum(task.count for task in tasks):,}.")
