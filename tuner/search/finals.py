"""The end of a run: time each task's finalists in turns, and check its winner on ragged problems."""

from collections.abc import Iterable, Sequence
from typing import Any

from tuner.operators import Config
from tuner.search.bench import ROUNDS
from tuner.search.contest import Contest
from tuner.search.crew import Crew
from tuner.search.jobs import Station
from tuner.store import FAULTS, Stage, Status, Trial

_MOST_ROUNDS_EACH = 3  # a round is run again if a crash or a lost worker cut it short


class Finals:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._is_cpu = crew.stations[0].device.is_cpu
        self._leaders, self._within = (3, 1.3) if self._is_cpu else (6, 1.08)
        self._vetted: set[tuple[str, Any, Config]] = set()
        self._rounds_left = dict.fromkeys(crew.contests, _MOST_ROUNDS_EACH)
        self._settled: set[Contest] = set()

    def seconds_needed(self) -> float:
        """For the rounds, and for a build or two of each task's ragged problems."""
        timed = [contest for contest in self._crew.contests if contest.times and not contest.skipped]
        timed = [contest for contest in timed if contest not in self._settled]
        station, rounds = self._crew.stations[0], 0.0
        for contest in timed:
            slowest_us = contest.times.get(contest.default, 0) if contest.default else 0
            launches_us = self._leaders * max(contest.best_us, 1000) + slowest_us
            rounds += (ROUNDS + 2) * launches_us / 1e6 + 3 * contest.trial_seconds
        builds = max(1, 1.5 * len(timed) / station.builders) * station.build_seconds
        return (rounds + builds) / len(self._crew.stations) + station.build_seconds

    def vet_leaders(self) -> None:
        """Starts on the likely winners' ragged builds while the search still keeps the device busy."""
        for contest in self._crew.contests:
            for config in contest.leaders()[:1] if contest not in self._settled else ():
                self._vet(contest, config)

    def advance(self, *, with_rounds: bool = True) -> bool:
        """Orders what each task still needs. False once none needs anything."""
        if len(self._settled) == len(self._crew.contests) and not self._crew.orders:
            self._settled = {contest for contest in self._settled if not self._vet_winner(contest)}
            return bool(self._crew.orders)  # a fault on one task may have unseated another's winner
        self.settle(self._crew.contests, with_rounds=with_rounds)
        return True

    def settle(self, contests: Iterable[Contest], *, with_rounds: bool = True) -> None:
        """Orders the next step for each of these whose last has ended."""
        busy = {order.contest for order in self._crew.orders.values()}
        for contest in sorted(set(contests) - busy - self._settled, key=_urgency):
            if not (with_rounds and self._confirm(contest)) and not self._vet_winner(contest):
                self._settled.add(contest)

    def _confirm(self, contest: Contest) -> bool:
        if contest.skipped or not self._rounds_left[contest] or not contest.times:
            return False
        admitted = (
            c for c in contest.leaders() if contest.operator.admits(contest.problem, c, contest.device)
        )
        leaders = [config for _, config in zip(range(self._leaders), admitted, strict=False)]
        # Measured from the middle one, since the first may have had a lucky sample.
        close = [
            c for c in leaders if contest.times[c] <= self._within * contest.times[leaders[len(leaders) // 2]]
        ]
        rivals = [c for c in (contest.default, contest.incumbent) if c and contest.is_usable(c)]
        if not (finalists := list(dict.fromkeys([*close, *rivals]))):
            return False

        def close_round(trials: Sequence[Trial]) -> None:
            if any(trial.status is Status.OK for trial in trials):
                self._rounds_left[contest] = 0

        self._rounds_left[contest] -= 1
        self._crew.order(self._least_busy(), contest, finalists, Stage.CONFIRM, close_round)
        return True

    def _vet_winner(self, contest: Contest) -> bool:
        verdict = contest.verdict()
        return verdict is not None and self._vet(contest, verdict.config)

    def _vet(self, contest: Contest, config: Config) -> bool:
        """Orders the ragged checks that this configuration has not had. True if there are any."""
        operator, ordered = contest.operator, False
        for place, problem in enumerate(operator.ragged(contest.problem) if not contest.skipped else ()):
            check = operator.name, problem, config
            if check in self._vetted or not operator.admits(problem, config, contest.device):
                continue

            def conclude(trials: Sequence[Trial], check: tuple[str, Any, Config] = check) -> None:
                if not trials:
                    self._vetted.discard(check)
                elif trials[0].status in FAULTS:  # its round may now have no one left to beat the default
                    self._rounds_left[contest] = max(1, self._rounds_left[contest])

            self._vetted.add(check)
            self._crew.order(self._least_busy(), contest, [config], Stage.RAGGED, conclude, place)
            ordered = True
        return ordered

    def _least_busy(self) -> Station:
        orders = self._crew.orders.values()
        return min(self._crew.stations, key=lambda station: sum(o.station is station for o in orders))


def _urgency(contest: Contest) -> tuple[float, int]:
    return -contest.task.count * contest.best_us, contest.index
