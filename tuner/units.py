"""Times and speedups, as people write and read them."""

import math
import re

_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_PART = re.compile(r"(\d+\.?\d*|\.\d+)\s*(sec|min|s|m|h)\s*")


def seconds_in(budget: str | float) -> float:
    """Takes a number of seconds, or text such as "90s", "10m" or "1h30m"."""
    text = str(budget).strip().lower()
    if text and not _PART.sub("", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    else:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(
            f"the budget is {budget!r}, but must be a time above zero, such as 90s, 10m or 1h30m"
        )
    return seconds


def duration(microseconds: float | None) -> str:
    """Three significant digits, in the unit that suits them."""
    if microseconds is None or math.isnan(microseconds):
        return "-"
    rounded = float(f"{microseconds:.3g}")
    scale, unit = (1e6, "s") if rounded >= 1e6 else (1e3, "ms") if rounded >= 1e3 else (1, "us")
    return f"{rounded / scale:,g} {unit}"


def ratio(speedup: float | None) -> str:
    return "-" if speedup is None else f"{speedup:.2f}x"
