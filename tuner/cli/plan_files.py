"""Launch plans as lines of words that C can read with scanf. docs/command-line.md has the format."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.cli.output import choice_json, task_json
from tuner.device import Program, build, describe
from tuner.device.files import write_atomically
from tuner.operators import Image, Launch, Offset, Plan
from tuner.runtime.workspace import Lane
from tuner.tables import Choice
from tuner.workloads import Task

INDEX = "plans.json"
_VERSION = 1


class Planned(NamedTuple):
    task: Task
    choice: Choice
    plan: Plan


def write_plans(folder: Path, plans: Sequence[Planned], lane: Lane) -> None:
    """Files are named by their contents, so those of an earlier export never change under a program."""

    def write(content: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
        write_atomically(folder / name, content)
        return name

    def write_program(program: Program) -> str:
        source = write(program.source.encode(), "cl")
        if program.binary_edits:  # its source and options alone would build another program
            return write(build(lane.context, lane.device, program).binaries[0], "bin")
        return source

    files = {program: write_program(program) for program in {p for each in plans for p in each.plan.programs}}
    device = describe(lane.device).identity.key
    index = [
        {"plan": write("".join(_lines(task, plan, files)).encode(), "plan"), "device": device}
        | task_json(task)
        | choice_json(choice)
        for task, choice, plan in plans
    ]
    write_atomically(folder / INDEX, json.dumps(index, indent=1, default=str).encode())


def _lines(task: Task, plan: Plan, files: Mapping[Program, str]) -> Iterator[str]:
    yield f"tuner-plan {_VERSION}\n"
    for name, tensor in task.operator.tensors(task.problem).items():
        info = tensor.info
        shape = "x".join(map(str, info.shape)) or "1"
        yield f"tensor {name} {info.nbytes} {tensor.role} {info.dtype_name} {shape}\n"
    for name, data in plan.constants.items():
        yield f"constant {name} {_bytes(data)}\n"
    for name, need in plan.workspace.items():
        yield f"{'image' if isinstance(need, Image) else 'scratch'} {name} {' '.join(map(str, need))}\n"
    for when, launches in (("once", plan.preparation), ("always", plan.launches)):
        for launch in launches:
            if all(launch.global_size):
                yield from _launch_lines(launch, files[launch.program], when)


def _launch_lines(launch: Launch, file: str, when: str) -> Iterator[str]:
    yield f"kernel {launch.kernel} {file} {' '.join(launch.program.options)}\n"
    for argument in launch.arguments:
        if argument is None:
            yield "  null\n"
        elif isinstance(argument, Offset):
            yield f"  offset {argument.tensor}\n"
        else:
            yield f"  memory {argument}\n" if isinstance(argument, str) else f"  value {_bytes(argument)}\n"
    sizes = len(launch.global_size), *launch.global_size, *launch.local_size
    yield f"launch {when} {' '.join(map(str, sizes))}\n"


def _bytes(value: object) -> str:
    data = np.asarray(value).tobytes()
    return f"{len(data)} {data.hex()}"
