"""Results as one self-contained HTML page."""

from tuner.report.page import render

__all__ = ["render"]
