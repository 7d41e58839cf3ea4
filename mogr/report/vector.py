"""The parts of a report that show a vector's sweep and its effect."""

from collections.abc import Mapping, Sequence

from mogr.measure.distraction import Comparison
from mogr.report.page import Figure, Table
from mogr.report.plots import GREY, finished, legend_above, mark, panels, rate_line, styled
from mogr.vector.choice import SweepPoint


def sweep_table(points: Sequence[SweepPoint], chosen: float) -> Table:
    rows = [
        [
            f"{point.w:g}{' ←' * (point.w == chosen)}",
            point.v_distraction,
            point.t_distraction,
            point.accuracy,
            point.v_grounding,
            *point.capability.values(),
        ]
        for point in points
    ]
    header = ["w", "v-distraction", "t-distraction", "grounded accuracy", "v-grounding", *points[0].capability]
    return Table("Selection split", header, rows, "The arrow marks the w that was exported.")


@styled
def sweep_figure(points: Sequence[SweepPoint], chosen: float) -> Figure:
    figure, (distraction, accuracy) = panels(2, height=3.1)
    grid = [point.w for point in points]
    rate_line(distraction, grid, [point.v_distraction for point in points], "v-distraction", **mark(0))
    rate_line(distraction, grid, [point.t_distraction for point in points], "t-distraction", **mark(1))
    rate_line(accuracy, grid, [point.accuracy for point in points], "grounded modality alone", **mark(2))
    for number, name in enumerate(points[0].capability, 3):
        rate_line(accuracy, grid, [point.capability[name] for point in points], name, **mark(number))
    for axes, measure in ((distraction, "distraction"), (accuracy, "accuracy")):
        axes.axvline(chosen, color=GREY, linestyle=":")
        axes.set(xlabel="strength w", ylabel=measure)
        legend_above(axes)
    distraction.set_ylim(bottom=0)
    return finished("The sweep", figure, "Selection data, with 95% bands. The dotted line is the w that was exported.")


def paired_table(title: str, comparisons: Mapping[str, Comparison]) -> Table:
    rows = []
    for name, comparison in comparisons.items():
        outcomes = {"v-distraction": comparison.v_distraction, "t-distraction": comparison.t_distraction}
        outcomes |= {f"accuracy, {condition}": paired for condition, paired in comparison.accuracy.items()}
        rows += [
            [f"{name} {what}".strip(), paired.base, paired.tuned, f"{paired.p_value:.2g}"]
            for what, paired in outcomes.items()
            if paired.base.total
        ]
    note = "Both models on the same items; for distraction, those that the base model solves. p is exact McNemar."
    return Table(title, ["", "base", "tuned", "p"], rows, note)
