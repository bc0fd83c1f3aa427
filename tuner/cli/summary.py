"""Default against tuned, as `run`, `bench` and `verify` end."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from tuner.cli.output import config_json, name_device, print_json, print_table, say, task_json, warn
from tuner.operators import Config
from tuner.search import Comparison, DeviceReport, Report, TaskResult
from tuner.store import Status
from tuner.units import duration, ratio

Notes = Sequence[Mapping[str, object]]


def print_report(report: Report, *, name_devices: bool, as_json: bool) -> None:
    rows = []
    for part in report.devices:
        if name_devices:
            name_device(part.device, as_json)
        if as_json:
            about = {"device": part.device.key, "table": part.table}
            rows += [_json(result) | about | {"trials": result.trials} for result in part.tasks]
        else:
            _print_times(part.tasks, [{">trials": result.trials} for result in part.tasks])
        _print_gains(part.tasks, as_json)
        _print_costs(part, report.elapsed, as_json)
        if part.table:
            say(f"Table: {part.table}", stderr=as_json)
    say(f"Results: {report.results}", stderr=as_json)
    if report.interrupted:
        warn("Interrupted. The same command resumes from here.")
    if as_json:
        print_json(rows)


def print_comparisons(results: Sequence[TaskResult], notes: Notes, as_json: bool) -> None:
    """`notes` are further columns for each result."""
    if as_json:
        print_json(_json(result) | dict(note) for result, note in zip(results, notes, strict=True))
    else:
        _print_times(results, notes)
    _print_gains(results, as_json)


def judged(comparison: Comparison, default: Config, chosen: Config) -> tuple[TaskResult, str]:
    """The two configurations' times, and how the chosen one fared: "ok", "skipped" or its kind of failure."""
    baseline, trial = comparison.trial(default), comparison.trial(chosen)
    if trial is None:
        return TaskResult(comparison.task, best=chosen, skipped=comparison.skipped), "skipped"
    default_us, chosen_us = (t.time_us if t and t.status is Status.OK else None for t in (baseline, trial))
    if trial.status is not Status.OK:
        warn(f"{comparison.task.label}: {chosen}: {trial.status}: {trial.message}")
    return TaskResult(comparison.task, 0, default, default_us, chosen, chosen_us), trial.status.value


def _json(result: TaskResult) -> dict[str, object]:
    return task_json(result.task) | {
        "default_us": result.default_us,
        "time_us": result.best_us,
        "speedup": result.speedup,
        "default": config_json(result.default),
        "config": config_json(result.best),
        "skipped": result.skipped,
    }


def _print_times(results: Sequence[TaskResult], notes: Notes) -> None:
    print_table(
        ["problem", ">default", ">tuned", ">speedup", *notes[0], "family"],
        (
            [
                result.task.label,
                duration(result.default_us),
                duration(result.best_us),
                ratio(result.speedup),
                *note.values(),
                result.best.family if result.best else "-",
            ]
            for result, note in zip(results, notes, strict=True)
        ),
    )


def _print_gains(results: Sequence[TaskResult], as_json: bool) -> None:
    for result in results:
        if result.skipped:
            warn(f"Skipped {result.task.label}: {result.skipped}")
    timed = [(r.task.count, r.default_us, r.best_us) for r in results if r.default_us and r.best_us]
    if timed:
        mean = geometric_mean(default / best for _, default, best in timed)
        before = sum(count * default for count, default, _ in timed)
        after = sum(count * best for count, _, best in timed)
        part = "The workload" if len(timed) == len(results) else f"{len(timed)} of {len(results)} problems"
        whole = f"{part}: {duration(before)} by default, {duration(after)} tuned."
        say(f"\nSpeedup: {ratio(mean)} (geometric mean). {whole}", stderr=as_json, style="bold")


def _print_costs(part: DeviceReport, elapsed: float, as_json: bool) -> None:
    failed = [f"{count} {status}" for status, count in part.statuses.items() if status is not Status.OK]
    rejected = f" (rejected: {', '.join(failed)})" if failed else ""
    say(f"Trials: {part.trials:,}{rejected}, from {part.builds:,} builds, in {elapsed:.0f} s", stderr=as_json)
    spent = sorted(part.seconds.items(), key=lambda item: -item[1])
    activities = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in spent if seconds >= 0.05)
    say(f"Time, summed over processes: {activities or 'none'}", stderr=as_json)
