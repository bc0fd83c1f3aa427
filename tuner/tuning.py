"""Tuning from Python: a workload and a budget go in, and the table is updated."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner import search
from tuner.device.files import StrPath, check_writable, data_folder, names_folder
from tuner.operators import Operator
from tuner.store import default_results_path
from tuner.units import seconds_in
from tuner.workloads import Source, Task, read_workload, sample

_log = logging.getLogger("tuner")
_FEWEST_SAMPLED, _SAMPLED_PER_S = 100, 1.5


def tune(
    workload: Source,
    budget: str | float = "2m",
    *,
    dtype: str | Iterable[str] = (),
    operators: Operator[Any] | Iterable[Operator[Any]] = (),
    dims: Mapping[str, int] = frozendict(),
    device: str | None = None,
    results: StrPath | None = None,
    table: StrPath | None = None,
    strategy: str = "model",
    families: str | Iterable[str] | None = None,
    seed: int = 0,
    use_prior: bool = True,
    scheduler: str | None = None,
) -> search.Report:
    """Does what `tuner run` does. Operators that are configured afterwards use the new table.

    `workload` is a path, a problem such as "m=384,n=3072,k=768", a dict of fields, a Task, a pair of an
    operator and its problem or fields, or a list of those. `budget` is seconds, or text such as "10m".
    """
    started, seconds = time.monotonic(), seconds_in(budget)
    own = operators if isinstance(operators, Iterable) else [operators]
    tasks, skipped = read_workload(workload, dtypes=_words(dtype), operators=own, dims=dims)
    if not tasks:
        raise ValueError(f"the workload has no problem to tune{f': {skipped[0].reason}' if skipped else ''}")
    for place, reason in skipped:
        _log.warning("skipped %s: %s", place, reason)
    return search.tune(
        prepare(tasks, seconds, results, table),
        budget=seconds,
        started=started,
        device=device,
        results=None if results is None else Path(results),
        table=None if table is None else Path(table),
        strategy=strategy,
        families=_words(families or ()) or None,
        seed=seed,
        use_prior=use_prior,
        scheduler=scheduler,
    )


def prepare(
    tasks: Sequence[Task], seconds: float, results: StrPath | None, table: StrPath | None
) -> list[Task]:
    """Checks that the outcome can be kept, and gives the tasks that the budget has room for."""
    results_file = default_results_path() if results is None else Path(results)
    check_writable(results_file)
    if table is None or names_folder(table):
        check_writable(Path(table or data_folder() / "tables") / "any.json")
    elif Path(table).resolve() == results_file.resolve():
        raise ValueError(f"the results and the table must be two files, not both {table}")
    else:
        check_writable(Path(table))
    return sample(tasks, max(_FEWEST_SAMPLED, int(_SAMPLED_PER_S * seconds)))


def _words(given: str | Iterable[str]) -> list[str]:
    return [word.strip() for word in (given.split(",") if isinstance(given, str) else given)]
