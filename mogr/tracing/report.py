"""The parts of a report that show traces and interventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import softmax

from mogr.data.item import LETTERS, Item
from mogr.report.cells import Cell, Number, p_value_text
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import GREY, finished, legend, legend_above, panels, rate_line, rate_rows, styled, svg
from mogr.stats import Estimate, Rate
from mogr.tracing.analysis import Analysis, Change
from mogr.tracing.interventions import Outcome
from mogr.tracing.traces import Trace

MAX_HEAT_MAPS = 24
ALONE = {"vision": "v", "text": "t"}
"""For each label, the condition that shows only the item's own modality."""
MODALITIES = {"vision": ("image", "caption"), "text": ("caption", "image")}
"""For each label, the modality that answers the question, and the one that may distract."""


def trace_finding(analyses: Mapping[str, Analysis]) -> str:
    """Return the sentences that open the report of `mogr trace`, from the analysis of each label."""
    if not analyses:
        return "The model answers no item correctly from its own modality alone, so there is nothing to trace."
    for label, analysis in analyses.items():
        if patch := analysis.patch:
            own, added = MODALITIES[label]
            finding = (
                f"Adding the {added} distracts the model on {share(analysis.distraction)} of the {label} items that "
                f"it answers correctly from the {own} alone. Patching in the residual from the pass without the "
                f"{added}, at layer {patch.layer}, puts {share(patch.recovery)} of the distracted items right"
            )
            if not patch.control.total:
                return f"{finding}."
            test = p_value_text(patch.p_value)
            return f"{finding}, against {share(patch.control)} for the control, another item's residual ({test})."
    traced = sum(analysis.distraction.total for analysis in analyses.values())
    return f"The model is distracted on none of the {traced:,} traced items, so a patch has nothing to recover."


def grid_finding(grid: Sequence[Outcome]) -> str:
    """Return the sentences that open the report of `mogr intervene`, from its grid."""
    unedited, rows = grid[0], {(row.edit, row.layer): row for row in grid}
    if not unedited.v_distraction.count:
        return "The model is distracted on none of the vision items, so the edits have nothing to recover."
    opening = f"Without an edit, v-distraction is {share(unedited.v_distraction)}"
    pairs = [(row, rows[row.control, row.layer]) for row in grid if row.control and row.p_value is not None]
    ahead = [(edit, control) for edit, control in pairs if edit.recovery.count > control.recovery.count]
    if not ahead:
        return f"{opening}, and no edit puts more of the distracted items right than its control does."
    edit, control = max(ahead, key=lambda pair: pair[0].recovery.count - pair[1].recovery.count)
    return (
        f'{opening}. The edit that is furthest ahead of its control is "{edit.edit}" at layer {edit.layer}: it puts '
        f"{share(edit.recovery)} of the distracted items right, against {share(control.recovery)} for the control "
        f"({p_value_text(edit.p_value or 0)}, not corrected for being the best of {len(pairs)}), and accuracy on text "
        f"items is {share(edit.text_accuracy)} with it and {share(unedited.text_accuracy)} without."
    )


def share(rate: Rate) -> str:
    """Return a rate as a sentence has it, which is a percentage with its counts."""
    return f"{Number(rate.rate, '.1%')} ({rate.count:,} of {rate.total:,})"


def summary_table(analyses: Mapping[str, Analysis]) -> Table:
    """Return the main figures of `mogr trace`, with a column for each analysis, headed by its key."""

    def column(analysis: Analysis) -> dict[str, Cell]:
        patch = analysis.patch
        cells: dict[str, Cell] = {
            "distraction": analysis.distraction,
            "layer that is patched": patch.layer if patch else None,
            "recovery by the patch": patch.recovery if patch else None,
            "recovery by its control": patch.control if patch else None,
            "p, patch against control": Number(patch.p_value if patch else None, ".2g"),
            "damage by the patch": patch.damage if patch else None,
            "AUROC of the margin as a predictor of distraction": analysis.auroc,
        }
        for name, commit in (("robust", analysis.commit), ("distracted", analysis.distracted_commit)):
            cells[f"commit layer of {name} items"] = commit.layer if commit else None
            cells[f"commit layer of {name} items, as a share of the depth"] = Number(
                commit.depth if commit else None, ".0%"
            )
            cells[f"commit layer of the median {name} item"] = Number(analysis.median_item_commit.get(name), "g")
        return cells

    columns = [column(analysis) for analysis in analyses.values()]
    rows = [[name, *(each[name] for each in columns)] for name in next(iter(columns), {})]
    note = (
        "Layers count from 0. The patch is reported at the robust items' commit layer, or at 90% of the depth if they "
        "have none, and never at the last layer. A group's commit layer comes from its mean logit lens. A single "
        "item's is the layer from which the logit lens always agrees with its final answer."
    )
    return Table("Summary", ["", *analyses], rows, note)


def label_sections(label: str, analysis: Analysis, traces: Sequence[Trace], items: Sequence[Item]) -> list[Section]:
    """Return the figures and the table for the items of one label.

    Args:
        label: `vision` or `text`.
        analysis: The summary of that label's traces.
        traces: The traces themselves.
        items: The items, whose questions and images the gallery shows.
    """
    by_layer = zip(analysis.recovery, analysis.control, analysis.damage, strict=True)
    rows: list[list[Cell]] = [[layer, *rates] for layer, rates in enumerate(by_layer)]
    return [
        *([_lens_figure(label, analysis)] if analysis.lens else []),
        _patch_figure(label, analysis, traces),
        _heat_maps(label, traces, items),
        Table(f"The patch by layer, {label} items", ["layer", "recovery", "control", "damage"], rows, printed=False),
    ]


@styled
def change_figure(label: str, changes: Mapping[str, Change]) -> Figure:
    """Return the figure of what an adapter changed, for the distracted and the robust items of one label."""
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
    note = (
        "This shows the logit lens on the items that both models solve, grouped by whether they distract the base "
        "model. Bands are 95% intervals."
    )
    return finished(f"What the vector changed, {label} items", figure, note)


def grid_sections(grid: Sequence[Outcome]) -> list[Section]:
    """Return the table of all the edits, and a figure for each layer."""
    header = ["layer", "edit", "applied to", "recovery", "damage", "text accuracy", "p against control"]
    rows: list[list[Cell]] = [
        [
            row.layer,
            row.edit,
            Number(row.applied.rate, ".0%"),
            row.recovery,
            row.damage,
            row.text_accuracy,
            Number(row.p_value, ".2g"),
        ]
        for row in grid
    ]
    note = (
        "An edit's control is in the row below it. Text accuracy is the accuracy on text items under vt, which falls "
        "if an edit makes the model ignore a caption that it needs."
    )
    sections: list[Section] = [Table("Edits against their controls", header, rows, note)]
    controls = {row.control for row in grid if row.control} | {row.edit for row in grid if row.layer is None}
    for layer in dict.fromkeys(row.layer for row in grid[1:]):
        here = [row for row in grid if row.layer in (None, layer)]
        columns = {
            "v-distraction": {row.edit: row.v_distraction for row in here},
            "text accuracy": {row.edit: row.text_accuracy for row in here},
        }
        note = "Both rates are measured under vt. Hollow points are controls, and lines are 95% intervals."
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
        title=f"{MODALITIES[label][0].capitalize()} alone ({ALONE[label]})",
        ylabel="probability of the right option",
        ylim=(0, 1),
    )
    both.set(title="Image and caption (vt)")
    if analysis.commit:
        both.axvline(analysis.commit.layer, color=GREY, linestyle=":", label="robust items commit")
    legend(figure)
    note = "Lines are means over the items, and bands are 95% intervals."
    return finished(f"The logit lens, {label} items", figure, note)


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
        "Bands are 95% intervals. At the last layer the patch simply copies the right answer, so recovery is always "
        "100% there."
    )
    return finished(f"The patch and the margin, {label} items", figure, note)


def _heat_maps(label: str, traces: Sequence[Trace], items: Sequence[Item]) -> Gallery:
    by_uid = {item.uid: item for item in items}
    shown = sorted(traces, key=lambda trace: not trace.distracted)[:MAX_HEAT_MAPS]
    cards = [
        Card(by_uid[t.uid], {ALONE[label]: t.correct_index, "vt": int(np.argmax(t.vt_logits))}, _heat_map(t))
        for t in shown
    ]
    note = (
        "Each heat map shows the logit lens's probability for every option (rows) at every layer (columns), with "
        f"white for 0. {len(shown)} of the {len(traces):,} items are shown."
    )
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
