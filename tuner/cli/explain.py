"""tuner explain"""

from typing import Annotated

from typer import Option

from tuner.cli.options import AsJson, DeviceName, Dims, Dtypes, OperatorFiles, TableToRead, Workloads
lazy from tuner.cli.inputs import first_choice, open_device, read_tasks
lazy from tuner.cli.output import choice_json, print_json, say, task_json
lazy from tuner.device import describe


def explain(
    sources: Workloads,
    table: TableToRead = None,
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: DeviceName = None,
    operators: OperatorFiles = None,
    source: Annotated[bool, Option("--source", help="Also print each kernel's source and options.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say which configuration each problem gets, and why."""
    tasks = read_tasks(sources, dtypes, dims, operators)
    target = describe(open_device(device, as_json))
    rows = []
    for task in tasks:
        choice = first_choice(task, target, table)
        plan = task.operator.plan(task.problem, choice.config, target)
        launches = [*plan.preparation, *plan.launches] if source else []
        if as_json:
            kernels = [{"kernel": each.kernel, **each.program._asdict()} for each in launches]
            rows.append(
                {**task_json(task), **choice_json(choice), **({"kernels": kernels} if source else {})}
            )
            continue
        say(f"\n{task.name}: {task.spelling}" if task.name else f"\n{task.spelling}", style="bold")
        say(f"  config  {choice.config}")
        say(f"  source  {choice.source}{f', from {choice.table}' if choice.table else ''}")
        say(f"  why     {choice.reason}")
        for launch in launches:
            say(f"\n// kernel {launch.kernel}, global {launch.global_size}, local {launch.local_size}")
            say(f"// options: {' '.join(launch.program.options)}\n{launch.program.source}")
    if as_json:
        print_json(rows)
