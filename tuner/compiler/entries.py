"""From a problem's trials and its present entry to its new entry, which is never a slower one."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import reduce

from tuner.compiler.verdicts import TOLERANCE, Evidence, Timing, Verdict, latest_round
from tuner.operators import Config
from tuner.store import Record
from tuner.tables.model import Kernel
from tuner.tables.table import Entry


@dataclass(frozen=True)
class Finding:
    """An entry and the timings behind it. One that was read from a table has none."""

    entry: Entry
    timings: Mapping[Config, Timing] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)  # by family
    default: Config | None = None

    def choosing(self, config: Config) -> Finding:
        time_us = _rounded(self.timings[config].time_us)
        entry = self.entry._replace(config=config, version=self.versions[config.family], time_us=time_us)
        return replace(self, entry=entry)


def find(records: Sequence[Record], evidence: Evidence) -> Finding | None:
    """Judges one problem's records on one device, oldest first."""
    rounds = []
    # Runs that were gathered separately never timed each other's winners, so each has its say.
    for _, group in itertools.groupby(records, key=lambda record: record.run):
        run = list(group)
        if verdict := evidence.judge_round(latest_round([record.trial for record in run])):
            rounds.append(_finding(verdict, run, evidence))
    if rounds:
        return reduce(keep_better, rounds)
    verdict = evidence.judge_search()
    return verdict and _finding(verdict, records, evidence)


def keep_better(old: Finding, new: Finding) -> Finding:
    if old.entry.date > new.entry.date:
        old, new = new, old
    held, rival = old.entry, new.entry
    is_same_code = held.version == new.versions.get(held.config.family, held.version)
    is_comparable = is_same_code and held.build == rival.build
    if held.confirmed and not rival.confirmed and (is_comparable or held.config not in new.timings):
        return old
    if held.config in new.timings:
        timings = new.timings
        loses_to_default = new.default and timings[new.default].time_us < timings[held.config].time_us
        if loses_to_default or timings[rival.config].beats(timings[held.config]):
            return new
        return new.choosing(held.config)
    if not is_comparable or (rival.confirmed and not held.confirmed) or not _is_quicker(held, rival):
        return new
    return replace(old, entry=held._replace(spare=rival.kernel))


def share_kernels(findings: Sequence[Finding]) -> list[Entry]:
    """Each distinct configuration is a build in deployment, so entries share one where it is as quick."""
    options = [_as_quick(finding) for finding in findings]
    entries: dict[int, Entry] = {}
    votes = Counter(kernel for kernels in options for kernel in kernels)
    waiting = dict(enumerate(options))
    while waiting:
        kernel, count = votes.most_common(1)[0]
        if count == 1:
            break
        for place in [place for place, kernels in waiting.items() if kernel in kernels]:
            finding = findings[place]
            entries[place] = finding.choosing(kernel.config).entry if finding.timings else finding.entry
            votes.subtract(waiting.pop(place))
    return [entries.get(place, finding.entry) for place, finding in enumerate(findings)]


def date_of(unix_ms: int) -> str:
    moment = datetime(1970, 1, 1) + timedelta(milliseconds=unix_ms)
    return f"{moment.isoformat(timespec='milliseconds')}Z"


def _as_quick(finding: Finding) -> list[Kernel]:
    entry, timings = finding.entry, finding.timings
    if not timings or not entry.confirmed or entry.config == finding.default:
        return [entry.kernel]
    limit = min(timing.time_us for timing in timings.values()) * (1 + TOLERANCE)
    if finding.default:
        limit = min(limit, timings[finding.default].time_us)
    others = [
        config for config, timing in timings.items() if timing.time_us <= limit and config != entry.config
    ]
    return [entry.kernel, *(Kernel(config, finding.versions[config.family]) for config in others)]


def _is_quicker(one: Entry, other: Entry) -> bool:
    """The two were timed on different days, so each is held against the default of its day."""
    if one.default_us and other.default_us:
        return one.time_us / one.default_us < other.time_us / other.default_us
    return one.time_us < other.time_us


def _finding(verdict: Verdict, records: Sequence[Record], evidence: Evidence) -> Finding:
    _, unix_ms, trial = next(record for record in reversed(records) if evidence.counts(record.trial))
    versions = evidence.versions
    entry = Entry(
        trial.operator,
        trial.key,
        verdict.config,
        versions[verdict.config.family],
        _rounded(verdict.time_us),
        verdict.default_us and _rounded(verdict.default_us),
        verdict.confirmed,
        trial.device.build,
        date_of(unix_ms),
    )
    return Finding(entry, verdict.timings, versions, verdict.default)


def _rounded(time_us: float) -> float:
    return float(f"{time_us:.5g}")
