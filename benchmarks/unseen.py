"""How close a table's picks come to tuning, on matmul shapes that it never saw.

    python benchmarks/unseen.py TABLE RESULTS.db [--seconds 4.3] [--shapes FILE] [--dtype f32,f16]

Each dtype's shapes are tuned from the table's picks, into RESULTS.db. Then each shape's winner is timed in
turns with its rivals. With --seconds 0 only that last step is run, on the results that are there.
"""

import argparse
import math
import shutil
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import tuner
from tuner.compiler import winner
from tuner.device import describe, select_device
from tuner.grouping import grouped
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL
from tuner.search import compare
from tuner.store import Stage, Status, read_records
from tuner.tables import choices, read_table
from tuner.tables.keys import fields_of, kind_of, sizes_of
from tuner.workloads import read_workload

FIXED_TRIED = 3


def tune(tasks, table, results, seconds):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(table, folder)
        report = tuner.tune(tasks, seconds * len(tasks), results=results, table=copy)
    trials = [result.trials for result in report.devices[0].tasks]
    spent = f"{(time.monotonic() - started) / len(tasks):.1f} s and {statistics.median(trials):.0f} trials"
    print(f"{tasks[0].problem.dtype}: {spent} (median) a shape", flush=True)


def nearest(task, entries, device):
    """Arm Compute Library's method: the entry at the least Euclidean distance in batch, m, n and k."""
    key = key_of(task.problem)

    def distance(entry):
        return math.dist(sizes_of(key).values(), [entry.key[name] for name in sizes_of(key)])

    alike = (e for e in entries if e.operator == MATMUL.name and kind_of(e.key) == kind_of(key))
    return first_admitted(task, (entry.config for entry in sorted(alike, key=distance)), device)


def first_admitted(task, configs, device):
    admitted = (config for config in configs if MATMUL.admits(task.problem, config, device))
    return next(admitted, None) or MATMUL.default(task.problem, device)


def all_rounders(searches):
    """The likeliest best single configurations: those that came close on the most shapes."""
    merits = Counter()
    for trials in searches:
        times = {t.config: t.time_us for t in trials if t.status is Status.OK and t.stage is Stage.SEARCH}
        best = min(times.values())
        merits.update({config: best / time_us for config, time_us in times.items()})
    return [config for config, _ in merits.most_common(FIXED_TRIED)]


def rivals_of(tasks, table, trials, device):
    """By task and name. A fixed configuration gives way to the default where it is not valid."""
    entries, searches = read_table(table).entries, [trials[fields_of(key_of(t.problem))] for t in tasks]
    fixed, rivals, sources = all_rounders(searches), {}, Counter()
    for task, searched in zip(tasks, searches, strict=True):
        choice = next(choices(MATMUL, task.problem, device, table))
        sources[choice.source] += 1
        rivals[task] = {
            "tuned": winner(searched).config,
            "table": choice.config,
            "default": MATMUL.default(task.problem, device),
            "nearest": nearest(task, entries, device),
            **{config: first_admitted(task, [config], device) for config in fixed},
        }
    print(f"{tasks[0].problem.dtype}: the table's picks are {dict(sources)}")
    return rivals


def shares_of(comparison, rivals):
    """Each rival's speed over the tuned winner's, or None if one of them could not be timed."""
    trials = {name: comparison.trial(config) for name, config in rivals.items()}
    if failed := [name for name, trial in trials.items() if not (trial and trial.time_us)]:
        print(f"{comparison.task.label} is left out: {failed[0]} failed. {comparison.skipped}")
        return None
    shares = {name: trials["tuned"].time_us / trial.time_us for name, trial in trials.items()}
    figures = " ".join(f"{name} {shares[name]:4.0%}" for name in ("table", "default", "nearest"))
    task = comparison.task
    print(f"{task.problem.dtype} {task.name:26} {trials['tuned'].time_us:7.1f} us  {figures}")
    return shares


def summarize(dtype, rows):
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in rows[0]}
    fixed = max((name for name in means if not isinstance(name, str)), key=means.get)
    print(f"\n{dtype}, {len(rows)} shapes: share of the tuned speed (geometric mean, 5th percentile, worst)")
    for name in ("table", "default", "nearest", fixed):
        shares = [row[name] for row in rows]
        print(f"  {means[name]:6.1%} {np.percentile(shares, 5):6.1%} {min(shares):6.1%}  {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seconds", type=float, default=4.3, help="of the budget, for each shape")
    parser.add_argument("--shapes", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--dtype", default="f32,f16")
    options, device = parser.parse_args(), describe(select_device(None))
    workloads = [read_workload(options.shapes, dtypes=[dtype]).tasks for dtype in options.dtype.split(",")]
    tuned = {fields_of(entry.key) for entry in read_table(options.table).entries}
    if seen := [t.label for tasks in workloads for t in tasks if fields_of(key_of(t.problem)) in tuned]:
        parser.error(f"the table was tuned on {seen[0]}")
    for tasks in workloads if options.seconds else ():
        tune(tasks, options.table, options.results, options.seconds)

    records = read_records([options.results])
    trials = grouped((record.trial for record in records), lambda trial: fields_of(trial.key))
    rivals = {}
    for tasks in workloads:
        timed = [task for task in tasks if winner(trials.get(fields_of(key_of(task.problem)), []))]
        if len(timed) < len(tasks):
            print(f"{len(tasks) - len(timed)} shapes were never timed, and are left out")
        rivals |= rivals_of(timed, options.table, trials, device)
    comparisons = compare(list(rivals), lambda task, _: list(rivals[task].values()))
    rows = [(each.task.problem.dtype, shares_of(each, rivals[each.task])) for each in comparisons]
    for dtype, found in grouped(rows, lambda row: row[0]).items():
        summarize(dtype, [shares for _, shares in found if shares])


if __name__ == "__main__":
    main()
