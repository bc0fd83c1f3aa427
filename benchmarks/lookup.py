"""How long a table lookup takes, and how soon a new process has its first result.

    python benchmarks/lookup.py [TABLE]

Without a table, one of the general workload's size is compiled from invented timings.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pyopencl as cl

import tuner
from tuner.compiler import merge_trials
from tuner.device import describe
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL
from tuner.store import Stage, Status, Trial
from tuner.tables import choices, read_table
from tuner.workloads import read_workload

BARE = """
import numpy as np, pyopencl as cl, pyopencl.array
context = cl.Context([cl.get_platforms()[{platform}].get_devices()[{place}]])
queue = cl.CommandQueue(context)
program = cl.Program(context, {source!r}).build()
x = cl.array.to_device(queue, np.ones((64, 64), np.float32))
program.twice(queue, (x.size,), None, x.data)
x.get()
"""
OURS = """
import numpy as np, tuner
x = np.ones((64, 64), np.float32)
tuner.matmul(x, x)
"""


def invent_table(path, device):
    draws, trials, pools = random.Random(0), [], {}
    for task in read_workload(["general"]).tasks:
        operator, key = task.operator, key_of(task.problem)
        kind = operator.name, *(value for value in key.values() if type(value) is not int)
        if kind not in pools:
            candidates = operator.candidates(task.problem, device)
            pools[kind] = draws.sample(candidates, min(24, len(candidates)))
        for config in pools[kind]:
            timing = Stage.CONFIRM, Status.OK, draws.uniform(10, 20), 0.01
            trials.append(
                Trial(device.identity, operator.name, key, config, operator.family(config).version, *timing)
            )
    merge_trials(trials, path)


def median_us(action, cases):
    times = []
    for case in cases:
        start = time.perf_counter()
        action(*case)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def time_lookups(path, device):
    start = time.perf_counter()
    table = read_table(path)
    seconds = time.perf_counter() - start
    print(f"reading {len(table.entries)} entries, {path.stat().st_size / 1e6:.2f} MB: {1e3 * seconds:.0f} ms")
    device = replace(device, identity=table.device)
    tuned = [MATMUL.problem(**entry.key) for entry in table.entries if entry.operator == MATMUL.name]
    unseen = [replace(problem, m=problem.m + more) for more in (3, 5, 7) for problem in tuned]
    for name, problems in (("tuned", tuned), ("unseen", unseen)):
        picks = [
            (problem, next(choices(MATMUL, problem, device, path)).config, device) for problem in problems
        ]
        fresh = [(replace(problem),) for problem in problems]  # a problem caches what is derived from it
        lookup = median_us(lambda problem: next(choices(MATMUL, problem, device, path)), fresh)
        admits = median_us(MATMUL.admits, [(replace(problem), *rest) for problem, *rest in picks])
        print(f"lookup of {name} shapes: {lookup:.1f} us, of which Operator.admits takes {admits:.1f} us")


def time_first_result(path):
    queue = tuner.queue()
    source = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
    platform = queue.device.platform
    places = {
        "platform": cl.get_platforms().index(platform),
        "place": platform.get_devices().index(queue.device),
    }
    programs = {"bare pyopencl": BARE.format(source=source, **places), "tuner": OURS}
    # As in an installed package, the modules' bytecode is cached.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.environ["TUNER_HOME"]}
    environment = {**os.environ, **bytecode, "TUNER_TABLES": str(path)}
    times = {name: [] for name in programs}
    for _ in range(10):
        for name, program in programs.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-Wignore", "-c", program], env=environment, check=True)
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"first result in a new process, {name}: {min(seconds):.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", type=Path)
    table, device = parser.parse_args().table, describe(tuner.queue().device)
    print(device.identity)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNER_HOME"] = folder
        if table is None:
            invent_table(table := Path(folder) / "table.json", device)
        time_lookups(table.absolute(), device)
        time_first_result(table.absolute())


if __name__ == "__main__":
    main()
