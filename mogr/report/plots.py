"""Plots in one style, sized for a paper's page, as SVG and PDF."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from mogr.report.page import Figure, data_uri
from mogr.stats import Rate

INK, GREY = "#1c2128", "#59636e"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""These are Okabe and Ito's colours, which readers with colour blindness can tell apart."""
MARKERS = "os^vDPX*<>h"

styled = matplotlib.rc_context(
    {
        "axes.formatter.use_mathtext": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 9,
        "figure.constrained_layout.wspace": 0.06,
        "font.size": 9,
        "legend.fontsize": 8,
        "legend.frameon": False,
        "lines.markersize": 5,
        "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
        "svg.fonttype": "none",
        "svg.hashsalt": "mogr",
        "text.parse_math": False,
        "text.usetex": False,
    }
)
"""A decorator that applies mogr's style to a function that draws."""


def panels(
    count: int = 1,
    width: float = 3.6,
    height: float = 2.8,
    layout: Any = "constrained",
    *,
    across: int = 4,
    **shared: Any,
) -> tuple[matplotlib.figure.Figure, Any]:
    """Return a new figure, and the axes of its grid of subplots.

    Args:
        count: The number of subplots.
        width: The width of one subplot, in inches.
        height: The height of one subplot, in inches.
        layout: The layout engine, as matplotlib names it.
        across: The most subplots in one row.
        **shared: Further arguments of matplotlib's `subplots`, such as `sharey`.
    """
    rows, columns = math.ceil(count / across), min(count, across)
    figure = matplotlib.figure.Figure((width * columns, height * rows), layout=layout)
    all_axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for spare in all_axes[count:]:
        spare.remove()
    return figure, all_axes[:count]


def svg(figure: matplotlib.figure.Figure) -> str:
    """Return the figure as the data URI of an SVG."""
    # One control character in a label would make the whole file invalid XML.
    return data_uri("image/svg+xml", re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b" ", _saved(figure, "svg", "Date")))


def finished(title: str, figure: matplotlib.figure.Figure, note: str) -> Figure:
    """Return a drawn figure as a section of a report, with its title and its note, in SVG and PDF."""
    shown = svg(figure)
    figure.set_layout_engine("none")  # Laying it out again would double the time.
    return Figure(title, shown, note, data_uri("application/pdf", _saved(figure, "pdf", "CreationDate")))


def mark(number: int) -> dict[str, Any]:
    """Return the colour and the marker of the series with this number. The marker tells series apart in grey too."""
    return {"color": f"C{number}", "marker": MARKERS[number % len(MARKERS)]}


def percent(*each: Axis, sign: str = "%", intervals: Any = "auto") -> None:
    """Label axes whose values are fractions in per cent.

    Args:
        *each: The x or y axes to label.
        sign: The text after each number.
        intervals: The most gaps between ticks, or 'auto'.
    """
    for axis in each:
        axis.set_major_locator(MaxNLocator(intervals, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6) + 0.0:g}{sign}".replace("-", "−"))


def legend(figure: matplotlib.figure.Figure, *, beside: bool = False) -> None:
    """Add one legend for all the subplots, under them or, with `beside`, to their right."""
    if keys := _keys(figure.axes):
        key_width = 0.55 + 0.07 * max(map(len, keys))  # In inches: the sign, and the longest label.
        fitting = max(1, int(figure.get_figwidth() / key_width))
        rows = len(keys) if beside else math.ceil(len(keys) / fitting)
        place: Any = "outside right upper" if beside else "outside lower center"
        figure.legend(keys.values(), keys, loc=place, ncols=math.ceil(len(keys) / rows), columnspacing=1.2)
        if beside:
            figure.set_figwidth(figure.get_figwidth() + key_width)
        figure.set_figheight(
            max(figure.get_figheight(), 0.2 * rows) if beside else figure.get_figheight() + 0.18 * rows
        )


def legend_above(axes: Axes) -> None:
    """Add a legend above one subplot, for a figure whose subplots use the same colours for different things."""
    if keys := _keys([axes]):
        axes.legend(keys.values(), keys, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)


def rate_line(axes: Axes, x: Sequence[float], rates: Sequence[Rate], label: str, **style: Any) -> None:
    """Draw rates as a line with a band for their 95% intervals. Rates over no items are left out.

    Args:
        axes: The subplot to draw on.
        x: The position of each rate.
        rates: The rates, in the order of `x`.
        label: The line's name in the legend.
        **style: Further arguments of matplotlib's `plot`.
    """
    points = [(at, rate.rate, rate.low, rate.high) for at, rate in zip(x, rates, strict=True) if rate.total]
    if points:
        positions, values, lows, highs = zip(*points, strict=True)
        (line,) = axes.plot(positions, values, label=label, **style)
        axes.fill_between(positions, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
    percent(axes.yaxis)


@styled
def rate_bars(title: str, charts: Mapping[str, Mapping[str, Mapping[str, Rate]]], note: str) -> Figure:
    """Return a figure of rates as bars with 95% intervals, with a subplot for each measure.

    Args:
        title: The figure's heading.
        charts: The rates by measure (a subplot), then by series (a colour), then by name (a position on the x axis).
        note: A line that says how to read the figure.
    """
    most = max(sum(map(len, series.values())) for series in charts.values())
    figure, all_axes = panels(len(charts), width=min(max(3.6, 1 + 0.35 * most), 7.2 / len(charts)))
    for axes, (measure, series) in zip(all_axes, charts.items(), strict=True):
        names = list(dict.fromkeys(name for rates in series.values() for name, rate in rates.items() if rate.total))
        width = 0.8 / len(series)
        for number, (label, rates) in enumerate(series.items()):
            shift = (number + 0.5) * width - 0.4
            bars = [(names.index(name) + shift, r.rate, r.low, r.high) for name, r in rates.items() if r.total]
            if bars:
                positions, values, lows, highs = zip(*bars, strict=True)
                hatch = "///" * (number // len(COLOURS))  # It gets denser each time that the colours repeat.
                axes.bar(positions, values, width * 0.92, label=label, color=f"C{number}", hatch=hatch)
                axes.vlines(positions, lows, highs, color=INK, linewidth=1)
                for place, value, _, high in bars:
                    words = f"{100 * (value or 0):.0f}"
                    axes.annotate(words, (place, high), (0, 2), textcoords="offset points", ha="center", fontsize=7.5)
        axes.set_xticks(range(len(names)), names)
        spare = 0.6 if len(names) > 1 else 1  # A lone bar would fill the panel.
        axes.set(ylabel=measure, ylim=(0, None), xlim=(-spare, max(len(names), 1) - 1 + spare))
        percent(axes.yaxis)
    if any(len(series) > 1 for series in charts.values()):
        legend(figure)
    return finished(title, figure, note)


@styled
def rate_rows(title: str, columns: Mapping[str, Mapping[str, Rate]], note: str, grey: Collection[str] = ()) -> Figure:
    """Return a figure of rates as points with 95% intervals. A dotted line marks the first row's rate.

    Args:
        title: The figure's heading.
        columns: The rates by measure (a subplot), then by name (a row).
        note: A line that says how to read the figure.
        grey: The names of the rows to draw in grey, such as controls.
    """
    columns = {measure: rates for measure, rates in columns.items() if any(rate.total for rate in rates.values())}
    if not columns:
        return Figure(title, "")
    names = list(next(iter(columns.values())))
    across = 4 if len(columns) == 4 else 3
    figure, all_axes = panels(len(columns), height=0.7 + 0.22 * len(names), across=across, sharey=True)
    figure.set_figwidth(min(7.2, 1.8 + 2.2 * len(columns)))
    for axes, (measure, rates) in zip(all_axes, columns.items(), strict=True):
        for row, (name, rate) in enumerate(rates.items()):
            if rate.rate is not None:
                colour, fill = (GREY, "white") if name in grey else ("C0", "C0")
                axes.plot([rate.low, rate.high], [row, row], color=colour, linewidth=1)
                axes.plot(rate.rate, row, "o", color=colour, markerfacecolor=fill, clip_on=False, zorder=3)
                if not row:
                    axes.axvline(rate.rate, color=GREY, linestyle=":", linewidth=1)
        axes.set_xlabel(textwrap.fill(f"{measure} (%)", 20))
        axes.set(xlim=(0, min(1, axes.get_xlim()[1])), ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
        axes.grid(axis="y", color="#eceff2")
        axes.tick_params(axis="y", length=0)
        percent(axes.xaxis, sign="", intervals=5)
    return finished(title, figure, note)


def _keys(all_axes: Iterable[Axes]) -> dict[str, Any]:
    """matplotlib takes a label that starts with an underscore for none, though a file's name may start with one."""
    drawn: list[Any] = [each for axes in all_axes for each in (*axes.lines, *axes.patches, *axes.containers)]
    labels = {str(each.get_label()): each for each in drawn}
    unnamed = re.compile(r"_child\d+|_container\d+|_nolegend_|")
    return {re.sub("^_", " _", label): each for label, each in labels.items() if not unnamed.fullmatch(label)}


def _saved(figure: matplotlib.figure.Figure, kind: str, date_field: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the SVG's text in its own fonts.
        figure.savefig(content, format=kind, metadata={date_field: None})
    return content.getvalue()
