"""The parts of a report that show traces and interventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import softmax

from mogr.data.item import LETTERS, Item
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import GREY, finished, legend, legend_above, panels, rate_line, rate_rows, styled, svg
from mogr.stats import Estimate
from mogr.tracing.analysis import Analysis, Change
from mogr.tracing.interventions import Outcome
from mogr.tracing.traces import Trace

MAX_HEAT_MAPS = 24
ALONE = {"vision": "v", "text": "t"}


def summary_table(analyses: Mapping[str, Analysis]) -> Table:
    def column(analysis: Analysis) -> dict[str, object]:
        medians = analysis.median_item_commit
        return {
            "distraction": analysis.distraction,
            "AUROC of the margin": analysis.auroc,
            "robust items commit at": analysis.commit,
            "distracted items commit at": analysis.distracted_commit,
            "median layer of commitment, item by item": ", ".join(f"{name} {at:g}" for name, at in medians.items()),
        }

    columns = [column(analysis) for analysis in analyses.values()]
    rows = [[name, *(each[name] or "–" for each in columns)] for name in next(iter(columns), {})]
    return Table("Summary", ["", *analyses], rows, "Brackets hold 95% intervals. Layers count from 0.")


def label_sections(label: str, analysis: Analysis, traces: Sequence[Trace], items: Sequence[Item]) -> list[Section]:
    by_layer = zip(analysis.recovery, analysis.control, analysis.damage, strict=True)
    rows = [[layer, *rates] for layer, rates in enumerate(by_layer)]
    return [
        *([_lens_figure(label, analysis)] if analysis.lens else []),
        _patch_figure(label, analysis, traces),
        _heat_maps(label, traces, items),
        Table(f"The patch by layer, {label} items", ["layer", "recovery", "control", "damage"], rows, printed=False),
    ]


@styled
def change_figure(label: str, changes: Mapping[str, Change]) -> Figure:
    figure, (levels, differences) = panels(2, height=3.4)
    for name, change in changes.items():
        colour = "C1" if name == "distracted" else "C0"
        _curve(levels, change.base, f"{name}, base", color=colour, linestyle="--")
        _curve(levels, change.tuned, f"{name}, tuned", color=colour)
        _curve(differences, change.difference, f"{name} (n = {change.items})", color=colour)
    differences.axhline(0, color=GREY, linewidth=0.8)
    levels.set(ylabel="probability of the right option, vt", ylim=(0, 1))
    differences.set(ylabel="that probability, tuned − base")
    legend_above(levels)
    legend_above(differences)
    note = "Items that both models solve, grouped by whether they distract the base model. Bands are 95% intervals."
    return finished(f"What the vector changed, {label} items", figure, note)


def grid_sections(grid: Sequence[Outcome]) -> list[Section]:
    header = ["layer", "edit", "applied to", "recovery", "damage", "text accuracy", "p against control"]
    rows = [
        [
            "" if row.layer is None else row.layer,
            row.edit,
            f"{row.applied.rate:.0%}",
            row.recovery,
            row.damage,
            row.text_accuracy,
            "" if row.p_value is None else f"{row.p_value:.2g}",
        ]
        for row in grid
    ]
    note = "Recovery is of distracted items, and damage of robust ones. Each control follows its edit."
    sections: list[Section] = [Table("Edits against their controls", header, rows, note)]
    controls = {row.control for row in grid if row.control} | {row.edit for row in grid if row.layer is None}
    for layer in dict.fromkeys(row.layer for row in grid[1:]):
        here = [row for row in grid if row.layer in (None, layer)]
        columns = {
            "v-distraction": {row.edit: row.v_distraction for row in here},
            "text accuracy": {row.edit: row.text_accuracy for row in here},
        }
        note = "Under vt. Hollow points are controls. Lines are Wilson 95% intervals."
        sections.append(rate_rows(f"Layer {layer}", columns, note, controls))
    return sections


def _curve(axes: Axes, curve: Sequence[Estimate], label: str, **style: Any) -> None:
    (line,) = axes.plot([point.value for point in curve], label=label, **style)
    lows, highs = [point.low for point in curve], [point.high for point in curve]
    axes.fill_between(range(len(curve)), lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set_xlabel("layer")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@styled
def _lens_figure(label: str, analysis: Analysis) -> Figure:
    figure, (alone, both) = panels(2, sharey=True)
    for axes, key, label_text, style in (
        (alone, "robust_v", "robust", {"color": "C0"}),
        (alone, "distracted_v", "distracted", {"color": "C1"}),
        (both, "robust_vt", "robust", {"color": "C0"}),
        (both, "distracted_vt", "distracted", {"color": "C1"}),
        (both, "distracted_wrong", "distracted, their wrong answer", {"color": "C1", "linestyle": "--"}),
    ):
        if key in analysis.lens:
            _curve(axes, analysis.lens[key], label_text, **style)
    alone.set(
        title=f"{'Image' if label == 'vision' else 'Caption'} alone ({ALONE[label]})",
        ylabel="probability of the right option",
        ylim=(0, 1),
    )
    both.set(title="Image and caption (vt)")
    if analysis.commit:
        both.axvline(analysis.commit.layer, color=GREY, linestyle=":", label="robust items commit")
    legend(figure)
    return finished(f"The logit lens, {label} items", figure, "Means with 95% bands.")


@styled
def _patch_figure(label: str, analysis: Analysis, traces: Sequence[Trace]) -> Figure:
    figure, (patch, margins) = panels(2, height=3.3)
    layers = range(len(analysis.recovery))
    rate_line(patch, layers, analysis.recovery, "recovery of distracted items", color="C1")
    rate_line(patch, layers, analysis.control, "control: another item's residual", color=GREY, linestyle="--")
    rate_line(patch, layers, analysis.damage, "damage to robust items", color="C0", linestyle="-.")
    patch.set(xlabel=f"layer at which {ALONE[label]} is patched into vt", ylabel="share of items", ylim=(-0.02, 1.02))
    patch.xaxis.set_major_locator(MaxNLocator(integer=True))
    groups = [[trace.margin for trace in traces if trace.distracted == distracted] for distracted in (False, True)]
    margins.hist(groups, 12, label=["robust", "distracted"])
    margins.set(xlabel=f"margin under {ALONE[label]}: right logit − best other", ylabel="items")
    margins.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend_above(patch)
    legend_above(margins)
    note = (
        "Bands are 95% intervals. At the last layer the patch is the donor's answer, so recovery is always total there."
    )
    return finished(f"The patch and the margin, {label} items", figure, note)


def _heat_maps(label: str, traces: Sequence[Trace], items: Sequence[Item]) -> Gallery:
    by_uid = {item.uid: item for item in items}
    shown = sorted(traces, key=lambda trace: not trace.distracted)[:MAX_HEAT_MAPS]
    cards = [
        Card(by_uid[t.uid], {ALONE[label]: t.correct_index, "vt": int(np.argmax(t.vt_logits))}, _heat_map(t))
        for t in shown
    ]
    note = f"The lens's probabilities, white at 0, by layer and option, for {len(shown)} of {len(traces):,} items."
    return Gallery(f"Item by item, {label} items", cards, f"{note} Distracted items come first.")


@styled
def _heat_map(trace: Trace) -> str:
    count = len(trace.vt_logits)
    figure, (axes,) = panels(1, width=3.2, height=0.5 + 0.34 * count, layout="none")
    # One image holds both conditions, a blank row apart: a second pair of axes would double the drawing time.
    alone, both = (softmax(lens, axis=-1).T for lens in (trace.v_lens, trace.lens))
    axes.imshow(np.vstack([alone, np.full_like(alone[:1], np.nan), both]), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names = [f"{name}: {letter}" for name in (ALONE[trace.label], "vt") for letter in LETTERS[:count]]
    axes.set_yticks([row for row in range(2 * count + 1) if row != count], names)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.tick_params(labelsize=8, length=0)
    figure.subplots_adjust(0.13, 0.22 / figure.get_figheight(), 0.99, 0.99)
    return svg(figure)
