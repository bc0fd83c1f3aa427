"""Workloads: files, models and recordings, read as weighted problems."""

from tuner.workloads.rows import Skipped
from tuner.workloads.sampling import sample
from tuner.workloads.task import Task
from tuner.workloads.workload import Source, Workload, read_workload

__all__ = ["Skipped", "Source", "Task", "Workload", "read_workload", "sample"]
