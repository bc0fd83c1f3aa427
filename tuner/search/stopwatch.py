"""Where the time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Stopwatch:
    """Adds up seconds by activity. An activity inside another is counted once, as the inner one."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._inner = 0.0

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        started, outer, self._inner = time.perf_counter(), self._inner, 0.0
        try:
            yield
        finally:
            taken = time.perf_counter() - started
            self.seconds[activity] += taken - self._inner
            self._inner = outer + taken

    def add(self, seconds: Mapping[str, float]) -> None:
        for activity, taken in seconds.items():
            self.seconds[activity] += taken

    def take(self) -> dict[str, float]:
        """The seconds since the last time this was called."""
        seconds, self.seconds = dict(self.seconds), defaultdict(float)
        return seconds
