"""How a result's `.events` come to say when it is ready: after each call, or after a sequence of them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyopencl as cl

from tuner.device import default_queue
from tuner.runtime.workspace import Lane, lane_of

_MOST_OWED = 1024


def supersede(events: list[cl.Event], waited_for: Sequence[cl.Event], event: cl.Event) -> None:
    """Array.add_event() blocks once its list is long. What this call waited for can simply go instead."""
    events.append(event)
    for earlier in events[:-1]:
        # Releasing the event of an unfinished host transfer would block too.
        if earlier in waited_for and (type(earlier) is cl.Event or earlier.command_execution_status <= 0):
            with suppress(ValueError):  # another thread's call was first
                events.remove(earlier)


class _OpenSequence(threading.local):
    """This thread's sequence, and the results that it still owes an event."""

    lane: Lane | None = None

    def __init__(self) -> None:
        self._owed: dict[int, tuple[list[cl.Event], Sequence[cl.Event]]] = {}

    def owe(self, events: list[cl.Event], waited_for: Sequence[cl.Event]) -> None:
        self._owed[id(events)] = events, waited_for
        if len(self._owed) > _MOST_OWED:
            self.settle()

    def settle(self) -> None:
        if self.lane and self._owed:
            marker = cl.enqueue_marker(self.lane.queue)
            for events, waited_for in self._owed.values():
                supersede(events, waited_for, marker)
            self._owed.clear()


open_sequence = _OpenSequence()


@contextmanager
def sequence(queue: cl.CommandQueue | None = None) -> Iterator[None]:
    """This thread's calls on `queue` share one event, which their results get when the block ends.

    Until then, only this queue and this thread's operators may use those results.
    """
    lane, outer = lane_of(queue or default_queue()), open_sequence.lane
    open_sequence.settle()
    open_sequence.lane = lane if lane.is_in_order else None
    try:
        yield
    finally:
        open_sequence.settle()
        open_sequence.lane = outer
