"""The tuning engine: propose, build, check, time and store, within one budget."""

# Builders and workers import this package too, and must start without Optuna and scikit-learn.
lazy from tuner.search.comparing import Comparison, compare
lazy from tuner.search.reports import DeviceReport, Progress, Report, TaskResult
lazy from tuner.search.tuning import tune

__all__ = ["Comparison", "DeviceReport", "Progress", "Report", "TaskResult", "compare", "tune"]
