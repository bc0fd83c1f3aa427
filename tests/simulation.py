"""A station with no device behind it, whose timings a test makes up."""

import time
from collections import deque
from dataclasses import replace

from tuner.search import builders
from tuner.search.campaign import Campaign, Clock, Settings
from tuner.search.jobs import Done
from tuner.search.stopwatch import Stopwatch
from tuner.search.timer import summarize
from tuner.search.tuning import _drive
from tuner.store import Stage, Status, Store

SAMPLES = {Stage.SEARCH: 1, Stage.REFERENCE: 3, Stage.CONFIRM: 9, Stage.RAGGED: 0}


class SimulatedStation:
    """`sample_us(trial)` gives one reading. A job takes `job_seconds`, and a build no time."""

    builders = free_builders = 2
    build_seconds, wants_quiet, unbuilt = 0.001, False, ()

    def __init__(self, device, sample_us, job_seconds=0.0):
        self.device, self.sample_us, self.job_seconds = device, sample_us, job_seconds
        self.built, self.stopwatch, self.jobs, self.events = set(), Stopwatch(), deque(), []

    def survey(self, survey):
        self.events.append(builders._survey(survey, self.device))

    def submit(self, job, programs):
        self.built.update(*programs)
        self.jobs.append(job)

    def cancel(self):
        self.events += [Done(job.number, []) for job in self.jobs]
        self.jobs.clear()

    def poll(self, timeout):
        events, self.events = self.events, []
        if self.jobs:
            job = self.jobs.popleft()
            time.sleep(self.job_seconds)
            events.append(Done(job.number, list(map(self.measure, job.trials)), self.job_seconds))
        return events

    def measure(self, trial):
        samples = [self.sample_us(trial) for _ in range(SAMPLES[trial.stage])]
        time_us, noise = summarize(samples, is_cpu=False) or (None, None)
        status = Status.BAD_TIMER if samples and not time_us else Status.OK
        trial = replace(trial, status=status, time_us=time_us, noise=noise)
        self.store.add(self.run, trial)
        return trial


def simulate(home, station, tasks, budget=60, strategy="exhaustive", use_prior=True):
    """Gives the device's report, and all the trials stored so far."""
    with Store(home / "results.db") as station.store:
        station.run, clock = station.store.start_run(), Clock(budget)
        campaign = Campaign(
            [station], tasks, station.store, Settings(None, strategy, None, 0, use_prior), clock
        )
        _drive([campaign], clock, None)
        return campaign.conclude(0), [record.trial for record in station.store.records()]
