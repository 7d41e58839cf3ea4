"""The parts of a report that show a vector's sweep and its effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mogr.evaluation.distraction import Comparison, Rates
from mogr.evaluation.report import breakdown_tables, paired_table, rates_figure, rates_table
from mogr.evaluation.transfer.report import transfer_sections
from mogr.evaluation.transfer.results import Transfer
from mogr.report.cells import Cell, Number, p_value_text
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import GREY, finished, legend_above, mark, panels, rate_line, styled
from mogr.stats import Paired, Rate
from mogr.vector.capability import NOT_CHECKED
from mogr.vector.choice import SweepPoint
from mogr.vector.results import VectorEvaluation


def vector_finding(test: VectorEvaluation, w: float) -> str:
    """Return the main result of a vector at strength w on the test split, in one or two sentences."""
    opening = "No strength was found to help, so the export is at w = 0 and changes nothing. " if w == 0 else ""
    paired = test.paired.v_distraction
    if w == 0 or not paired.base.total:
        return opening + base_finding(paired.base)
    return f"{base_finding(paired.base)} With the vector at w = {w:g}, that becomes {tuned_outcome(paired)}."


def base_finding(distraction: Rate) -> str:
    """Return a sentence that gives the base model's v-distraction on the test split."""
    if not distraction.total:
        return "The base model solves none of the test split's vision items, so v-distraction cannot be measured."
    return (
        f"A caption makes the base model wrong on {distraction.count:,} of the {distraction.total:,} test questions "
        f"that it answers correctly from the image alone (v-distraction {distraction.rate:.1%})."
    )


def tuned_outcome(paired: Paired) -> str:
    """Return the tuned model's count and rate with the paired test, such as `3 (7.5%; paired p = 0.01)`."""
    return f"{paired.tuned.count:,} ({paired.tuned.rate:.1%}; paired {p_value_text(paired.p_value)})"


def effect_notes(test: VectorEvaluation, capability: Mapping[str, VectorEvaluation]) -> list[str]:
    """Return the results that follow the main one: the rest of the test split's, and each capability benchmark's."""
    notes = []
    if (paired := test.paired.t_distraction).base.total:
        notes.append(
            "Of the test questions that the base model answers correctly from the caption alone, the share that is "
            f"wrong with the image added (t-distraction) goes from {paired.base} to {paired.tuned} "
            f"(paired {p_value_text(paired.p_value)})."
        )
    own = {"v-distraction": test.tuned.v_distraction, "t-distraction": test.tuned.t_distraction}
    if rates := [f"{name} is {rate}" for name, rate in own.items() if rate.total]:
        notes.append(f"On the test items that the tuned model solves itself, {' and '.join(rates)}.")
    for name, evaluation in capability.items():
        before, after = evaluation.grounding
        notes.append(
            f"Capability was checked on {name}. On rows that were not used to choose w, accuracy goes from {before} "
            f"to {after}."
        )
    return notes if capability else [*notes, NOT_CHECKED]


def vector_sections(
    test: VectorEvaluation,
    capability: Mapping[str, VectorEvaluation],
    points: Sequence[SweepPoint],
    w: float,
    transfer: Transfer | None = None,
) -> list[Section]:
    """Return the plots and tables of one run of `train-vector`.

    Args:
        test: The results on the test split.
        capability: The results on each capability benchmark.
        points: The sweep of w on the selection data.
        w: The strength that was chosen.
        transfer: The transfer checks on the test split, if they were run.
    """
    models = {"base": test.base, f"tuned, w = {w:g}": test.tuned}
    return [
        paired_figure("Test split", models, test.paired),
        paired_table("Test split, paired", {"": test.paired} | test.paired_by_pool),
        *transfer_sections(transfer),
        paired_table("Capability, paired", {name: each.paired for name, each in capability.items()}),
        rates_table("Test split, each model on the items it solves", models),
        sweep_figure(points, w),
        sweep_table(points, w),
        *breakdown_tables(test.base, ", base", printed=False),
        *breakdown_tables(test.tuned, ", tuned, on the items it solves", printed=False),
    ]


def sweep_table(points: Sequence[SweepPoint], chosen: float) -> Table:
    """Return a table with a row for each strength in `points`, in which the `chosen` one is marked."""
    guarded = any(point.other_layouts for point in points)
    rows: list[list[Cell]] = [
        [
            Number(point.w, "g"),
            "chosen" if point.w == chosen else "refused" if point.objection else "",
            point.paired.v_distraction.tuned,
            point.paired.t_distraction.tuned,
            point.own_layout,
            *([point.other_layouts] if guarded else []),
            point.accuracy,
            point.v_grounding,
            *point.capability.values(),
        ]
        for point in points
    ]
    header = ["w", "", "v-distraction, paired", "t-distraction, paired", "distraction"]
    header += [*(["in other layouts"] if guarded else []), "grounding", "v-grounding", *points[0].capability]
    note = (
        "Paired rates are on the items that the base model solves. Strengths are ranked by the column distraction, "
        "which is on the vision and text items that the model solves at that strength. Grounding is over both kinds "
        "of item, and v-grounding over the vision items."
    )
    if guarded:
        note += " The distraction in other layouts counts too. It is measured only where it could change the choice."
    return Table("Each strength on the selection split", header, rows, note)


@styled
def sweep_figure(points: Sequence[SweepPoint], chosen: float) -> Figure:
    """Return a plot of paired distraction and accuracy against w, with a line at the `chosen` strength."""
    figure, (distraction, accuracy) = panels(2, height=3.1)
    grid = [point.w for point in points]
    rate_line(distraction, grid, [point.paired.v_distraction.tuned for point in points], "v-distraction", **mark(0))
    rate_line(distraction, grid, [point.paired.t_distraction.tuned for point in points], "t-distraction", **mark(1))
    rate_line(accuracy, grid, [point.accuracy for point in points], "own modality alone", **mark(2))
    for number, name in enumerate(points[0].capability, 3):
        rate_line(accuracy, grid, [point.capability[name] for point in points], name, **mark(number))
    for axes, measure in ((distraction, "distraction"), (accuracy, "accuracy")):
        axes.axvline(chosen, color=GREY, linestyle=":")
        axes.set(xlabel="strength w", ylabel=measure)
        legend_above(axes)
    distraction.set_ylim(bottom=0)
    note = (
        "These are on the selection data, and the bands are 95% intervals. Distraction is on the items that the base "
        "model solves. The dotted line is the w that was chosen."
    )
    return finished("Distraction and accuracy against w", figure, note)


def paired_figure(title: str, models: Mapping[str, Rates], paired: Comparison) -> Figure:
    """Return a plot of two models' accuracy, and of their distraction on the items that the base model solves.

    Args:
        title: The figure's title.
        models: The base model's rates and then the tuned model's, each under its name in the legend.
        paired: The two models' distraction on the same items.
    """
    (base_name, base), (tuned_name, tuned) = models.items()
    tuned = replace(tuned, v_distraction=paired.v_distraction.tuned, t_distraction=paired.t_distraction.tuned)
    note = (
        "Distraction is the share of wrong answers from both modalities, among the items that the base model solves "
        "from one. Lines are Wilson 95% intervals."
    )
    return rates_figure(title, {base_name: base, tuned_name: tuned})._replace(note=note)
