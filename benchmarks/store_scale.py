"""Time and memory for writing, resuming from and compiling a large store of invented trials.

python benchmarks/store_scale.py [--trials 1000000] [--problems 30]
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import tuner
from tuner.compiler import update_table
from tuner.device import describe
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL
from tuner.store import Stage, Status, Store, Trial, load_results
from tuner.workloads import Task

FINALISTS = 5


def problems(count):
    draws = random.Random(0)
    return [
        MATMUL.problem(m=16 + i, n=2 ** draws.randint(4, 8), k=2 ** draws.randint(4, 8)) for i in range(count)
    ]


def identity():
    return describe(tuner.queue().device).identity


def write(path, trials, count):
    draws, device, each = random.Random(0), identity(), trials // count
    configs = itertools.chain.from_iterable(family.configs() for family in MATMUL.families)
    configs = list(itertools.islice(configs, 0, 5 * max(each, 10_000), 5))
    with Store(path) as store:
        run = store.start_run()
        for problem in problems(count):
            # Far slower than any real kernel, so that a real resume does not take one for its winner.
            times = {
                config: 1e6 * (1 + abs(math.log(config.m0 * config.n0 / problem.m))) * draws.uniform(1, 1.3)
                for config in draws.sample(configs, each - FINALISTS)
            }
            finalists = sorted(times, key=times.get)[:FINALISTS]
            for stage, timed in ((Stage.SEARCH, times), (Stage.CONFIRM, finalists)):
                for config in timed:
                    what = device, MATMUL.name, key_of(problem), config, MATMUL.family(config).version
                    store.add(run, Trial(*what, stage, Status.OK, times[config], draws.uniform(0, 0.02)))


def read(path, trials, count):
    with Store(path) as store:
        found = [store.trials(identity(), MATMUL.name, key_of(problem)) for problem in problems(count)]
        store.faulty(identity(), MATMUL.name)
        store.related(identity(), MATMUL.name, 2000)
    assert sum(map(len, found)) == trials // count * count


def compile_table(path, trials, count):
    update_table([path], path.with_suffix(".json"))


def load(path, trials, count):
    load_results(path)


def resume(path, trials, count):
    from tuner.search import tune

    tune([Task(MATMUL, problem) for problem in problems(count)], budget=10, results=path)


def measure(name, step, *arguments):
    start = time.perf_counter()
    step(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{name:44} {time.perf_counter() - start:6.1f} s {peak / 1e6:6.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--problems", type=int, default=30)
    options = parser.parse_args()
    steps = {
        "writing, a commit for each trial": write,
        "reading for a resume": read,
        "compiling": compile_table,
        "load_results": load,
        "a resumed run of 10 s, its table included": resume,
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNER_HOME"], path = folder, Path(folder) / "results.db"
        for name, step in steps.items():  # each in a new process, so that its peak memory is its own
            arguments = name, step, path, options.trials, options.problems
            child = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"{name} failed")
        print(f"{options.trials:,} trials: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
