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
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mogr.report.page import Figure, data_uri
from mogr.stats import Estimate, Rate

INK, GREY = "#1c2128", "#59636e"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""These are Okabe and Ito's colours, which readers with colour blindness can tell apart."""
MARKERS = "os^vDPX*<>h"
PAGE_WIDTH = 7.2
"""The widest that a figure gets, in inches."""
CHARACTER = 0.065
"""The usual width of a character in a tick's label, in inches."""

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
        figure.set_figwidth(figure.get_figwidth() + key_width if beside else max(figure.get_figwidth(), key_width))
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
def rate_bars(title: str, charts: Mapping[str, Mapping[str, Mapping[str, Rate | Estimate]]], note: str) -> Figure:
    """Return a figure of rates as grouped bars with 95% intervals, with a subplot for each measure.

    Rates over no items are left out. One rate alone makes no figure, since a sentence says it better.

    Args:
        title: The figure's heading.
        charts: The rates by measure (a subplot), then by series (a colour), then by name (a group on the x axis).
        note: A line that says how to read the figure.
    """
    groups = {measure: found for measure, series in charts.items() if (found := _bar_groups(series))}
    if sum(len(bars) for each in groups.values() for bars in each.values()) < 2:
        return Figure(title, "")
    labels = list(dict.fromkeys(label for series in charts.values() for label in series))
    # In inches, so that a bar is as wide in one subplot as in another.
    widths = [len(each) * _group_width(each) for each in groups.values()]
    margins = 0.7 * len(groups)
    shrunk = min(1, (PAGE_WIDTH - margins) / sum(widths))
    figure, all_axes = panels(len(groups), across=len(groups), width_ratios=widths)
    figure.set_figwidth(margins + shrunk * sum(widths))
    for axes, width, (measure, each) in zip(all_axes, widths, groups.items(), strict=True):
        _draw_bars(axes, each, labels, shrunk * width / len(each))
        axes.set(ylabel=measure, ylim=(0, None), xlim=(-0.5, len(each) - 0.5))
        percent(axes.yaxis)
    if len(labels) > 1:
        legend(figure)
    return finished(title, figure, note)


def _bar_groups(series: Mapping[str, Mapping[str, Rate | Estimate]]) -> dict[str, dict[str, Estimate]]:
    """Turn rates by series and name into rates by name and series, without those that are over no items."""
    groups: dict[str, dict[str, Estimate]] = {}
    for label, rates in series.items():
        for name, rate in rates.items():
            number = rate.as_number()
            if number.value is not None and number.interval:
                groups.setdefault(name, {})[label] = Estimate(number.value, *number.interval)
    return groups


def _group_width(groups: Mapping[str, Mapping[str, Estimate]]) -> float:
    """Return the inches that a group needs for its bars, and for its name."""
    return max(0.7, 0.15 + 0.38 * max(map(len, groups.values())), CHARACTER * (_longest_word(groups) + 1))


def _longest_word(names: Iterable[str]) -> int:
    return max((len(word) for name in names for word in name.split()), default=0)


def _draw_bars(axes: Axes, groups: Mapping[str, Mapping[str, Estimate]], labels: Sequence[str], inches: float) -> None:
    """Draw one subplot's bars. `labels` fixes each series' colour, and `inches` is the room that a group has."""
    shown = [label for label in labels if any(label in bars for bars in groups.values())]
    width = 0.8 / max(len(shown), 1.5)
    for slot, label in enumerate(shown):
        shift, number = (slot - (len(shown) - 1) / 2) * width, labels.index(label)
        rates = {at + shift: bars[label] for at, bars in enumerate(groups.values()) if label in bars}
        values, lows, highs = ([getattr(rate, name) for rate in rates.values()] for name in ("value", "low", "high"))
        hatch = "///" * (number // len(COLOURS))  # It gets denser each time that the colours repeat.
        axes.bar(list(rates), values, width * 0.92, label=label, color=f"C{number}", hatch=hatch)
        axes.vlines(list(rates), lows, highs, color=INK, linewidth=1)
        if width * inches >= 0.27:  # On narrower bars the numbers would run into their neighbours.
            for place in zip(rates, values, strict=True):
                # It stands on the bar and beside the whisker, so that its height is the value that it states.
                axes.annotate(f"{100 * place[1]:.0f}", place, (1.5, 1.5), textcoords="offset points", fontsize=7)
    fitting = int(inches / CHARACTER)  # The characters that fit under a group.
    if _longest_word(groups) <= fitting:
        axes.set_xticks(range(len(groups)), [wrapped(name, fitting) for name in groups], fontsize=8)
    else:
        axes.set_xticks(range(len(groups)), groups, fontsize=8, rotation=35, ha="right", rotation_mode="anchor")


@styled
def heat_map(
    title: str,
    charts: Mapping[str, ArrayLike],
    rows: Sequence[str],
    note: str,
    *,
    x: str = "layer",
    y: str = "",
    measure: str = "",
    columns: Sequence[object] | None = None,
    fractions: bool = False,
) -> Figure:
    """Return a figure of heat maps that share one colour scale, on which 0 is white and a negative value is red.

    Args:
        title: The figure's heading.
        charts: Each heat map's values as [row][column], by the title of its subplot. NaN is drawn in grey.
        rows: The name of each row, from the top.
        note: A line that says how to read the figure.
        x: What the columns are.
        y: What the rows are.
        measure: What the colour shows.
        columns: The name of each column. By default they are numbered from 0.
        fractions: Whether the values are fractions, which the colour bar then shows in per cent.
    """
    grids = {name: np.ma.masked_invalid(np.array(values, float)) for name, values in charts.items()}
    if not (filled := [grid for grid in grids.values() if grid.count()]):
        return Figure(title, "")
    reach, signed = max(abs(grid).max() for grid in filled) or 1, any(grid.min() < 0 for grid in filled)
    colours = matplotlib.colormaps["RdBu" if signed else "Blues"].with_extremes(bad="#d8dee4")
    height = 0.8 + min(0.2 * len(rows), 3.2)
    figure, all_axes = panels(len(grids), PAGE_WIDTH - 0.7, height, across=1, sharex=True)
    for axes, (name, grid) in zip(all_axes, grids.items(), strict=True):
        scale = {"cmap": colours, "vmin": -reach if signed else 0, "vmax": reach}
        image = axes.imshow(grid, aspect="auto", interpolation="none", **scale)
        for axis, names, most in ((axes.yaxis, rows, 16), (axes.xaxis, columns or range(grid.shape[1]), 20)):
            # Names can only be thinned out where a reader can count the missing ones.
            step = math.ceil(len(names) / most) if all(str(name).isdigit() for name in names) else 1
            axis.set_ticks(range(0, len(names), step), map(str, names[::step]))
        axes.set(title=name, ylabel=y)
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set(visible=True, color=GREY, linewidth=0.5)
    all_axes[-1].set_xlabel(x)
    bar = figure.colorbar(image, ax=all_axes, label=wrapped(measure, int(12 * figure.get_figheight())), pad=0.02)
    if fractions:
        percent(bar.ax.yaxis, intervals=5)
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
    names = list(dict.fromkeys(name for rates in columns.values() for name in rates))
    across = 4 if len(columns) == 4 else 3
    figure, all_axes = panels(len(columns), height=0.7 + 0.22 * len(names), across=across, sharey=True)
    figure.set_figwidth(min(PAGE_WIDTH, 1.8 + 2.2 * len(columns)))
    for axes, (measure, rates) in zip(all_axes, columns.items(), strict=True):
        for name, rate in rates.items():
            if rate.rate is not None:
                row = names.index(name)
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


def wrapped(text: str, characters: int) -> str:
    """Return a label with its lines broken between words, so that they have about this many characters."""
    return "\n".join(textwrap.fill(line, characters, break_long_words=False) for line in text.split("\n"))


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
