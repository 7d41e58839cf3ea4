"""The parts of a study's report that set the layers of several models side by side: the logit lens and the SAEs."""

from collections.abc import Mapping

from matplotlib.ticker import MaxNLocator

from mogr.report.cells import Cell, Number
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import GREY, finished, legend, panels, styled, wrapped
from mogr.stats import Estimate
from mogr.studies.stored_runs import StoredRun, reading, stored_rate

CURVES = {
    "robust_vt": ("robust, right option", {"color": "C0"}),
    "distracted_vt": ("distracted, right option", {"color": "C1"}),
    "distracted_wrong": ("distracted, their wrong answer", {"color": "C1", "linestyle": "--"}),
}


def layer_sections(names: Mapping[StoredRun, str]) -> list[Section]:
    """Return the figure and the tables for the `trace` and `sae train` runs among these, each with its model's name."""
    traces = {
        run: name for run, name in names.items() if run.command == "trace" and "vision" in run.results["analysis"]
    }
    saes = {run: name for run, name in names.items() if run.command == "sae train"}
    return [_lens_figure(traces), _commit_table(traces), _sae_table(saes)]


@styled
def _lens_figure(traces: Mapping[StoredRun, str]) -> Figure:
    title = "The logit lens by layer"
    shown = [(name, found) for run, name in traces.items() if (found := run.results["analysis"]["vision"])["lens"]]
    if not shown:
        return Figure(title, "")
    figure, all_axes = panels(len(shown), 3.6 if len(shown) < 3 else 2.4, 2.3, across=3, sharey=True)
    for axes, (name, analysis) in zip(all_axes, shown, strict=True):
        for key, (label, style) in CURVES.items():
            if curve := analysis["lens"].get(key):
                values, lows, highs = ([point[end] for point in curve] for end in ("value", "low", "high"))
                axes.plot(values, label=label, **style)
                axes.fill_between(range(len(curve)), lows, highs, color=style["color"], alpha=0.15, linewidth=0)
        if analysis["commit"]:
            axes.axvline(analysis["commit"]["layer"], color=GREY, linestyle=":", label="robust items commit")
        axes.set_title(wrapped(name, 32), fontsize=8)
        axes.set(xlabel="layer", ylabel="probability" if axes.get_subplotspec().is_first_col() else "", ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend(figure)
    return finished(title, figure, "Lines are means over the vision items under vt, and bands are 95% intervals.")


def _commit_table(traces: Mapping[StoredRun, str]) -> Table:
    rows: list[list[Cell]] = []
    for run, name in traces.items():
        with reading(run.folder):
            analysis = run.results["analysis"]["vision"]
            commit, auroc = analysis["commit"] or {}, analysis["auroc"]
            grounding, depth = stored_rate(run.results["grounding"]["vision"]), Number(commit.get("depth"), ".0%")
            rows.append(
                [name, grounding, run.results["layers"], commit.get("layer"), depth, auroc and Estimate(**auroc)]
            )
    header = ["model", "v-grounding", "layers", "commit layer", "commit depth", "AUROC of the margin"]
    return Table("Commit depth by model", header, rows, "The commit layer is the robust vision items', counted from 0.")


def _sae_table(saes: Mapping[StoredRun, str]) -> Table:
    rows: list[list[Cell]] = []
    for run, name in saes.items():
        with reading(run.folder):
            for layer, each in run.results["layers"].items():
                quality = Number(each["fvu"], ".3f"), Number(each["alive"], ".1%")
                rows.append(
                    [name, int(layer), *quality, each["features"], each["training_rows"], each["held_out_rows"]]
                )
    header = ["model", "layer", "FVU", "alive", "features", "training rows", "held-out rows"]
    return Table("SAEs by model", header, rows, "Both measures are on the rows of held-out images.")
