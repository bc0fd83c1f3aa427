"""How a result's `.events` come to say when it is ready.

An event costs a short launch more than the launch itself (eventless.py), and a queue that is in order needs
none between its own commands. So a result only notes which queue owes it one, until somebody looks.
"""

import sys
import threading
from collections import UserList
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from tuner.runtime.workspace import Lane

_COMPLETE = cl.command_execution_status.COMPLETE
_lock = threading.Lock()


class Events(UserList[cl.Event]):
    """Stands in for an array's list of events. Reading it enqueues a marker on each queue that owes one."""

    def __init__(self, events: Iterable[cl.Event] = ()) -> None:
        self.known = [*events]
        self.owing: set[Lane] = set()

    @property
    def data(self) -> list[cl.Event]:
        with _lock:
            self.known += [cl.enqueue_marker(lane.queue) for lane in self.owing]
            self.owing.clear()
        return self.known

    @data.setter
    def data(self, events: list[cl.Event]) -> None:
        self.known = events

    def __iter__(self) -> Iterator[cl.Event]:
        return iter(self.data)

    def __copy__(self) -> Events:
        return Events(self)


def awaited(arrays: Iterable[Array], lane: Lane) -> list[cl.Event]:
    """What a command on this lane must wait for before it uses the arrays."""
    wait_for: list[cl.Event] = []
    for array in arrays:
        events: Any = array.events
        if type(events) is Events:
            events = events.known if events.owing <= {lane} else events.data
        if events:
            wait_for += unfinished(events) if lane.may_owe_events else events
    return wait_for


def unfinished(events: list[cl.Event]) -> list[cl.Event]:
    """Drops the finished ones from the list, or every later use of an uploaded array would pay for them."""
    with _lock:
        for event in [event for event in events if event.command_execution_status == _COMPLETE]:
            events.remove(event)
    return events


def can_owe(array: Array, lane: Lane) -> bool:
    """Gives the array an Events, unless its plain list is shared with a view, which would not see that."""
    if type(array.events) is Events:  # type: ignore[comparison-overlap]
        return lane.may_owe_events
    # The two references are the array's own, and getrefcount()'s.
    if lane.may_owe_events and type(array.events) is list and sys.getrefcount(array.events) == 2:
        array.events = Events(array.events)  # type: ignore[assignment]
        return True
    return False


def note_written(array: Array, lane: Lane, waited_for: Sequence[cl.Event], done: Sequence[cl.Event]) -> None:
    """Without an event in `done`, the lane owes one."""
    events: Any = array.events
    with _lock:
        if not done:
            events.owing.add(lane)
        if done or waited_for:
            known = events.known if type(events) is Events else events
            # Array.add_event() blocks once its list is long. What this call waited for can simply go instead.
            replaced = [event for event in known if event in waited_for and not _holds_host_memory(event)]
            known.extend(done)
            for event in replaced:
                known.remove(event)


def _holds_host_memory(event: cl.Event) -> bool:
    """Releasing the event of an unfinished host transfer would block."""
    return type(event) is not cl.Event and event.command_execution_status > 0
