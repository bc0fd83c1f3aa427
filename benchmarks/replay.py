"""Replays the product's search on a recorded space, beside Kernel Tuner's strategies and Optuna's TPE.

A recorded space is a CSV file, compressed or not, with a row for each valid configuration. The columns before
`time_ms` are the parameters. A row failed if its `time_ms` is empty or its `status` is not `ok`.
"""

import argparse
import importlib.util
import json
import random
import statistics
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
import pandas as pd

from tuner.operators.families import Config
from tuner.search.strategy import Observation, Search, Space

GOAL = 0.95  # of the optimum's speed
FAMILY = "recorded"
KERNEL_TUNER = (
    "adaptive_tabu_greywolf",
    "bayes_opt",
    "diff_evo",
    "dual_annealing",
    "firefly_algorithm",
    "genetic_algorithm",
    "greedy_ils",
    "greedy_mls",
    "hybrid_vndx",
    "pso",
    "simulated_annealing",
)
STRATEGIES = ("tuner", "tuner_cold", "random", "tpe", *(f"kernel_tuner.{name}" for name in KERNEL_TUNER))


class Recording:
    """The time in microseconds, or None, of every valid configuration of one kernel on one device."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            parameters, times_ms = read_table(path)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None
        self.values = {str(name): sorted(set(column.tolist())) for name, column in parameters.items()}
        self.times: dict[Config, float | None] = {
            Config(FAMILY, **row): None if np.isnan(ms) else 1000 * float(ms)
            for row, ms in zip(parameters.to_dict("records"), times_ms, strict=True)
        }
        self.optimum = 1000 * float(times_ms.min())
        self.space = Space(FAMILY, {}, list(self.times), np.empty((len(self.times), 0)))


def read_table(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """The parameters and the times, which are NaN for failures."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], skipinitialspace=True)
    table = table.dropna(how="all").rename(columns=str.strip)
    if "time_ms" not in table.columns[1:] or not pd.api.types.is_integer_dtype(table.index):
        raise ValueError(
            "the first line must name every column, with commas between: the parameters, then time_ms; "
            f"it is {','.join(table.columns)[:200]!r}"
        )
    parameters = table.iloc[:, : list(table.columns).index("time_ms")]
    if "status" in table:
        table.loc[table["status"].astype(str).str.strip().str.lower() != "ok", "time_ms"] = None
    times = pd.to_numeric(table["time_ms"], errors="coerce")
    faults = {
        "has a time_ms that is not a positive number": table["time_ms"].notna()
        & ~times.between(0, np.inf, inclusive="neither"),
        "lacks a parameter's value": parameters.isna().any(axis="columns"),
        "repeats the configuration of an earlier row": parameters.duplicated(),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"data row {rows.idxmax() + 1} {fault}")
    if times.isna().all():
        raise ValueError("no row has both a time_ms and the status ok")
    return parameters, times


class Finished(Exception):
    """Stops a strategy from within its objective function."""


class Run:
    """Serves recorded times and counts distinct evaluations, until the goal or the limit is reached."""

    def __init__(self, recording: Recording, limit: int, goal: float = GOAL) -> None:
        self.recording, self.goal = recording, goal
        self.limit = min(limit, len(recording.times))
        self.seen: dict[Config, float | None] = {}
        self.reached = False

    def measure(self, config: Config) -> float | None:
        time_us = self.seen[config] = self.recording.times[config]
        self.reached = time_us is not None and self.recording.optimum / time_us >= self.goal
        if self.reached or len(self.seen) >= self.limit:
            raise Finished
        return time_us

    def play(self, strategy: Callable[[Run, int], None], seed: int) -> Run:
        with suppress(Finished):
            strategy(self, seed)
        return self


def product(
    run: Run, seed: int, strategy: str = "model", priors: Sequence[Recording] = (), held: int | None = None
) -> None:
    """`Search` as the scheduler drives it. A prior holds a whole file, or a cold run of `held` on it."""
    search = Search(strategy, seed)
    for prior in priors:
        times = prior.times if held is None else Run(prior, held, goal=np.inf).play(product, seed).seen
        space = Space(FAMILY, {}, list(times), np.empty((len(times), 0)))
        search.add_prior(str(prior.path), space, map(Observation._make, times.items()))
    search.add(FAMILY, run.recording.space)
    while proposal := search.ask(FAMILY):
        search.tell(proposal, run.measure(proposal.config))


def stock_tpe(run: Run, seed: int) -> None:
    """TPE as it comes. Invalid and repeated proposals cost it nothing, up to three times the limit."""
    recording = run.recording
    worst = max(filter(None, recording.times.values()))

    def objective(trial: optuna.Trial) -> float:
        values = {n: v[trial.suggest_int(n, 0, len(v) - 1)] for n, v in recording.values.items()}
        config = Config(FAMILY, **values)
        return (run.measure(config) if config in recording.times else None) or worst

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=3 * run.limit)


def kernel_tuner(run: Run, seed: int, strategy: str) -> None:
    """One of Kernel Tuner's strategies with its default options, started again if it ends early."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace

    recording = run.recording

    def result(values: Sequence[Any]) -> dict[str, Any]:
        parameters = dict(zip(recording.values, values, strict=True))
        time_us = run.measure(Config(FAMILY, **parameters))
        return parameters | ({"time": time_us} if time_us else {"__error__": util.RuntimeFailedConfig()})

    def run_batch(batch: Sequence[Sequence[Any]], options: Options) -> list[dict[str, Any]]:
        before = len(run.seen)
        results = [result(values) for values in batch]
        options.budget.add_evaluations(len(run.seen) - before)
        return results

    runner = SimpleNamespace(
        run=run_batch, add_strategy_time=lambda _: None, dev=SimpleNamespace(max_threads=1024)
    )
    random.seed(seed)
    np.random.seed(seed)
    cache = {"tune_params": recording.values, "cache": dict(enumerate(map(vars, recording.times)))}
    searchspace = Searchspace(None, None, None, from_cache=cache)  # anew: it remembers good neighbours
    for _ in range(run.limit):
        options = Options(
            tune_params=recording.values,
            objective=["time"],
            objective_higher_is_better=[False],
            strategy_options=Options(max_fevals=run.limit),
            budget=util.TuningBudget(time_limit=60, max_fevals=run.limit),
            verbose=False,
        )
        with warnings.catch_warnings(action="ignore"), suppress(util.StopCriterionReached):
            strategy_map[strategy].tune(searchspace, runner, options)
        if options.budget.is_done():
            return


def strategy_named(name: str, priors: Sequence[Recording], held: int | None) -> Callable[[Run, int], None]:
    return {
        "tuner": partial(product, priors=priors, held=held),
        "tuner_cold": product,
        "random": partial(product, strategy="random"),
        "tpe": stock_tpe,
    }.get(name) or partial(kernel_tuner, strategy=name.removeprefix("kernel_tuner."))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("space", type=Path, metavar="SPACE")
    add("--prior", type=Path, nargs="+", action="extend", default=[], metavar="SPACE", help="other devices")
    add("--prior-evaluations", type=positive, metavar="N", help="keep of each prior only a search of N")
    add("--seeds", type=positive, default=20, metavar="N", help="runs of each strategy (20)")
    add("--limit", type=positive, default=400, metavar="N", help="evaluations at which a run gives up (400)")
    add("--only", nargs="+", choices=STRATEGIES, metavar="NAME", help=f"some of: {', '.join(STRATEGIES)}")
    return parser.parse_args()


def load(space: Path, prior_paths: Sequence[Path]) -> tuple[Recording, list[Recording]]:
    recording, priors = Recording(space), [Recording(path) for path in prior_paths]
    for prior in priors:
        if prior.times == recording.times:
            raise ValueError(
                f"{prior.path}: a prior must come from another device, but this is {space} itself"
            )
        if not prior.values.keys() & recording.values.keys():
            raise ValueError(f"{prior.path}: a prior must be of the same kernel, but it shares no parameter")
    return recording, priors


def main() -> None:
    arguments = parse_arguments()
    try:
        recording, priors = load(arguments.space, arguments.prior)
    except ValueError as error:
        sys.exit(f"error: {error}")
    names = arguments.only or [name for name in STRATEGIES if priors or name != "tuner_cold"]
    if any("." in name for name in names) and not importlib.util.find_spec("kernel_tuner"):
        sys.exit("error: Kernel Tuner is not installed: pip install '.[bench]', or pass --only tuner tpe")
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    print(f"{arguments.space.name}: {len(recording.times)} configurations, {len(priors)} priors")
    print(f"Distinct evaluations to {GOAL:.0%} of the optimum; a miss counts as {arguments.limit}")
    print(f"{'strategy':<38}{'median':>8}{'worst':>8}{'reached':>10}")
    medians, reached = {}, {}
    for name in names:
        strategy = strategy_named(name, priors, arguments.prior_evaluations)
        runs = [Run(recording, arguments.limit).play(strategy, seed) for seed in range(arguments.seeds)]
        counts = [len(run.seen) if run.reached else arguments.limit for run in runs]
        medians[name], reached[name] = statistics.median(counts), sum(run.reached for run in runs)
        print(
            f"{name:<38}{medians[name]:>8g}{max(counts):>8}{f'{reached[name]}/{len(runs)}':>10}", flush=True
        )
    settings = {"seeds": arguments.seeds, "limit": arguments.limit}
    print(json.dumps({"evaluations_to_95": medians, "reached": reached, **settings}))


if __name__ == "__main__":
    main()
