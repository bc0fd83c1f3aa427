"""How near short runs come to the best that any run has found.

    python benchmarks/search_quality.py SHORT.db... --others LONG.db... [--workload FILE]

For each problem, the winner of each short run is timed again, in turns with the quickest few of all the
results together, so that no lucky sample counts for either side.
"""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path

from tuner.compiler import winner
from tuner.device import Device
from tuner.operators import Config, key_of
from tuner.search import compare
from tuner.store import Stage, Trial, read_records
from tuner.workloads import Task, read_workload

LEADERS = 6


def trials_of(task: Task, trials: Sequence[Trial]) -> list[Trial]:
    key = key_of(task.problem)
    return [
        t for t in trials if t.operator == task.operator.name and t.key == key and t.stage != Stage.RAGGED
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("short", nargs="+", type=Path)
    parser.add_argument("--others", nargs="*", type=Path, default=[])
    parser.add_argument("--workload", default=str(Path(__file__).with_name("models.csv")))
    options = parser.parse_args()
    tasks = read_workload([options.workload]).tasks
    runs = {
        path: [record.trial for record in read_records([path])] for path in options.short + options.others
    }
    picks = {(path, task): winner(trials_of(task, runs[path]), set()) for path in runs for task in tasks}

    def rivals(task: Task, _: Device) -> list[Config]:
        timed = [trial for trials in runs.values() for trial in trials_of(task, trials) if trial.time_us]
        ranked = dict.fromkeys(trial.config for trial in sorted(timed, key=lambda t: t.time_us / t.drift))
        return [*(picks[path, task].config for path in runs if picks[path, task]), *list(ranked)[:LEADERS]]

    fractions: dict[Path, dict[str, float]] = {path: {} for path in options.short}
    for comparison in compare(tasks, rivals):
        task, best_us = comparison.task, min(trial.time_us for trial in comparison.trials if trial.time_us)
        for path, of_best in fractions.items():
            of_best[task.label] = best_us / comparison.trial(picks[path, task].config).time_us
        print(
            f"{task.label:28}{best_us:9.1f} us", *(f"{each[task.label]:7.1%}" for each in fractions.values())
        )
    for path, of_best in fractions.items():
        worst = min(of_best, key=of_best.__getitem__)
        mean = statistics.geometric_mean(of_best.values())
        print(f"{path.name}: {mean:.2%} of the best (geometric mean); worst {of_best[worst]:.1%} ({worst})")


if __name__ == "__main__":
    main()
