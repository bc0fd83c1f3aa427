"""Merge one device's trials into its table."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from tuner.compiler.entries import Finding, date_of, find, keep_better, share_kernels
from tuner.compiler.fitting import Row, fit_models
from tuner.compiler.verdicts import Evidence, is_fault, timings_of
from tuner.operators import Config
from tuner.store import Record
from tuner.tables.keys import Fields, fields_of, kind_of, sizes_of
from tuner.tables.model import Kernel
from tuner.tables.table import Entry, Fault, Table

Ratios = Mapping[Kernel, float]  # times on one problem, as multiples of its entry's


def compile_table(records: Sequence[Record], old: Table | None = None) -> Table:
    """`records` are of one device, oldest first. What they say nothing of stays as it is in `old`."""
    _, unix_ms, latest = records[-1]
    old = old or Table(latest.device)
    trials = (record.trial for record in records)
    faults = {*old.faults, *(Fault(t.operator, t.config, t.version) for t in trials if is_fault(t))}
    problems: dict[str, dict[Fields, list[Record]]] = {}
    for record in records:
        problems.setdefault(record.trial.operator, {}).setdefault(fields_of(record.trial.key), []).append(
            record
        )

    entries = [entry for entry in old.entries if entry.operator not in problems]
    models = [model for model in old.models if model.operator not in problems]
    for operator, found in problems.items():
        faulty = {Kernel(fault.config, fault.version) for fault in faults if fault.operator == operator}
        rows = _rows(operator, found, old, faulty)
        entries += [row.entry for row in rows]
        models += fit_models(rows)
    return Table(
        old.device if old.date > date_of(unix_ms) else latest.device,
        sorted(entries, key=_place),
        sorted(models, key=lambda model: model.operator),
        sorted(faults, key=str),
    )


def _rows(
    operator: str, found: Mapping[Fields, Sequence[Record]], old: Table, faulty: set[Kernel]
) -> list[Row]:
    """The operator's entries, old and new, each with all the timings known for its problem."""
    evidence = {
        name: Evidence([record.trial for record in records], faulty) for name, records in found.items()
    }
    findings = {name: finding for name in found if (finding := find(found[name], evidence[name]))}
    for entry in old.entries:
        name = fields_of(entry.key)
        if entry.operator == operator and (sound := _sound(entry, evidence.get(name), faulty)):
            findings[name] = (
                keep_better(Finding(sound), findings[name]) if name in findings else Finding(sound)
            )

    stored = dict(_stored_ratios(old, operator))
    rows = []
    for entry in share_kernels(sorted(findings.values(), key=lambda finding: _place(finding.entry))):
        name = fields_of(entry.key)
        ratios = {}
        if name in stored and (before := old.entry(operator, entry.key)):
            ratios |= _rebased(stored[name], before, entry)
        if name in evidence and evidence[name].build == entry.build:
            ratios |= _measured_ratios(evidence[name], findings[name], entry)
        ratios[Kernel(entry.config, entry.version)] = 1.0
        rows.append(Row(entry, {kernel: ratio for kernel, ratio in ratios.items() if kernel not in faulty}))
    return rows


def _sound(entry: Entry, evidence: Evidence | None, faulty: set[Kernel]) -> Entry | None:
    """The entry without whatever has been seen to fail since it was made."""
    spare = None if entry.spare in faulty else entry.spare
    has_failed = evidence and entry.config in evidence.failed
    return None if has_failed or (entry.config, entry.version) in faulty else entry._replace(spare=spare)


def _stored_ratios(table: Table, operator: str) -> Iterator[tuple[Fields, Ratios]]:
    for model in table.models:
        if model.operator == operator:
            yield from ((fields_of(model.key(shape)), dict(model.timings(shape))) for shape in model.shapes)


def _rebased(ratios: Ratios, before: Entry, entry: Entry) -> Ratios:
    """A stored row outlives a new driver or kernel only where the same configuration still wins."""
    if entry.config == before.config:
        return ratios
    if entry.build != before.build:
        return {}
    scale = ratios.get(Kernel(entry.config, entry.version)) or entry.time_us / before.time_us
    return {kernel: ratio / scale for kernel, ratio in ratios.items()}


def _measured_ratios(evidence: Evidence, finding: Finding, entry: Entry) -> Ratios:
    """The search's times, brought to the scale of the finalists', which are better and take their place."""
    searched = timings_of(evidence.timed, with_drift=True)
    shared = [timing.time_us / searched[config].time_us for config, timing in finding.timings.items()]
    scale = statistics.median(shared or [1])
    times: dict[Config, float] = {config: timing.time_us * scale for config, timing in searched.items()}
    times |= {config: timing.time_us for config, timing in finding.timings.items()}
    times |= dict.fromkeys(evidence.failed, math.inf)
    return {Kernel(c, evidence.versions[c.family]): time_us / entry.time_us for c, time_us in times.items()}


def _place(entry: Entry) -> tuple[str, str, list[tuple[str, int]]]:
    return entry.operator, repr(sorted(kind_of(entry.key).items())), list(sizes_of(entry.key).items())
