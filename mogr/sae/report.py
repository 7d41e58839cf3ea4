"""The parts of a report that show SAEs: their training, and what their features fire on."""

from collections.abc import Mapping, Sequence

import numpy as np

from mogr.data.item import Item
from mogr.report.cells import Cell, Number
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import finished, legend, mark, panels, percent, styled
from mogr.sae.ablation import Latents
from mogr.sae.results import CaptionFeature, Feature, SaeMetrics

CARDS_PER_FEATURE = 4


def training_finding(metrics: Mapping[int, SaeMetrics]) -> str:
    """Return the sentences that open the report of `mogr sae train`."""

    def by_layer(values: Mapping[int, float | None]) -> str:
        return ", ".join(f"{value:.1%} at layer {layer}" for layer, value in values.items() if value is not None)

    alive = by_layer({layer: each.alive for layer, each in metrics.items()})
    finding = f"The share of features that fire on at least one held-out row (alive) is {alive}."
    if recovered := by_layer({layer: each.loss_recovered for layer, each in metrics.items()}):
        finding = f"With the SAE spliced in, the loss recovered from mean ablation is {recovered}. {finding}"
    if fvus := by_layer({layer: each.fvu for layer, each in metrics.items()}):
        return f"On held-out images, the share of variance that the SAE leaves unexplained (FVU) is {fvus}. {finding}"
    return finding


def training_sections(
    metrics: Mapping[int, SaeMetrics],
    curves: Mapping[int, Sequence[Sequence[float]]],
    densities: Mapping[int, Sequence[float]],
) -> list[Section]:
    """Return the table and the figures of `mogr sae train`.

    Args:
        metrics: Each layer's held-out metrics.
        curves: Each layer's three series by step: the training FVU, the share of dead features and the held-out FVU.
        densities: For each layer, the share of held-out rows on which each feature fires.
    """
    return [_metrics_table(metrics), _loss_table(metrics), _curves_figure(curves), _density_figure(densities)]


def _metrics_table(metrics: Mapping[int, SaeMetrics]) -> Table:
    rows: list[list[Cell]] = []
    for layer, each in metrics.items():
        counts = each.features, each.training_rows, each.held_out_rows, each.steps
        shares = Number(each.loss_recovered, ".1%"), Number(each.alive, ".1%")
        rows.append([layer, Number(each.fvu, ".3f"), *shares, *counts])
    header = ["layer", "FVU", "loss recovered", "alive", "features", "training rows", "held-out rows", "steps"]
    note = "A row is one token's residual. A feature is alive if it fires on at least one held-out row."
    return Table("How well each SAE reconstructs the residuals of held-out images", header, rows, note)


def _loss_table(metrics: Mapping[int, SaeMetrics]) -> Table:
    rows: list[list[Cell]] = []
    for layer, each in metrics.items():
        shares = each.loss_recovered, each.answer_loss_recovered, each.loss_recovered_from_zero
        if each.loss_prompts:
            rows.append([layer, *(Number(share, ".1%") for share in shares), each.loss_prompts])
    header = ["layer", "from mean ablation", "the same, at the answer alone", "from zero ablation", "held-out prompts"]
    note = (
        "The loss is the KL divergence from the unedited model's next-token distribution. At 100% the model predicts "
        "as it did before, and at 0% the SAE does no better than the mean residual, or than zeros, in its place."
    )
    return Table("The loss recovered when each SAE is spliced into the model", header, rows, note)


@styled
def _curves_figure(curves: Mapping[int, Sequence[Sequence[float]]]) -> Figure:
    figure, (error, deaths) = panels(2)
    for number, (layer, series) in enumerate(curves.items()):
        training, dead, held_out = np.array(series)
        steps, checked = np.arange(1, len(training) + 1), np.isfinite(held_out)
        error.plot(steps, training, linewidth=1, color=f"C{number}", label=f"layer {layer}")
        error.plot(steps[checked], held_out[checked], ls="", markersize=3, **mark(number))
        deaths.plot(steps, dead, linewidth=1, color=f"C{number}")
    error.set(xlabel="step", ylabel="variance unexplained (FVU)", ylim=(0, None))
    deaths.set(xlabel="step", ylabel="dead features", ylim=(0, None))
    percent(deaths.yaxis)
    legend(figure)
    note = "Lines are measured on the training batches, and dots on the first few batches of held-out rows."
    return finished("Training", figure, note)


@styled
def _density_figure(densities: Mapping[int, Sequence[float]]) -> Figure:
    figure, (axes,) = panels(width=4.4)
    logs = {layer: np.log10([share for share in density if share]) for layer, density in densities.items()}
    # A rare feature fires on one row or two, so bins narrower than a doubling would leave gaps.
    doubling, lowest = np.log10(2), np.concatenate([[-1], *logs.values()]).min()
    bins = np.arange(lowest - doubling / 2, doubling, doubling)
    for layer, values in logs.items():
        axes.stairs(*np.histogram(values, bins), linewidth=1.3, label=f"layer {layer}")
    axes.set(xlabel="log₁₀ of the share of rows on which a feature fires", ylabel="features", xlim=(None, 0))
    legend(figure, beside=True)
    note = "This shows how often the features fire on the held-out rows. Those that never fire are left out."
    return finished("Feature density", figure, note)


def feature_sections(layer: int, features: Sequence[Feature], latents: Latents, items: Sequence[Item]) -> list[Section]:
    """Return a table of one layer's features, and for each a gallery of the items on which it fires most.

    Args:
        layer: The SAE's layer.
        features: The features to show.
        latents: The SAE's activations on the items.
        items: The items, in the same order.
    """
    rows = [[Number(each.number, "d"), Number(each.distracted, ".0%"), Number(each.robust, ".0%")] for each in features]
    table = Table(f"Layer {layer}", ["feature", "fires on distracted items", "fires on robust items"], rows)
    return [table, *(_feature_gallery(layer, feature.number, latents, items) for feature in features)]


def caption_feature_table(layer: int, features: Sequence[CaptionFeature]) -> Table:
    """Return the table of the features that the caption switches on in the distracted items."""
    rows = [
        [Number(each.number, "d"), Number(each.with_caption, ".0%"), Number(each.without_caption, ".0%")]
        for each in features
    ]
    header = ["feature", "fires with the caption", "fires without it"]
    note = "Both are shares of the distracted items. The command mogr sae features shows the tokens that each fires on."
    return Table(f"Layer {layer}, the features that the caption switches on", header, rows, note)


def _feature_gallery(layer: int, feature: int, latents: Latents, items: Sequence[Item]) -> Gallery:
    activations = latents.of(feature)
    strongest: dict[object, int] = {}
    for index in np.argsort(-activations, kind="stable")[: np.count_nonzero(activations)]:
        strongest.setdefault(items[index].media, index)
    cards = []
    for index in list(strongest.values())[:CARDS_PER_FEATURE]:
        kind = ", distracted" if latents.distracted[index] else ", robust" if latents.robust[index] else ""
        cards.append(Card(items[index], {f"activation {activations[index]:.3g}{kind}": items[index].correct_index}))
    note = (
        f"This feature fires on {np.count_nonzero(activations):,} of {len(items):,} items. "
        "Those on which it fires most strongly are shown, with at most one for each image."
    )
    return Gallery(f"Layer {layer}, feature {feature}", cards, note)
