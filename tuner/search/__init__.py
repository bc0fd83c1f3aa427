"""The tuning engine: propose, build, check, time and store, within one budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.search.comparing import Comparison, compare
    from tuner.search.reports import DeviceReport, Progress, Report, TaskResult
    from tuner.search.tuning import tune

__all__ = ["Comparison", "DeviceReport", "Progress", "Report", "TaskResult", "compare", "tune"]


def __getattr__(name: str) -> Any:
    # Builders and workers import this package too, and must start without Optuna and scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"tune": "tuning", "compare": "comparing", "Comparison": "comparing"}.get(name, "reports")
    return getattr(import_module(f"{__name__}.{module}"), name)
