"""What one device's trials say of the search: its progress, its failures and which parameters mattered."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.inspection import permutation_importance

from tuner.grouping import grouped
from tuner.report.findings import ProblemName, name_of
from tuner.store import Record, Stage, Status, Trial

_FEWEST_TRIALS = 20
_MOST_TRIALS = 2000
_MOST_FAMILIES = 9


class Failure(NamedTuple):
    kind: str
    family: str
    trials: int
    example: str


def failures(trials: Sequence[Trial]) -> list[Failure]:
    failed = (trial for trial in trials if trial.status is not Status.OK)
    groups = grouped(failed, lambda trial: (trial.status.value, trial.config.family, trial.version))
    found = (Failure(kind, _title(of), len(of), _example(of[0])) for (kind, *_), of in groups.items())
    return sorted(found, key=lambda failure: -failure.trials)


def _example(trial: Trial) -> str:
    """A compiler's log comes after much else, so its first error stands for it."""
    errors = (line for line in trial.message.splitlines() if "error:" in line)
    return f"{trial.config}: {next(errors, trial.message)}".strip(": ")


def progress(records: Sequence[Record], counts: Mapping[ProblemName, float]) -> pd.DataFrame:
    """The speedup of the best times so far over the defaults', by seconds of tuning with runs end to end."""
    defaults: dict[ProblemName, float] = {}
    for _, _, trial in records:
        if trial.is_default and (time := _time(trial)) and name_of(trial) in counts:
            defaults.setdefault(name_of(trial), time)
    best = dict(defaults)
    start = total = sum(counts[problem] * time for problem, time in defaults.items())
    seconds = log_gain = 0.0
    steps = [(0.0, 1.0, 1.0)]
    for earlier, (run, unix_ms, trial) in zip([records[0], *records], records, strict=False):
        seconds += max(0, unix_ms - earlier.unix_ms) / 1e3 if run == earlier.run else 0
        time, problem = _time(trial), name_of(trial)
        if time and not trial.is_default and time < best.get(problem, 0):
            total -= counts[problem] * (best[problem] - time)
            log_gain += math.log(best[problem] / time) / len(best)
            best[problem] = time
            steps.append((seconds, start / total, math.exp(log_gain)))
    return pd.DataFrame([*steps, (seconds, *steps[-1][1:])], columns=["seconds", "workload", "geometric"])


def importance(trials: Sequence[Trial]) -> dict[str, dict[str, float]]:
    """For each of the most measured families, its parameters' shares of the differences in speed."""
    timed = (trial for trial in trials if trial.stage is Stage.SEARCH and _time(trial))
    families = grouped(timed, lambda trial: (trial.config.family, trial.version)).values()
    newest = {_title(of): of for of in families if len(of) >= _FEWEST_TRIALS}
    ranked = sorted(newest.items(), key=lambda item: -len(item[1]))[:_MOST_FAMILIES]
    return {title: shares for title, of in ranked if (shares := _shares(of))}


def _shares(trials: Sequence[Trial]) -> dict[str, float]:
    # Parameters show only within a problem, so whole problems are left out of a long run.
    by_problem = list(grouped(trials, name_of).values())
    trials = [trial for of in by_problem[:: math.ceil(len(trials) / _MOST_TRIALS)] for trial in of]
    trials = trials[:: max(1, len(trials) // _MOST_TRIALS)]
    parameters = pd.DataFrame([trial.config.parameters for trial in trials])
    parameters = parameters.loc[:, parameters.nunique() > 1]
    # The problem's fields are in the model too, so that their effect is not put down to a parameter.
    fields = pd.DataFrame([trial.key for trial in trials])
    columns = [frame[name] for frame in (parameters, fields) for name in frame]
    x = np.column_stack([pd.factorize(column, sort=True)[0] for column in columns])
    speed = pd.Series([1 / _time(trial) for trial in trials])
    y = speed / speed.groupby(pd.factorize(pd.Series(map(name_of, trials)))[0]).transform("max")
    forest = ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0).fit(x, y)
    losses = permutation_importance(forest, x, y, n_repeats=1, random_state=0).importances_mean
    own = np.maximum(losses[: parameters.shape[1]], 0)
    return dict(zip(parameters.columns, own / own.sum(), strict=True)) if own.any() else {}


def _title(trials: Sequence[Trial]) -> str:
    """Their family, after the operators that share it."""
    first, *others = sorted({trial.operator for trial in trials})
    operators = f"{first} and {len(others)} more:" if others else first
    return " ".join(dict.fromkeys([operators, trials[0].config.family]))


def _time(trial: Trial) -> float:
    """Zero if it was not timed."""
    return trial.time_us / trial.drift if trial.status is Status.OK and trial.time_us else 0.0
