"""The parts of a report that show SAEs: their training, and what their features fire on."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from mogr.data.item import Item
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import panels, styled, svg
from mogr.sae.ablation import Codes
from mogr.sae.results import Feature, Fit

CARDS_A_FEATURE = 4


def training_sections(
    fits: Mapping[int, Fit], curves: Mapping[int, Sequence[Sequence[float]]], densities: Mapping[int, Sequence[float]]
) -> list[Section]:
    return [_fits_table(fits), _curves_figure(curves), _density_figure(densities)]


def _fits_table(fits: Mapping[int, Fit]) -> Table:
    rows = [
        [layer, fvu_text(fit.fvu), f"{fit.alive:.1%}", fit.features, fit.training_rows, fit.held_out_rows, fit.steps]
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
    for layer, series in curves.items():
        training, dead, held_out = np.array(series)
        steps, checked = np.arange(1, len(training) + 1), np.isfinite(held_out)
        (line,) = error.plot(steps, training, linewidth=1, label=f"layer {layer}")
        error.plot(steps[checked], held_out[checked], "o", markersize=3.5, color=line.get_color())
        deaths.plot(steps, dead)
    error.set(title="FVU", xlabel="step", ylim=(0, None))
    error.legend()
    deaths.set(title="Dead features", xlabel="step", ylim=(0, None))
    deaths.yaxis.set_major_formatter(PercentFormatter(1))
    return Figure("Training", svg(figure), "Lines are the training batches. Dots are the first batch of held-out rows.")


@styled
def _density_figure(densities: Mapping[int, Sequence[float]]) -> Figure:
    figure, (axes,) = panels(width=6)
    for layer, density in densities.items():
        axes.hist(np.log10([share for share in density if share]), bins=40, histtype="step", label=f"layer {layer}")
    axes.set(xlabel="log10 of the share of rows on which a feature fires", ylabel="features")
    axes.legend()
    return Figure("Feature density", svg(figure), "On the held-out rows. Features that never fire are left out.")


def feature_sections(layer: int, features: Sequence[Feature], codes: Codes, items: Sequence[Item]) -> list[Section]:
    rows = [[feature.number, f"{feature.distracted:.0%}", f"{feature.robust:.0%}"] for feature in features]
    table = Table(f"Layer {layer}", ["feature", "fires on distracted items", "on robust items"], rows)
    return [table, *(_feature_gallery(layer, feature.number, codes, items) for feature in features)]


def _feature_gallery(layer: int, feature: int, codes: Codes, items: Sequence[Item]) -> Gallery:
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
