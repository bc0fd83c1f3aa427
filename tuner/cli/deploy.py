"""tuner build and tuner export"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option
lazy import pyopencl as cl
lazy from rich.progress import track

from tuner.cli.options import DeviceName, Dims, Dtypes, OperatorFiles, TableToRead, Workloads
lazy from tuner.cli.inputs import open_device, read_tasks
lazy from tuner.cli.output import console, say
lazy from tuner.cli.plan_files import INDEX, Planned, write_plans
lazy from tuner.device import BuildError, describe
lazy from tuner.device.files import cache_folder, check_writable
lazy from tuner.operators.activations import Activation
lazy from tuner.operators.matmul.problem import BYTE_TYPES, Epilogue, MatMulProblem
lazy from tuner.runtime.configured import first_accepted
lazy from tuner.runtime.workspace import Lane
lazy from tuner.tables import choices
lazy from tuner.workloads import Task

_Bias = Annotated[bool, Option("--bias", help="Give each matmul a bias.")]
_Activation = Annotated[
    str | None, Option("--activation", metavar="NAME", help="End each matmul with this activation.")
]


def build(
    sources: Workloads,
    table: TableToRead = None,
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: DeviceName = None,
    operators: OperatorFiles = None,
    bias: _Bias = False,
    activation: _Activation = None,
) -> None:
    """Build a workload's programs ahead, into the cache."""
    tasks = [_fused(task, bias, activation) for task in read_tasks(sources, dtypes, dims, operators)]
    check_writable(cache_folder() / "programs" / "any.bin")
    programs = {p for planned in _built(tasks, _open_lane(device), table) for p in planned.plan.programs}
    say(f"Programs: {len(programs):,}, cached in {cache_folder()}")


def export(
    sources: Workloads,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="The folder to write.")],
    table: TableToRead = None,
    dtypes: Dtypes = None,
    dims: Dims = None,
    device: DeviceName = None,
    operators: OperatorFiles = None,
    bias: _Bias = False,
    activation: _Activation = None,
) -> None:
    """Write launch plans and kernel sources as plain files."""
    tasks = [_fused(task, bias, activation) for task in read_tasks(sources, dtypes, dims, operators)]
    check_writable(output / INDEX)
    lane = _open_lane(device)
    write_plans(output, list(_built(tasks, lane, table)), lane)
    say(f"Plans: {len(tasks):,}, listed in {output / INDEX}")


def _fused(task: Task, bias: bool, activation: str | None) -> Task:
    """Neither changes which kernel wins, so a workload does not name them, but each is another program."""
    if not isinstance(problem := task.problem, MatMulProblem):
        return task
    bias_dtype = "s32" if problem.out_dtype in BYTE_TYPES else problem.out_dtype
    epilogue = Epilogue(bias=bias_dtype if bias else None, activation=Activation.of(activation))
    return replace(task, problem=replace(problem, epilogue=epilogue))


def _open_lane(device: str | None) -> Lane:

    context = cl.Context([open_device(device)])  # named, since Intel's queues do not keep it alive
    return Lane(cl.CommandQueue(context))


def _built(tasks: Sequence[Task], lane: Lane, table: Path | None) -> Iterator[Planned]:
    """Each task's first choice that the driver accepts, which is the one that a call would take."""
    device, screen = describe(lane.device), console(stderr=True)
    for task in track(tasks, "Building", console=screen, transient=True, disable=not screen.is_terminal):
        operator, problem = task.operator, task.problem
        candidates, names = choices(operator, problem, device, table), list(operator.tensors(problem))
        try:
            choice, plan, _ = first_accepted(lane, operator, problem, candidates, names)
        except (BuildError, ValueError) as error:
            raise ValueError(f"{task.label}: {error}") from None
        yield Planned(task, choice, plan)
