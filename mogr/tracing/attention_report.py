"""Draws one item's attention over its tokens and its pictures, for the report of `mogr flow`."""

from collections.abc import Sequence
from itertools import groupby

import matplotlib
import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.patches import image_patches
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.report.page import Figure
from mogr.report.plots import INK, PAGE_WIDTH, finished, panels, percent, styled
from mogr.tracing.blocks import attention_layers, attention_weights
from mogr.tracing.flow_analysis import FlowAnalysis, Halves
from mogr.tracing.flow_report import layer_range, span_name
from mogr.tracing.flows import ARROW

LINE_CHARACTERS = 84
MAX_TOKENS = 400
"""Of a longer text, only the tokens that get the most attention are shown."""
MAX_PICTURES = 4
PICTURE_PIXELS = (448, 448)


def attention_figures(stream: ResidualStream, halves: Halves, found: FlowAnalysis, notes: list[str]) -> list[Figure]:
    """Return the figures of one item's attention, from the span and in the layers of the best knockout.

    Args:
        stream: The model's residual stream.
        halves: The items of one label. The one that is shown is, if possible, put right by the best knockout.
        found: Their analysis. If it has no knockout, the last token's attention in all layers is shown.
        notes: The report's notes, which gain one if the picture cannot be drawn.
    """
    rows, target, layers, where = [*halves.held_out, *halves.choosing], "last", attention_layers(stream), "all layers"
    row = max(rows, key=lambda each: each.distracted)
    if found.best:
        best = found.best[0]
        sweep = ("knockout", best.source + ARROW + best.target)
        having = [each for each in rows if sweep in each.edited]
        row = max(having, key=lambda each: (each.distracted, each.edited[sweep][best.first_layer] > 0))
        target = best.target
        if within := [layer for layer in layers if best.first_layer <= layer <= best.last_layer]:
            layers, where = within, layer_range(best)

    item, backbone = row.item, stream.backbone
    (prompt,) = backbone.prompts([(item, "vt")])
    queries = prompt.span_indices[target].tolist()
    by_layer = attention_weights(stream, prompt, layers, lambda each: each[:, queries].float().mean((0, 1)))
    weights = by_layer.mean(0).numpy()
    kind = "distracted" if row.distracted else "robust"
    note = (
        f"This is the mean attention from {span_name(target)} in {where}, over all heads, for the {kind} item "
        f"{item.uid}. Its right answer is {item.answer!r}."
    )
    figures = [_over_tokens(f"Attention over a {item.label} item's tokens", backbone, prompt, weights, note)]
    try:
        figures.append(_over_pictures(f"Attention over a {item.label} item's picture", backbone, item, prompt, weights))
    except MogrError as error:
        notes.append(f"The attention over a picture is not drawn: {error}.")
    return figures


def _pieces(backbone: Backbone, prompt: Prompt, weights: np.ndarray) -> list[tuple[str, float]]:
    """Return the text to show, with a weight for each piece. A run of image tokens is one piece, with their mean."""
    is_media = prompt.is_media.numpy()
    shown = np.zeros(len(prompt), dtype=bool)
    shown[np.argsort(np.where(is_media, np.inf, -weights))[:MAX_TOKENS]] = True
    kinds = np.where(is_media, "image", np.where(shown, "text", "hidden"))
    pieces: list[tuple[str, float]] = []
    for kind, run in groupby(range(len(prompt)), kinds.__getitem__):
        places = list(run)
        if kind == "text":
            pieces += [(backbone.template.tokenizer.decode(prompt.ids[at]), float(weights[at])) for at in places]
        else:
            pieces.append((f"[{len(places)} image tokens]" if kind == "image" else "…", float(weights[places].mean())))
    return pieces


def _laid_out(texts: Sequence[str]) -> list[tuple[int, int, str]]:
    """Return the line, the column and the printable form of each piece of text."""
    placed, line, column = [], 0, 0
    for text in texts:
        printable = "".join(each if each.isprintable() else "↵" if each == "\n" else " " for each in text) or " "
        if column + len(printable) > LINE_CHARACTERS:
            line, column = line + 1, 0
        placed.append((line, column, printable))
        line, column = (line + 1, 0) if text.endswith("\n") else (line, column + len(printable))
    return placed


@styled
def _over_tokens(title: str, backbone: Backbone, prompt: Prompt, weights: np.ndarray, note: str) -> Figure:
    texts, values = zip(*_pieces(backbone, prompt, weights), strict=True)
    placed = _laid_out(texts)
    lines, scale = placed[-1][0] + 1, Normalize(0, max(values[1:], default=1) or 1, clip=True)
    figure, (axes,) = panels(1, PAGE_WIDTH, 0.9 + 0.2 * lines)
    boxes = PatchCollection(
        [Rectangle((column, line - 0.45), len(text), 0.9) for line, column, text in placed],
        array=values,
        cmap="Blues",
        norm=scale,
        edgecolor="white",
        linewidth=0.5,
    )
    axes.add_collection(boxes)
    for (line, column, text), value in zip(placed, values, strict=True):
        style = {"color": "white" if scale(value) > 0.6 else INK, "family": "monospace", "fontsize": 8}
        axes.text(column + len(text) / 2, line, text.strip(), ha="center", va="center", **style)
    axes.set(xlim=(0, LINE_CHARACTERS), ylim=(lines - 0.5, -0.5))
    axes.set_axis_off()
    bar = figure.colorbar(boxes, ax=axes, location="bottom", label="attention to one token", shrink=0.5, aspect=30)
    percent(bar.ax.xaxis, intervals=5)
    note += f" The first token gets {weights[0]:.0%}, and does not set the scale."
    return finished(title, figure, note)


@styled
def _over_pictures(title: str, backbone: Backbone, item: Item, prompt: Prompt, weights: np.ndarray) -> Figure:
    maps = [image_patches(backbone, prompt, number + 1) for number in range(min(len(item.images) or 1, MAX_PICTURES))]
    # Where a picture has tiles, they show more than the view of the whole that comes with them.
    kept = [each.is_overview if each.is_overview.all() else ~each.is_overview for each in maps]
    values = [weights[each.indices[keep].numpy()] for each, keep in zip(maps, kept, strict=True)]
    scale, colours = Normalize(0, max(each.max() for each in values) or 1), matplotlib.colormaps["inferno"]
    figure, all_axes = panels(2 * len(maps), 3.2, 2.6, across=2)
    for image, patches, keep, own, pair in zip(item.images, maps, kept, values, all_axes.reshape(-1, 2), strict=False):
        picture = image.load()
        picture.thumbnail(PICTURE_PIXELS)
        for axes in pair:
            axes.imshow(picture, extent=(0, 1, 1, 0), aspect=picture.height / picture.width)
            axes.set_axis_off()
        boxes = patches.boxes[keep].tolist()
        rectangles = [Rectangle((left, top), right - left, bottom - top) for left, top, right, bottom in boxes]
        overlay = PatchCollection(rectangles, array=own, cmap=colours, norm=scale, alpha=0.7, linewidth=0)
        pair[1].add_collection(overlay, autolim=False)
    bar = figure.colorbar(overlay, ax=all_axes, label="attention to one patch", shrink=0.8)
    percent(bar.ax.yaxis, intervals=5)
    total = weights[prompt.is_media.numpy()].sum()
    return finished(title, figure, f"This is the same attention, of which the image's tokens get {total:.1%} in all.")
