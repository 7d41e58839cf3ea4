"""The parts of a report that show a vector's sweep and its effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mogr.evaluation.distraction import Comparison, Rates
from mogr.evaluation.report import rates_figure
from mogr.report.page import Figure, Table
from mogr.report.plots import GREY, finished, legend_above, mark, panels, rate_line, styled
from mogr.stats import Rate
from mogr.vector.choice import SweepPoint


def sweep_table(points: Sequence[SweepPoint], chosen: float) -> Table:
    """A row for each strength that was tried."""
    rows = [
        [
            f"{point.w:g} ←" if point.w == chosen else f"{point.w:g}",
            point.paired.v_distraction.tuned,
            point.paired.t_distraction.tuned,
            Rate.from_counts(point.flips, sum(rate.total for rate in point.distraction.values())),
            point.accuracy,
            point.v_grounding,
            *point.capability.values(),
        ]
        for point in points
    ]
    header = ["w", "v-distraction, paired", "t-distraction, paired", "distraction, own items"]
    header += ["grounded accuracy", "v-grounding", *points[0].capability]
    note = (
        "The arrow marks the w that was exported. Paired rates are on the items that the base model solves. Strengths "
        "are ranked by distraction on the vision and text items that each solves itself."
    )
    return Table("Selection split", header, rows, note)


@styled
def sweep_figure(points: Sequence[SweepPoint], chosen: float) -> Figure:
    """Paired distraction and accuracy against w."""
    figure, (distraction, accuracy) = panels(2, height=3.1)
    grid = [point.w for point in points]
    rate_line(distraction, grid, [point.paired.v_distraction.tuned for point in points], "v-distraction", **mark(0))
    rate_line(distraction, grid, [point.paired.t_distraction.tuned for point in points], "t-distraction", **mark(1))
    rate_line(accuracy, grid, [point.accuracy for point in points], "grounded modality alone", **mark(2))
    for number, name in enumerate(points[0].capability, 3):
        rate_line(accuracy, grid, [point.capability[name] for point in points], name, **mark(number))
    for axes, measure in ((distraction, "distraction"), (accuracy, "accuracy")):
        axes.axvline(chosen, color=GREY, linestyle=":")
        axes.set(xlabel="strength w", ylabel=measure)
        legend_above(axes)
    distraction.set_ylim(bottom=0)
    note = (
        "Selection data, with 95% bands. Distraction is on the items that the base model solves. The dotted line is "
        "the w that was exported."
    )
    return finished("The sweep", figure, note)


def paired_figure(title: str, models: Mapping[str, Rates], paired: Comparison) -> Figure:
    """The base and the tuned model's rates, in that order, with distraction on the base model's items."""
    (base_name, base), (tuned_name, tuned) = models.items()
    tuned = replace(tuned, v_distraction=paired.v_distraction.tuned, t_distraction=paired.t_distraction.tuned)
    note = (
        "Distraction is the share of wrong answers from both modalities, among the items that the base model solves "
        "from one. Lines are Wilson 95% intervals."
    )
    return rates_figure(title, {base_name: base, tuned_name: tuned})._replace(note=note)
