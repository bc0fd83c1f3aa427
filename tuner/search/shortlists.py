"""With many problems and little time for each, search only around what has done well on like ones."""

import heapq
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.device import Device
from tuner.grouping import grouped
from tuner.operators import Config, Key, Operator
from tuner.tables.keys import kind_of, sizes_of

_LEADERS, _LEADING_WITHIN = 6, 1.06  # of each problem
_MOST_FAVOURITES = 400
_GUESSES = 16  # of the operator's own
_FAVOURED_SHARE, _NEIGHBOURING_SHARE = 0.45, 0.4  # of a shortlist; the rest is drawn from each family alike
_OTHER_KIND = 4  # in doublings of a size, where a flag counts 1


class Shortlist(NamedTuple):
    """Asks for about `length` configurations: these builds, those a parameter away, and some at random."""

    length: int
    favourites: Sequence[Config]  # best first

    def among(
        self, configs: Sequence[Config], operator: Operator[Any], problem: Any, device: Device
    ) -> Sequence[Config]:
        if len(configs) <= self.length:
            return configs
        left, draws = grouped(configs, operator.build_of), random.Random(repr(problem))
        chosen: list[Config] = []

        def take(builds: Sequence[Config], share: float) -> list[Config]:
            taken = []
            for build in builds:
                if build in left and len(chosen) < share * self.length:
                    chosen.extend(left.pop(build))
                    taken.append(build)
            return taken

        guesses = map(operator.build_of, itertools.islice(operator.defaults(problem, device), _GUESSES))
        favoured = take(_in_turns([self.favourites, list(guesses)]), _FAVOURED_SHARE)
        others = draws.sample(list(left), len(left))
        lines: defaultdict[object, list[Config]] = defaultdict(list)
        for build in others:
            for line in _lines_through(build):
                lines[line].append(build)
        around = [_in_turns([lines[line] for line in _lines_through(build)]) for build in favoured]
        take(_in_turns(around), _FAVOURED_SHARE + _NEIGHBOURING_SHARE)
        take(_in_turns(list(grouped(others, lambda build: build.family).values())), 1)
        return chosen


class Favourites:
    """The builds that lead on each problem of one operator."""

    def __init__(self, operator: Operator[Any]) -> None:
        self._operator = operator
        self._leaders: dict[object, tuple[Key, list[float], list[Config]]] = {}

    def note(self, name: object, key: Key, times: Mapping[Config, float]) -> None:
        """Replaces what was noted under this name."""
        if quickest := heapq.nsmallest(2 * _LEADERS, times, key=times.__getitem__):
            close = (config for config in quickest if times[config] <= _LEADING_WITHIN * times[quickest[0]])
            builds = list(dict.fromkeys(map(self._operator.build_of, close)))
            self._leaders[name] = kind_of(key), _doublings(key), builds[:_LEADERS]

    def near(self, key: Key) -> list[Config]:
        """Best first: each problem votes for its leaders, and the more alike it is the more that counts."""
        votes: defaultdict[Config, float] = defaultdict(float)
        point = _doublings(key)
        for kind, other_point, builds in self._leaders.values():
            unlike = [value for name, value in kind.items() if value != key[name]]
            flags = sum(isinstance(value, bool) for value in unlike)
            distance = math.dist(point, other_point) + flags + _OTHER_KIND * (len(unlike) > flags)
            for rank, build in enumerate(builds, 1):
                votes[build] += math.exp(-distance / 2) / rank
        return heapq.nlargest(_MOST_FAVOURITES, votes, key=votes.__getitem__)


def _doublings(key: Key) -> list[float]:
    return [math.log2(1 + abs(size)) for _, size in sorted(sizes_of(key).items())]


def _lines_through(build: Config) -> Iterator[object]:
    """Two builds share one of these if they differ in one parameter."""
    values = tuple(sorted(vars(build).items()))
    return ((build.family, values[:place], values[place + 1 :]) for place in range(len(values)))


def _in_turns(lists: Sequence[Sequence[Config]]) -> list[Config]:
    return [build for turn in itertools.zip_longest(*lists) for build in turn if build]
