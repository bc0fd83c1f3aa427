"""Merge one device's trials into its table."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

from tuner.compiler.entries import Finding, date_of, find, keep_better, share_kernels
from tuner.compiler.estimates import MOST_LOSS, Row
from tuner.compiler.fitting import fit_models
from tuner.compiler.grouping import grouped
from tuner.compiler.verdicts import Evidence, is_fault, timings_of
from tuner.operators import Key
from tuner.store import Record, Stage, Status, Trial
from tuner.tables.keys import Fields, fields_of, kind_of, sizes_of
from tuner.tables.model import Kernel, Model
from tuner.tables.table import Entry, Fault, Table

_WORTHY_LOSS = 0.05


def compile_table(records: Sequence[Record], old: Table | None = None) -> Table:
    """`records` are of one device, oldest first. What they say nothing of stays as it is in `old`."""
    _, unix_ms, latest = records[-1]
    old = old or Table(latest.device)
    trials = (record.trial for record in records)
    faults = {*old.faults, *(Fault(t.operator, t.config, t.version) for t in trials if is_fault(t))}
    by_operator = grouped(records, lambda record: record.trial.operator)
    entries = [entry for entry in old.entries if entry.operator not in by_operator]
    models = [model for model in old.models if model.operator not in by_operator]
    for operator, found in by_operator.items():
        faulty = {Kernel(fault.config, fault.version) for fault in faults if fault.operator == operator}
        merge = _Merge(operator, found, old, faulty)
        entries += merge.entries
        models += merge.models()
    return Table(
        old.device if old.date > date_of(unix_ms) else latest.device,
        sorted(entries, key=_place),
        sorted(models, key=lambda model: (model.operator, repr(sorted(model.kind.items())), model.sizes)),
        sorted(faults, key=str),
    )


class _Merge:
    """One operator's records, and what the table held for it before."""

    def __init__(self, operator: str, records: Sequence[Record], old: Table, faulty: set[Kernel]) -> None:
        self._operator, self._old, self._faulty = operator, old, faulty
        self._checked = _checked([record.trial for record in records])
        self._evidence: dict[Fields, Evidence] = {}
        self._findings: dict[Fields, Finding] = {}
        self._dates: dict[Fields, str] = {}
        for name, found in grouped(records, lambda record: fields_of(record.trial.key)).items():
            self._evidence[name] = Evidence([record.trial for record in found], faulty)
            self._dates[name] = date_of(found[-1].unix_ms)
            if finding := find(found, self._evidence[name]):
                self._findings[name] = finding
        for entry in old.entries:
            if entry.operator == operator and self._is_sound(entry):
                held = Finding(entry._replace(spare=None) if entry.spare in faulty else entry)
                rival = self._findings.get(name := fields_of(entry.key))
                self._findings[name] = keep_better(held, rival) if rival else held
        self.entries = share_kernels(sorted(self._findings.values(), key=lambda found: _place(found.entry)))

    def models(self) -> list[Model]:
        """A kind that nothing new was searched for keeps its model, which was fitted to fuller data."""
        before = {_kind(m.key(m.shapes[0])): m for m in self._old.models if m.operator == self._operator}
        kinds = grouped(self.entries, lambda entry: _kind(entry.key))
        kept = {
            kind: _renewed(before[kind], entries)
            for kind, entries in kinds.items()
            if kind in before and not any(map(self._has_news, entries))
        }
        checked = self._checked | {kernel for model in before.values() for kernel in model.kernels}
        checked -= self._faulty
        rows = [self._row(entry) for entry in self.entries]
        # A model that could offer only what lost everywhere would be worse than the defaults.
        worthy = {
            _kind(row.entry.key): row.entry.key
            for row in rows
            if any(loss < _WORTHY_LOSS and kernel in checked for kernel, loss in row.losses.items())
        }
        wanted = [key for kind, key in worthy.items() if kind not in kept]
        return [*kept.values(), *fit_models(rows, wanted, checked)]

    def _is_sound(self, entry: Entry) -> bool:
        evidence = self._evidence.get(name := fields_of(entry.key))
        has_failed = evidence and entry.config in evidence.failed and self._dates[name] >= entry.date
        return not has_failed and (entry.config, entry.version) not in self._faulty

    def _has_news(self, entry: Entry) -> bool:
        return self._was_searched(entry) or not self._old.entry(entry.operator, entry.key)

    def _was_searched(self, entry: Entry) -> bool:
        evidence = self._evidence.get(fields_of(entry.key))
        if not evidence or evidence.build != entry.build:
            return False
        return any(trial.stage is Stage.SEARCH for trial in evidence.timed)

    def _row(self, entry: Entry) -> Row:
        own = Kernel(entry.config, entry.version)
        losses = {own: 0.0} | self._measured_losses(entry)  # first, so that it stays ahead of its equals
        losses[own] = 0.0
        stored = [item for item in self._stored_losses(entry) if item[0] not in losses]
        losses |= {kernel: loss for kernel, loss, _ in stored}
        clipped = ((k, min(max(loss, 0), MOST_LOSS)) for k, loss in losses.items() if k not in self._faulty)
        estimated = {kernel for kernel, _, is_timed in stored if not is_timed}
        return Row(entry, dict(sorted(clipped, key=itemgetter(1))), estimated)

    def _stored_losses(self, entry: Entry) -> list[tuple[Kernel, float, bool]]:
        """The table's losses on this problem. A new search supersedes the estimated and outdated ones."""
        before = self._old.entry(entry.operator, entry.key)
        if not before or (before.build != entry.build and self._was_searched(entry)):
            return []
        gain = 0 if before.config == entry.config else max(0, math.log(before.time_us / entry.time_us))
        stored = [(kernel, loss + gain, is_timed) for kernel, loss, is_timed in self._old.losses(before)]
        if not self._was_searched(entry):
            return stored
        versions = self._evidence[fields_of(entry.key)].versions
        return [
            (kernel, loss, is_timed)
            for kernel, loss, is_timed in stored
            if is_timed and versions.get(kernel.config.family, kernel.version) == kernel.version
        ]

    def _measured_losses(self, entry: Entry) -> dict[Kernel, float]:
        """The search's times, brought to the scale of the finalists', which then take their place."""
        evidence = self._evidence.get(name := fields_of(entry.key))
        if not evidence or evidence.build != entry.build:
            return {}
        finalists = {config: timing.time_us for config, timing in self._findings[name].timings.items()}
        searched = {c: timing.time_us for c, timing in timings_of(evidence.timed, with_drift=True).items()}
        scale = statistics.median(
            [time_us / searched[config] for config, time_us in finalists.items()] or [1]
        )
        times = {config: time_us * scale for config, time_us in searched.items()}
        times |= finalists | dict.fromkeys(evidence.failed, math.inf)
        return {Kernel(c, evidence.versions[c.family]): math.log(t / entry.time_us) for c, t in times.items()}


def _checked(trials: Sequence[Trial]) -> set[Kernel]:
    """What may serve other shapes than its own: a kernel can be right on round sizes alone.

    That takes a ragged check or, if the operator had none, a place among the finalists.
    """
    stage = Stage.RAGGED if any(trial.stage is Stage.RAGGED for trial in trials) else Stage.CONFIRM
    passed = (t for t in trials if t.status is Status.OK and (t.stage is stage or t.is_default))
    return {Kernel(trial.config, trial.version) for trial in passed}


def _renewed(model: Model, entries: Sequence[Entry]) -> Model:
    """Once its entries have been verified, so has the model, and each kernel that was among them."""
    entries = sorted(entries, key=lambda entry: entry.date)
    versions = {entry.config: entry.version for entry in entries}
    kernels = [Kernel(config, versions.get(config, version)) for config, version in model.kernels]
    return replace(model, build=entries[0].build, kernels=kernels)


def _kind(key: Key) -> tuple[Fields, frozenset[str]]:
    return fields_of(kind_of(key)), frozenset(key)


def _place(entry: Entry) -> tuple[str, str, list[tuple[str, int]]]:
    return entry.operator, repr(sorted(kind_of(entry.key).items())), list(sizes_of(entry.key).items())
