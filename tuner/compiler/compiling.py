"""Merge one device's trials into its table."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from tuner.compiler.entries import Finding, date_of, find, keep_better, share_kernels
from tuner.compiler.fitting import Row, fit_model, seconds_to_fit
from tuner.compiler.verdicts import Evidence, is_fault, timings_of
from tuner.grouping import grouped
from tuner.operators import Operator
from tuner.operators.geometry import Geometry, split
from tuner.operators.registry import BUILT_IN
from tuner.store import Record, Stage, Status, Trial
from tuner.tables.keys import Fields, fields_of, kind_of, sizes_of
from tuner.tables.model import Kernel, Model
from tuner.tables.table import Entry, Fault, Table


def compile_table(
    records: Sequence[Record],
    old: Table | None = None,
    operators: Iterable[Operator[Any]] = (),
    *,
    with_models: bool = True,
    fitting_s: float = math.inf,
) -> Table:
    """`records` are of one device, oldest first. What they say nothing of stays as it is in `old`.

    An operator that is neither built in nor among `operators` is modelled without its geometry.
    Models are fitted while their estimated times add up to no more than `fitting_s`.
    """
    _, unix_ms, latest = records[-1]
    old, known = old or Table(latest.device), BUILT_IN | {operator.name: operator for operator in operators}
    trials = (record.trial for record in records)
    faults = {*old.faults, *(Fault(t.operator, t.config, t.version) for t in trials if is_fault(t))}
    by_operator = grouped(records, lambda record: record.trial.operator)
    entries = [entry for entry in old.entries if entry.operator not in by_operator]
    models = [model for model in old.models if model.operator not in by_operator]
    allowance = _Allowance(fitting_s)
    for name, found in by_operator.items():
        faulty = {Kernel(fault.config, fault.version) for fault in faults if fault.operator == name}
        merge = _Merge(name, found, old, faulty)
        entries += merge.entries
        models += merge.models(known.get(name), allowance) if with_models else []
    return Table(
        old.device if old.date > date_of(unix_ms) else latest.device,
        sorted(entries, key=_place),
        sorted(models, key=lambda model: (model.operator, repr(model.kinds[0].fields), model.sizes)),
        sorted(faults, key=str),
    )


@dataclass
class _Allowance:
    seconds: float

    def spend(self, seconds: float) -> bool:
        """False, and nothing is spent, if less than that is left."""
        if is_enough := seconds <= self.seconds:
            self.seconds -= seconds
        return is_enough


class _Merge:
    """One operator's records, and what the table held for it before."""

    def __init__(self, operator: str, records: Sequence[Record], old: Table, faulty: set[Kernel]) -> None:
        self._faulty, self._units = faulty, old.device.compute_units
        self._old_models = [model for model in old.models if model.operator == operator]
        self._evidence: dict[Fields, Evidence] = {}
        self._findings: dict[Fields, Finding] = {}
        self._dates: dict[Fields, str] = {}
        for name, found in grouped(records, lambda record: fields_of(record.trial.key)).items():
            self._evidence[name] = Evidence([record.trial for record in found], faulty)
            self._dates[name] = date_of(found[-1].unix_ms)
            if finding := find(found, self._evidence[name]):
                self._findings[name] = finding
        before = [entry for entry in old.entries if entry.operator == operator]
        for entry in filter(self._is_sound, before):
            held = Finding(entry._replace(spare=None) if entry.spare in faulty else entry)
            rival = self._findings.get(name := fields_of(entry.key))
            self._findings[name] = keep_better(held, rival) if rival else held
        checked = [entry.kernel for entry in before if entry.checked]
        checked += _checked([record.trial for record in records])
        self._checked = {kernel.config: kernel.version for kernel in checked if kernel not in faulty}
        entries = share_kernels(sorted(self._findings.values(), key=lambda found: _place(found.entry)))
        self.entries = [entry._replace(checked=entry.config in self._checked) for entry in entries]

    def models(self, operator: Operator[Any] | None, allowance: _Allowance) -> list[Model]:
        """A new model replaces those of its kinds, unless one of them was fitted to more shapes."""
        geometry = operator.geometry if operator else Geometry()
        models = [self._renewed(model) for model in self._old_models]
        by_kin = grouped(
            self._rows(operator), lambda row: (geometry.kin(row.entry.key), *sorted(row.entry.key))
        )
        for rows in by_kin.values():
            rivals = [model for model in models if any(model.kind_of(row.entry.key) for row in rows)]
            shapes = {fields_of(sizes_of(row.entry.key)) for row in rows}
            if any(len(rival.shapes) > len(shapes) for rival in rivals):
                continue
            if not allowance.spend(seconds_to_fit([len(row.times) for row in rows])):
                continue
            if model := fit_model(rows, geometry, self._checked, self._units):
                models = [*(other for other in models if other not in rivals), model]
        return models

    def _is_sound(self, entry: Entry) -> bool:
        evidence = self._evidence.get(name := fields_of(entry.key))
        has_failed = evidence and entry.config in evidence.failed and self._dates[name] >= entry.date
        return not has_failed and entry.kernel not in self._faulty

    def _rows(self, operator: Operator[Any] | None) -> Iterator[Row]:
        """The search's times, brought to the scale of the finalists', which then take their place."""
        for entry in self.entries:
            evidence = self._evidence.get(name := fields_of(entry.key))
            if not evidence or not any(trial.stage is Stage.SEARCH for trial in evidence.timed):
                continue
            finding = self._findings[name]
            times = {c: timing.time_us for c, timing in timings_of(evidence.timed, with_drift=True).items()}
            finalists = {config: timing.time_us for config, timing in finding.timings.items()}
            scale = statistics.median([time_us / times[c] for c, time_us in finalists.items()] or [1])
            times = {config: time_us * scale for config, time_us in times.items()} | finalists
            timed = [(c, time_us) for c, time_us in times.items() if not operator or operator.declares(c)]
            if timed:
                default = next((trial.config for trial in reversed(evidence.timed) if trial.is_default), None)
                times = dict(sorted(timed, key=itemgetter(1)))
                yield Row(entry, times, default if default in times else None)

    def _renewed(self, model: Model) -> Model:
        """Once its entries have been verified, so has the model, and each kernel that was among them."""
        entries = sorted((e for e in self.entries if model.kind_of(e.key)), key=lambda entry: entry.date)
        versions = {split(entry.config, model.loop)[0]: entry.version for entry in entries}
        contenders = [
            each._replace(version=versions.get(each.config, each.version)) for each in model.contenders
        ]
        return replace(model, build=entries[0].build if entries else model.build, contenders=contenders)


def _checked(trials: Sequence[Trial]) -> list[Kernel]:
    """What may serve other shapes than its own: a kernel can be right on round sizes alone.

    That takes a ragged check or, if the operator had none, a place among the finalists.
    """
    stage = Stage.RAGGED if any(trial.stage is Stage.RAGGED for trial in trials) else Stage.CONFIRM
    passed = (t for t in trials if t.status is Status.OK and (t.stage is stage or t.is_default))
    return [Kernel(trial.config, trial.version) for trial in passed]


def _place(entry: Entry) -> tuple[str, str, list[tuple[str, int]]]:
    return entry.operator, repr(sorted(kind_of(entry.key).items())), list(sizes_of(entry.key).items())
