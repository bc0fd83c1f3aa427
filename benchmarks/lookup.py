"""How long a table lookup takes, and how soon a new process has its first result.

    python benchmarks/lookup.py [TABLE]

The table is by default the shipped one. Lookups are made as on its device, which need not be present.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyopencl as cl

import tuner
from tuner.device import describe
from tuner.operators.matmul import MATMUL
from tuner.tables import choices, read_table
from tuner.workloads import read_workload

HERE, ROUNDS = Path(__file__).parent, 30
SHIPPED = HERE.parent / "heuristics" / "nvidia-h100-80gb-hbm3-132cu.json"
DESKTOP_GPU = {
    "is_cpu": False,
    "max_group_items": 1024,
    "local_bytes": 48 << 10,
    "has_fast_local_memory": True,
    "max_buffer_bytes": 16 << 30,
}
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


def median_us(action, problems):
    """Over the problems, of each one's best time. Each call gets a copy, as a problem caches its layout."""

    def once(problem):
        fresh, start = replace(problem), time.perf_counter()
        action(fresh)
        return time.perf_counter() - start

    rounds = [list(map(once, problems)) for _ in range(ROUNDS)]
    return 1e6 * statistics.median(map(min, *rounds, strict=True))


def time_lookups(path, device):
    start = time.perf_counter()
    table = read_table(path)
    seconds = time.perf_counter() - start
    print(f"reading {len(table.entries)} entries, {path.stat().st_size / 1e6:.2f} MB: {1e3 * seconds:.0f} ms")
    if table.device.key != device.identity.key:
        device = replace(device, identity=table.device, **DESKTOP_GPU)
    tuned = [MATMUL.problem(**entry.key) for entry in table.entries if entry.operator == MATMUL.name]
    unseen = [task.problem for task in read_workload(HERE / "unseen.csv", dtypes=["f32", "f16"]).tasks]
    for name, problems in (("tuned", tuned), ("unseen", unseen)):
        sources = Counter(next(choices(MATMUL, problem, device)).source for problem in problems)
        lookup = median_us(lambda problem: next(choices(MATMUL, problem, device)), problems)
        print(f"lookup of {name} shapes: {lookup:.1f} us, giving {dict(sources)}")


def time_first_result():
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
    environment = {**os.environ, **bytecode}
    times = {name: [] for name in programs}
    for _ in range(20):
        for name, program in programs.items():
            start = time.perf_counter()
            subprocess.check_output(
                [sys.executable, "-c", program], env=environment, stderr=subprocess.STDOUT
            )
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"first result in a new process, {name}: {min(seconds):.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", type=Path, default=SHIPPED)
    table, device = parser.parse_args().table, describe(tuner.queue().device)
    print(device.identity)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNER_HOME"] = folder
        os.environ["TUNER_TABLES"] = str(table.absolute())
        time_lookups(table, device)
        time_first_result()


if __name__ == "__main__":
    main()
