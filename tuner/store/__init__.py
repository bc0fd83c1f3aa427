"""Timing results: one SQLite file, read as trials or as pandas tables."""

from tuner.store.frames import export_csv, load_results, read_records, read_workloads
from tuner.store.schema import ResultsError
from tuner.store.store import Demand, Record, Store, default_results_path
from tuner.store.trial import FAULTS, Stage, Status, Trial

__all__ = [
    "FAULTS",
    "Demand",
    "Record",
    "ResultsError",
    "Stage",
    "Status",
    "Store",
    "Trial",
    "default_results_path",
    "export_csv",
    "load_results",
    "read_records",
    "read_workloads",
]
