"""The report's charts, each as the address of an SVG image that holds all its data."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from tuner.report.findings import Roofs
from tuner.units import duration, ratio

MOST_BARS = 30
_LABEL_CHARACTERS = 64
_DEFAULT, _TUNED = "#9aa5b1", "#1b6ec2"
_STYLE: dict[Any, object] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#cbd2d9",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.family": "sans-serif",
    "font.size": 9,
    "grid.color": "#eef1f4",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a problem's name may have dollar signs
}
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.12g}")


@contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield


def times(problems: pd.DataFrame) -> str:
    """Default against tuned, for the problems that take most of the workload's time."""
    shown = problems.head(MOST_BARS)[::-1]
    axes = _axes(10, 0.9 + 0.24 * len(shown))
    rows = np.arange(len(shown))
    axes.hlines(rows, shown["tuned_us"], shown["default_us"], color=_DEFAULT, linewidth=1.5, zorder=1)
    axes.scatter(shown["default_us"], rows, color=_DEFAULT, label="default")
    axes.scatter(shown["tuned_us"], rows, color=_TUNED, label="tuned")
    axes.set_yticks(rows, [_shortened(label) for label in shown["label"]])
    axes.set(xscale="log", xlabel="time of one call", ylim=(-0.6, len(shown) - 0.4))
    axes.xaxis.set_major_formatter(lambda value, _: duration(value))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlim(_decades(pd.concat([shown["tuned_us"], shown["default_us"]])))
    gains = axes.secondary_yaxis("right")
    gains.set_yticks(rows, [ratio(speedup) for speedup in shown["speedup"]])
    gains.tick_params(length=0)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return _address(axes)


def roofline(problems: pd.DataFrame, roofs: Roofs) -> str:
    intensity = problems["operations"] / problems["nbytes"]
    axes = _axes(10, 3.8)
    span = np.geomspace(*_decades(intensity), 200)
    dtypes = problems["dtype"].where(problems["dtype"].isin(roofs.operations), "memory")
    size = 20 if len(problems) < 200 else 8
    for dtype, group in problems.groupby(dtypes):
        peak = roofs.operations.get(str(dtype), np.inf)
        roof = np.minimum(peak, span * roofs.nbytes)
        drawn = roof <= max(roofs.operations.values(), default=np.inf)
        label = f"{dtype}: {peak / 1e3:,.0f} G/s" if peak < np.inf else "no arithmetic roof found"
        [line] = axes.plot(span[drawn], roof[drawn] / 1e3, linewidth=1, label=label.strip(": "))
        x, rate = intensity[group.index], group["operations"] / 1e3
        axes.vlines(x, rate / group["default_us"], rate / group["tuned_us"], color=_DEFAULT, linewidth=0.6)
        axes.scatter(x, rate / group["default_us"], s=size, facecolor="white", edgecolor=_DEFAULT, zorder=2)
        axes.scatter(x, rate / group["tuned_us"], s=size, color=line.get_color(), zorder=3)
    axes.set(xscale="log", yscale="log", xlabel="operations per byte", ylabel="G operations per second")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_PLAIN)
        axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), title=f"Memory: {roofs.nbytes / 1e3:,.4g} GB/s")
    return _address(axes)


def progress(steps: pd.DataFrame) -> str:
    axes = _axes(10, 2.8)
    axes.step(steps["seconds"], steps["workload"], where="post", color=_TUNED, label="whole workload")
    axes.step(steps["seconds"], steps["geometric"], where="post", color="#e08a1e", label="geometric mean")
    axes.set(xlabel="seconds of tuning", ylabel="speedup over the default", xlim=(0, None))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}x")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return _address(axes)


def importance(shares: Mapping[str, float], title: str) -> str:
    ranked = sorted(shares, key=shares.__getitem__)
    axes = _axes(3.3, 0.8 + 0.22 * len(ranked))
    axes.barh(ranked, [shares[name] for name in ranked], color=_TUNED, height=0.65)
    axes.set_title(_shortened(title))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(False, axis="y")
    return _address(axes)


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _decades(values: pd.Series[float]) -> tuple[float, float]:
    """Limits for a logarithmic axis, wide enough to have two labels."""
    return 10 ** np.floor(np.log10(values.min() / 1.1)), 10 ** np.ceil(np.log10(values.max() * 1.1))


def _shortened(label: str) -> str:
    label = "".join(filter(str.isprintable, label))  # XML cannot hold control characters
    return label if len(label) <= _LABEL_CHARACTERS else f"{label[: _LABEL_CHARACTERS - 1]}…"


def _address(axes: Axes) -> str:
    figure, image = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
