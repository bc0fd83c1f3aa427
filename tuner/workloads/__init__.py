"""Workloads: files, models and recordings, read as weighted problems."""

from tuner.workloads.task import Task

__all__ = ["Task"]
