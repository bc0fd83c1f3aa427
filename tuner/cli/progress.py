"""A run's progress, on stderr: live on a terminal, and otherwise a line now and then."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import geometric_mean

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from tuner.cli.output import console, plain, say, table_of
from tuner.device import Identity
from tuner.search import Progress
from tuner.units import duration, ratio

_LINES = 10  # in a whole run, where there is no terminal
_LEAST_PAUSE_S = 5
_NUMBERS_WIDTH = 40
_OTHER_ROWS = 8  # that the terminal needs besides a device's problems


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    screen = console(stderr=True)
    latest: dict[Identity, Progress] = {}

    def log(progress: Progress) -> None:
        last = latest[progress.device].elapsed if progress.device in latest else 0
        pause = max(_LEAST_PAUSE_S, progress.budget / _LINES)
        if progress.phase != "done" and progress.elapsed - last >= pause:
            latest[progress.device] = progress
            say(_status(progress), stderr=True)

    def draw(progress: Progress) -> None:
        latest[progress.device] = progress
        rows = max(1, screen.height // len(latest) - _OTHER_ROWS)
        live.update(Group(*(_panel(each, rows, screen.width) for each in latest.values())), refresh=True)

    if not screen.is_interactive:
        yield log
        return
    # No thread refreshes it, since on a CPU device that would disturb the timings.
    with Live(console=screen, auto_refresh=False, transient=True) as live:
        yield draw


def _status(progress: Progress) -> str:
    speedups = [result.speedup for result in progress.tasks if result.speedup]
    # The best of many single readings is a lucky one, until the finals time it again.
    gain = f", up to {ratio(geometric_mean(speedups))} (unconfirmed)" if speedups else ""
    counts = f"{progress.trials:,} trials, {progress.builds:,} builds"
    return f"{progress.elapsed:.0f} of {progress.budget:g} s, {progress.phase}: {counts}{gain}"


def _panel(progress: Progress, rows: int, width: int) -> RenderableType:
    heaviest = sorted(progress.tasks, key=lambda result: -result.task.count * (result.default_us or 0))[:rows]
    table = table_of(
        ["problem", ">trials", ">default", ">best", ">speedup"],
        (
            [r.task.label, r.trials, duration(r.default_us), duration(r.best_us), ratio(r.speedup)]
            for r in heaviest
        ),
    )
    names = table.columns[0]
    names.no_wrap, names.overflow, names.max_width = True, "ellipsis", max(10, width - _NUMBERS_WIDTH)
    return Group(
        table, ProgressBar(progress.budget, progress.elapsed, width=60), "", plain(_status(progress))
    )
