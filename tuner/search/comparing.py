"""Check given configurations and time them against each other, storing nothing."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from tuner.device import Device, Identity, select_device
from tuner.operators import Config
from tuner.search.contest import Contest
from tuner.search.crew import Crew
from tuner.search.jobs import pickled_subjects
from tuner.search.station import LocalStation
from tuner.store import Stage, Trial
from tuner.workloads import Task

_PATIENCE_S = 30.0


@dataclass(frozen=True)
class Comparison:
    task: Task
    device: Identity
    trials: Sequence[Trial]  # one for each distinct configuration, in the order given
    skipped: str = ""  # why there are none

    def trial(self, config: Config) -> Trial | None:
        return next((trial for trial in self.trials if trial.config == config), None)


def compare(
    tasks: Sequence[Task],
    configs_of: Callable[[Task, Device], Sequence[Config]],
    *,
    device: str | None = None,
) -> list[Comparison]:
    """Gives each task's configurations all its checks, then times them in turns, in another process."""
    with closing(LocalStation(select_device(device), pickled_subjects(tasks), None, _PATIENCE_S)) as station:
        contests = [Contest(index, task, station.device, set()) for index, task in enumerate(tasks)]
        wanted = {
            c: list(dict.fromkeys(configs_of(c.task, station.device))) for c in contests if not c.skipped
        }
        for contest, configs in wanted.items():
            station.expect(contest.index)
            for config in configs:
                if not contest.operator.admits(contest.problem, config, station.device):
                    raise ValueError(
                        f"{config} is not valid for {contest.task.label} on {station.device.identity}"
                    )
        crew = Crew([station], contests)
        while True:
            # A crash cuts a round short, and then the others are run again without the culprit.
            for contest, configs in wanted.items():
                judged = {trial.config for trial in contest.trials}
                if not contest.skipped and (left := [config for config in configs if config not in judged]):
                    crew.order(station, contest, left, Stage.CONFIRM)
            if not crew.orders:
                break
            while crew.orders:
                crew.poll(0.1)
    return [
        Comparison(
            c.task,
            station.device.identity,
            sorted(c.trials, key=lambda t: wanted[c].index(t.config)),
            c.skipped,
        )
        for c in contests
    ]
