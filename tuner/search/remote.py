"""The Dask worker's side of a cluster run: a local station, moved along by calls from the run."""

import asyncio
import multiprocessing
import pickle
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from tuner.device import Device, Program, select_device
from tuner.search.builders import Survey
from tuner.search.jobs import Event, Job
from tuner.search.station import LocalStation

_POLL_S = 0.02
_ABANDONED_S = 60.0  # a run that is silent for this long has died


class Opening(NamedTuple):
    device: str | None
    subjects: bytes
    patience: float
    neighbours: int  # workers on this host, which share its cores


class Step(NamedTuple):
    cancel: bool
    surveys: Sequence[Survey]
    programs: Sequence[Program]
    job: tuple[Job, Sequence[frozenset[Program]]] | None


class News(NamedTuple):
    events: Sequence[Event]
    built: set[Program]  # these two hold only what is new
    refused: set[Program]
    free_builders: int
    build_seconds: float
    seconds: dict[str, float]


class _Host:
    def __init__(self, token: str, opening: Opening) -> None:
        # Dask's nanny makes its worker a daemon, which may start no children. Ours die with it anyway.
        multiprocessing.current_process().daemon = False
        handle = select_device(opening.device)
        self.station = LocalStation(handle, opening.subjects, None, opening.patience, opening.neighbours)
        self._told: set[Program] = set()
        self._token, self._heard = token, threading.Event()
        self._heard.set()
        threading.Thread(target=self._close_if_abandoned, daemon=True).start()

    def step(self, step: Step) -> News:
        self._heard.set()
        station = self.station
        if step.cancel:
            station.cancel_builds()
        for survey in step.surveys:
            station.survey(survey)
        station.build(step.programs)
        if step.job:
            station.submit(*step.job)
        events = station.poll(_POLL_S)
        built, refused = station.built - self._told, station.logs.keys() - self._told
        self._told |= built | refused
        return News(
            events, built, refused, station.free_builders, station.build_seconds, station.stopwatch.take()
        )

    def _close_if_abandoned(self) -> None:
        while self._heard.wait(_ABANDONED_S):
            self._heard.clear()
        _close(self._token)


_hosts: dict[str, _Host] = {}


async def serve(token: str, request: bytes) -> bytes:
    """Takes an Opening, a Step, or None to close. Both ways are pickled, since Dask would flatten tuples."""
    return pickle.dumps(await asyncio.to_thread(_answer, token, pickle.loads(request)))


def _answer(token: str, request: Any) -> tuple[Device, int] | News | None:
    if isinstance(request, Opening):
        host = _hosts[token] = _Host(token, request)
        return host.station.device, host.station.builders
    if isinstance(request, Step):
        return _hosts[token].step(request)
    _close(token)
    return None


def _close(token: str) -> None:
    if host := _hosts.pop(token, None):
        host.station.close()
