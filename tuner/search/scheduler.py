"""Decide what each builder and each device does next, so that neither waits and every task gets its share."""

import math
import random
import statistics
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.search.builders import Candidates, Survey
from tuner.search.contest import Contest
from tuner.search.crew import Crew
from tuner.search.jobs import Station, pickled
from tuner.search.shortlists import Favourites, Shortlist
from tuner.search.strategy import Observation, Proposal, Search, Space
from tuner.store import Stage, Status, Trial

_BACKLOG_S = 0.25  # keeps the device busy while the model is fitted again
_MOST_ORDERS = 128
_MOST_PENDING = 8  # of one task's trials on builds at hand: each is chosen without the others' results
_MOST_ROOM = 3  # times as many, for a heavy task
_FEEDING_S = 0.03
_DRY_S_EACH = 0.02  # for each open task: how long one that no build suited is not asked again
_REWEIGHING_S = 0.5
_REFERENCE_S = 0.5
_MOST_OPEN = 64  # tasks at a time: their test data must stay on the device
_SHORTLISTED_PER_S, _SHORTEST_SHORTLIST = 800, 300  # configurations, by the seconds that a task can have


@dataclass(eq=False)
class _Share:
    """A task's claim on builds and on the device. A clock runs as it is served; the earliest is next."""

    contest: Contest
    weight: float = 1.0
    build_clock: float = 0.0
    device_clock: float = 0.0
    pending: int = 0
    dry_until: dict[Station, float] = field(default_factory=dict)

    def has_room(self, usual: int) -> bool:
        """The device takes jobs in order, so a task's place in the queue must follow its weight too."""
        return self.pending < usual * min(self.weight, _MOST_ROOM)


class Scheduler:
    """A crowded workload's tasks open at an even pace, in mixed order, and each closes to make room."""

    def __init__(self, crew: Crew, search: Search, use_prior: bool, budget: float) -> None:
        self._crew, self._search, self._use_prior = crew, search, use_prior
        contests = [contest for contest in crew.contests if not contest.skipped]
        contests.sort(key=lambda c: -c.task.count * c.operator.work(c.problem).operations)
        self.is_crowded = len(contests) > _MOST_OPEN
        if self.is_crowded:
            random.Random(0).shuffle(contests)
        self.closed: list[Contest] = []
        self._unlisted, self._count, self._progress = deque(contests), len(contests), 0.0
        self._seconds_each = budget * len(crew.stations) / max(1, len(contests))
        self._favourites = {contest.operator.name: Favourites(contest.operator) for contest in contests}
        for contest in contests:
            self._note_leaders(contest)
        self._listing: dict[Contest, Station] = {}
        self._shares: list[_Share] = []
        self._endless: set[object] = set()
        self._reweigh_at = 0.0
        self._reference_at = dict.fromkeys(crew.stations, 0.0)
        self._references = 0

    @property
    def is_exhausted(self) -> bool:
        return not (self._unlisted or self._listing or self._crew.orders or self._has_candidates)

    @property
    def _has_candidates(self) -> bool:
        return any(self._search.remaining(share.contest.name) for share in self._shares)

    @property
    def _is_next_due(self) -> bool:
        """Whether to list another task. Those before it must have begun, so that results come early."""
        if not self._unlisted or self._crew.surveyed or not all(s.build_clock for s in self._shares):
            return False
        is_its_time = self._count - len(self._unlisted) < self._progress * self._count + _MOST_OPEN / 2
        return not self.is_crowded or is_its_time or not (self._listing or self._has_candidates)

    def add_prior(self, source: str, space: Space, observations: Sequence[Observation]) -> None:
        self._search.add_prior(source, space, observations)
        times = {config: time_us for config, time_us in observations if time_us}
        self._favourites[space.group].note((source, *space.key.values()), space.key, times)

    def feed(self, progress: float) -> bool:
        """Gives out work for a moment, `progress` of the way through. True if there is more to give out."""
        if any(station.wants_quiet for station in self._crew.stations):
            return False
        until, self._progress = time.monotonic() + _FEEDING_S, progress
        self._review()
        while time.monotonic() < until:
            if not self._admit() + sum(map(self._feed, self._crew.stations)):
                return False
        return True

    def _review(self) -> None:
        for contest, station in list(self._listing.items()):
            if contest.skipped or station not in self._crew.stations:
                del self._listing[contest]
                self._unlisted.extendleft([] if contest.skipped else [contest])
        self._shares = [share for share in self._shares if not share.contest.skipped]
        while len(self._shares) > _MOST_OPEN and self._shares[0].build_clock:
            self.closed.append(self._shares.pop(0).contest)
        if time.monotonic() >= self._reweigh_at:
            for share in self._shares:
                self._note_leaders(share.contest)
            self._reweigh()
            self._reweigh_at = time.monotonic() + _REWEIGHING_S

    def _note_leaders(self, contest: Contest) -> None:
        if self.is_crowded:
            self._favourites[contest.operator.name].note(contest, contest.key, contest.times)

    def _reweigh(self) -> None:
        """Half goes by the workload's time and half equally, both scaled by how far a task can still fall."""
        if not (timed := [share for share in self._shares if share.contest.times]):
            return
        costs = [share.contest.task.count * share.contest.best_us for share in timed]
        rooms = [self._search.headroom(share.contest.name) for share in timed]
        usual_cost, usual_room = statistics.fmean(costs), statistics.fmean(rooms) or 1.0
        for share, cost, room in zip(timed, costs, rooms, strict=True):
            share.weight = (1 + cost / usual_cost) / 2 * min(max(room / usual_room, 0.4), 3)

    def _admit(self) -> bool:
        """Adds a task whose candidates have been listed to the search."""
        if not self._crew.surveyed:
            return False
        listed: Candidates = self._crew.surveyed.popleft()
        contest = self._crew.contests[listed.task]
        if self._listing.pop(contest, None):
            contest.planned.update(zip(listed.configs, listed.programs, strict=False))
            seeds = [contest.default, contest.incumbent if self._use_prior else None]
            space = Space(
                contest.operator.name, contest.key, listed.configs, listed.features, [*filter(None, seeds)]
            )
            versions = {(family.name, family.version) for family in contest.operator.families}
            failed = contest.failed | {c for c, version in contest.faults if (c.family, version) in versions}
            history = [Observation(c, us) for c, us in contest.times.items() if c not in failed]
            self._search.add(contest.name, space, [*history, *(Observation(c, None) for c in failed)])
            self._shares.append(_Share(contest))
        return True

    def _feed(self, station: Station) -> bool:
        backlog = self._crew.backlog(station)
        if len(self._crew.orders) >= _MOST_ORDERS * len(self._crew.stations):
            return False
        if station.free_builders > 0:
            if self._is_next_due:
                self._list(station, self._unlisted.popleft())
                return True
            if backlog < 2 * _BACKLOG_S and self._propose_any(station):
                return True
        return backlog < _BACKLOG_S and (self._refer(station) or self._propose_built(station))

    def _list(self, station: Station, contest: Contest) -> None:
        extras = [*filter(None, [contest.default, contest.incumbent if self._use_prior else None])]
        subject = pickled((contest.operator, contest.problem))
        self._listing[contest], shortlist = station, None
        if self.is_crowded:
            length = max(_SHORTEST_SHORTLIST, int(_SHORTLISTED_PER_S * self._seconds_each))
            shortlist = Shortlist(length, self._favourites[contest.operator.name].near(contest.key))
        station.survey(Survey(contest.index, subject, contest.families, extras, shortlist))

    def _propose_any(self, station: Station) -> bool:
        for share in sorted(self._shares, key=lambda share: share.build_clock):
            if share.build_clock and self._unlisted and not self.is_crowded:
                break
            seconds = max(share.contest.trial_seconds, station.build_seconds / station.builders)
            if share.has_room(_MOST_PENDING + station.builders * len(self._crew.stations)):
                is_first = not share.build_clock
                share.build_clock += seconds / share.weight
                if proposal := self._search.ask(share.contest.name):
                    self._order(station, share, proposal)
                if proposal or is_first:
                    return True
        return False

    def _propose_built(self, station: Station) -> bool:
        """Times a build that is at hand on another task that it suits."""
        for share in sorted(self._shares, key=lambda share: share.device_clock):
            contest, built = share.contest, station.built
            is_dry = time.monotonic() < share.dry_until.get(station, 0)
            if not share.build_clock or not share.has_room(_MOST_PENDING) or is_dry:
                continue
            if proposal := self._search.ask(contest.name, lambda c: contest.programs(c) <= built):  # noqa: B023
                self._order(station, share, proposal)
                return True
            share.dry_until[station] = time.monotonic() + _DRY_S_EACH * len(self._shares)
        return False

    def _order(self, station: Station, share: _Share, proposal: Proposal) -> None:
        contest, config = share.contest, proposal.config
        if contest.is_faulty(config) or (contest.operator, config) in self._endless:
            self._search.tell(proposal, None)
            return

        def tell(trials: Sequence[Trial]) -> None:
            share.pending -= 1
            if not trials:
                self._search.withdraw(proposal)
                return
            if trials[0].status is Status.TIMED_OUT:
                self._endless.add((contest.operator, config))
            self._search.tell(proposal, contest.times.get(config))

        share.pending += 1
        share.device_clock += contest.trial_seconds / share.weight
        self._crew.order(station, contest, [config], Stage.SEARCH, tell)

    def _refer(self, station: Station) -> bool:
        """Now and then, times a task's first configuration again, to see if the device has drifted."""
        if time.monotonic() < self._reference_at[station] or not self._crew.orders:
            return False
        anchors = [
            (contest, config)
            for contest in (share.contest for share in self._shares)
            if (config := next(iter(contest.times), None)) and contest.is_usable(config)
        ]
        if not anchors:
            return False
        self._references += 1
        contest, config = anchors[self._references % len(anchors)]

        def observe(trials: Sequence[Trial]) -> None:
            self._reference_at[station] = time.monotonic() + max(_REFERENCE_S, 20 * contest.trial_seconds)
            if trials and trials[0].time_us:
                self._crew.drifts[station].observe(trials[0].time_us / contest.times[config])

        self._reference_at[station] = math.inf
        self._crew.order(station, contest, [config], Stage.REFERENCE, observe)
        return True
