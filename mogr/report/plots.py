"""Plots in one style, as SVG that a page can embed."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

from mogr.measure.statistics import Rate
from mogr.report.page import data_uri

styled = matplotlib.rc_context(
    {
        "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 10,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "mogr",
        "text.parse_math": False,
    }
)
"""Decorates each function that draws."""


def panels(
    count: int = 1, width: float = 4.6, height: float = 3.2, layout: Any = "constrained"
) -> tuple[matplotlib.figure.Figure, Any]:
    figure = matplotlib.figure.Figure((width * count, height), layout=layout)
    return figure, figure.subplots(1, count, squeeze=False)[0]


def svg(figure: matplotlib.figure.Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return data_uri("image/svg+xml", content.getvalue())


def rate_line(axes: Axes, x: Sequence[float], rates: Sequence[Rate], label: str, **style: Any) -> None:
    """A line with its 95% band. Rates of nothing are left out."""
    points = [(at, rate.rate, rate.low, rate.high) for at, rate in zip(x, rates, strict=True) if rate.total]
    if points:
        places, values, lows, highs = zip(*points, strict=True)
        (line,) = axes.plot(places, values, label=label, **style)
        axes.fill_between(places, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend()


@styled
def rate_bars(charts: Mapping[str, Mapping[str, Mapping[str, Rate]]]) -> str:
    """A panel for each title, holding series of named rates as bars with 95% intervals."""
    figure, all_axes = panels(len(charts))
    for axes, (title, series) in zip(all_axes, charts.items(), strict=True):
        names = list(dict.fromkeys(name for rates in series.values() for name in rates))
        width = 0.8 / len(series)
        for number, (label, rates) in enumerate(series.items()):
            shift = (number + 0.5) * width - 0.4
            bars = [(names.index(name) + shift, r.rate, r.low, r.high) for name, r in rates.items() if r.total]
            if bars:
                places, values, lows, highs = zip(*bars, strict=True)
                axes.bar(places, values, width * 0.92, label=label, color=f"C{number}")
                axes.vlines(places, lows, highs, color="#1c2128", linewidth=1.2)
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 45 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set(title=title, ylim=(0, None), xlim=(-0.6, len(names) - 0.4))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    keys = {bars.get_label(): bars for axes in all_axes for bars in axes.containers}
    if len(keys) > 1:
        figure.legend(handles=list(keys.values()), loc="outside lower center", ncols=len(charts))
    return svg(figure)
