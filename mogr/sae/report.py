"""The parts of a report that show SAEs: their training, and what their features fire on."""

from collections.abc import Mapping, Sequence

import numpy as np

from mogr.data.item import Item
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import finished, legend, mark, panels, percent, styled
from mogr.sae.ablation import Latents
from mogr.sae.results import Feature, SaeMetrics

CARDS_A_FEATURE = 4


def training_sections(
    fits: Mapping[int, SaeMetrics],
    curves: Mapping[int, Sequence[Sequence[float]]],
    densities: Mapping[int, Sequence[float]],
) -> list[Section]:
    return [_fits_table(fits), _curves_figure(curves), _density_figure(densities)]


def _fits_table(fits: Mapping[int, SaeMetrics]) -> Table:
    rows = [
        [layer, fvu_text(fit.fvu), f"{fit.alive:.1%}"]
        + [f"{count:,}" for count in (fit.features, fit.training_rows, fit.held_out_rows, fit.steps)]
        for layer, fit in fits.items()
    ]
    header = ["layer", "FVU", "alive", "features", "training rows", "held-out rows", "steps"]
    note = "FVU is the share of variance unexplained, centred in each dimension. A feature is alive if it ever fires."
    return Table("On the rows of held-out images", header, rows, note)


def fvu_text(fvu: float | None) -> str:
    return "–" if fvu is None else f"{fvu:.3f}"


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
    return finished("Training", figure, "Lines are the training batches. Dots are the first batch of held-out rows.")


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
    return finished("Feature density", figure, "On the held-out rows. Features that never fire are left out.")


def feature_sections(layer: int, features: Sequence[Feature], codes: Latents, items: Sequence[Item]) -> list[Section]:
    rows = [[feature.number, f"{feature.distracted:.0%}", f"{feature.robust:.0%}"] for feature in features]
    table = Table(f"Layer {layer}", ["feature", "fires on distracted items", "on robust items"], rows)
    return [table, *(_feature_gallery(layer, feature.number, codes, items) for feature in features)]


def _feature_gallery(layer: int, feature: int, codes: Latents, items: Sequence[Item]) -> Gallery:
    activations = codes.of(feature)
    strongest: dict[object, int] = {}
    for place in np.argsort(-activations, kind="stable")[: np.count_nonzero(activations)]:
        strongest.setdefault(items[place].media, place)
    cards = []
    for place in list(strongest.values())[:CARDS_A_FEATURE]:
        kind = ", distracted" if codes.distracted[place] else ", robust" if codes.robust[place] else ""
        cards.append(Card(items[place], {f"activation {activations[place]:.3g}{kind}": items[place].correct_index}))
    note = f"It fires on {np.count_nonzero(activations):,} of {len(items):,} items. The strongest, one for each image:"
    return Gallery(f"Layer {layer}, feature {feature}", cards, note)
