"""The finding, the tables and the maps in the report of `mogr flow`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mogr.data.item import Item
from mogr.report.cells import Cell, Number, p_value_text
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import heat_map
from mogr.stats import Rate
from mogr.tracing.config import FlowSettings
from mogr.tracing.flow_analysis import BestWindow, ControlledEffect, FlowAnalysis
from mogr.tracing.flow_change import FlowChange
from mogr.tracing.flows import ARROW
from mogr.tracing.neutral import DISTRACTOR, has_neutral_prompt
from mogr.tracing.report import MODALITIES, share

SIGNIFICANCE = 0.05
NEUTRAL = {"vision": "a neutral caption", "text": "a grey picture"}
COMPONENT_NAMES = {"residual": "residual", "attention": "attention's output", "mlp": "MLP's output"}
EFFECT_COLUMNS = ("recovery", "control's recovery", "p", "damage", "control's damage")


def span_name(span: str) -> str:
    """Return a span's name as a sentence has it."""
    return span if span[-1].isdigit() else "the last token" if span == "last" else f"the {span}"


def layer_range(best: BestWindow) -> str:
    """Return a knockout's layers as a sentence has them."""
    first, last = best.first_layer, best.last_layer
    return f"layer {first}" if first == last else f"layers {first} to {last}"


def flow_finding(
    analyses: Mapping[str, FlowAnalysis], base: Mapping[str, FlowAnalysis], changes: Mapping[str, FlowChange]
) -> str:
    """Return the sentences that open the report, from each label's analysis and from what an adapter changed."""
    if not analyses:
        return "The model answers no item correctly from its own modality alone, so there is nothing to follow."
    sentences = []
    for label, found in analyses.items():
        if found.distraction.count:
            sentences += _label_finding(label, found)
        if label in changes and (gain := changes[label].held_out.get("knockout")):
            best = base[label].best[0]
            sentences.append(
                f"Hiding {span_name(best.source)} from {span_name(best.target)} in {layer_range(best)}, which is the "
                f"base model's best knockout, raises the margin of its held-out distracted items by {gain.base:.2f} "
                f"without the adapter and by {gain.tuned:.2f} with it."
            )
    followed = sum(found.distraction.total for found in analyses.values())
    if not any(found.distraction.count for found in analyses.values()):
        sentences.insert(0, f"The model is distracted on none of the {followed:,} items that it solves.")
    return " ".join(sentences)


def _label_finding(label: str, found: FlowAnalysis) -> list[str]:
    own, added = MODALITIES[label]
    sentences = []
    if found.best and (effect := found.best[0].held_out).recovery.total:
        best = found.best[0]
        outcome = f"puts {share(effect.recovery)} of the held-out distracted items right, {_against(effect)}"
        if effect.p_value < SIGNIFICANCE and effect.recovery.count > effect.control_recovery.count:
            sentences.append(
                f"The {added} gets in through {span_name(best.target)}, in {layer_range(best)}: blocking that "
                f"attention {outcome}."
            )
        else:
            sentences.append(
                f"This run does not show where the {added} gets in: the best knockout, which hides it from "
                f"{span_name(best.target)} in {layer_range(best)}, {outcome}."
            )
    sentences.append(
        f"Adding the {added} distracts the model on {share(found.distraction)} of the {label} items that it answers "
        f"correctly from the {own} alone."
    )
    if found.head_ablation and (effect := found.head_ablation[size := max(found.head_ablation)]).recovery.total:
        heads = "head" if size == 1 else f"{size} heads"
        sentences.append(
            f"Ablating the top {heads} puts {share(effect.recovery)} of the held-out distracted items right, "
            f"{_against(effect)}."
        )
    return sentences


def _against(effect: ControlledEffect) -> str:
    return f"against {share(effect.control_recovery)} for the control ({p_value_text(effect.p_value)})"


def flow_notes(
    analyses: Mapping[str, FlowAnalysis], items: Sequence[Item], settings: FlowSettings, lacking: Sequence[int]
) -> list[str]:
    """Return the notes on what was left out or could not be done. `lacking` has the layers without attention."""
    followed = sum(found.distraction.total for found in analyses.values())
    notes = [
        f"The model answers {followed:,} of {len(items):,} items correctly from their own modality alone (the image "
        "for a vision item, the caption for a text item). Only those are followed."
    ]
    if lacking:
        notes.append(
            f"These layers have no attention between the tokens, so nothing is blocked in them and they have no heads: "
            f"{', '.join(map(str, lacking))}. A span can still reach later tokens through a recurrent layer, so a "
            "knockout that changes nothing does not show that the span is unused."
        )
    if smaller := list(dict.fromkeys(pair for found in analyses.values() for pair in found.smaller_controls)):
        notes.append(
            f"For {', '.join(map(_pair_name, smaller))}, some prompts have fewer other tokens than the knockout hides. "
            "The control then hides all of them, but for the first."
        )
    if set(settings.techniques) != {"knockout"} and (videos := sum(not has_neutral_prompt(item) for item in items)):
        notes.append(f"The {videos:,} text items with a video get knockouts only, since patches need a grey picture.")
    for label, found in analyses.items():
        if "knockout" not in settings.techniques or not found.distraction.count:
            continue
        if not any(pair.startswith(DISTRACTOR[label] + ARROW) for pair in found.knockout):
            notes.append(
                f"No knockout hides the {DISTRACTOR[label]} of the {label} items. That takes {DISTRACTOR[label]} among "
                "--sources, and a span that comes after it among --targets."
            )
        elif not found.best or not found.best[0].held_out.recovery.total:
            notes.append(f"Too few {label} items are distracted to choose a knockout on some and test it on others.")
    return notes


def flow_sections(label: str, found: FlowAnalysis, window: int, attending: Sequence[int]) -> list[Section]:
    """Return the tables and the maps for the items of one label.

    Args:
        label: `vision` or `text`.
        found: Their analysis.
        window: The number of layers in a knockout.
        attending: The layers that have attention.
    """
    added, items = DISTRACTOR[label], f"{label} items"
    best = Table(
        f"Hiding the {added} from each later span, {items}",
        ["hidden from", "first layer", "last layer", *EFFECT_COLUMNS],
        [[each.target, each.first_layer, each.last_layer, *_effect_cells(each.held_out)] for each in found.best],
        "Each span's window of layers, and the order of the rows, were chosen on half of the images. The rates are "
        "from the other half. The control hides as many other tokens from the same span in the same layers.",
    )
    pairs = list(map(_pair_name, found.knockout))
    rates = {
        "recovery of distracted items": [_rates(each.recovery) for each in found.knockout.values()],
        "the control's recovery": [_rates(each.recovery) for each in found.control.values()],
        "damage to robust items": [_rates(each.damage) for each in found.knockout.values()],
        "the control's damage": [_rates(each.damage) for each in found.control.values()],
    }
    knockouts = heat_map(
        f"Attention knockout by span and layer, {items}",
        _greyed(rates, window, attending),
        pairs,
        f"In the row A → B, the tokens of B cannot attend to those of A in the {window} layers from the column's on. "
        "The maps use all the items. A grey cell has no items, or no layer with attention.",
        x="first layer of the window",
        measure="share of the items",
        fractions=True,
    )
    spans = list(next(iter(found.patch.values()), {}))
    patches = heat_map(
        f"Activation patching by span and layer, {items}",
        {
            COMPONENT_NAMES[component]: [_rates(each.recovery) for each in by_span.values()]
            for component, by_span in found.patch.items()
        },
        spans,
        f"One layer's output at one span is taken from the pass with {NEUTRAL[label]}. That pass itself puts "
        f"{share(found.neutral_recovery)} of the distracted items right.",
        measure="recovery of distracted items",
        fractions=True,
    )
    ablation = (
        f"To ablate a head, its output at the tokens after the {added} is taken from the pass with {NEUTRAL[label]}."
    )
    heads = _head_map(
        f"Attribution of each head, {items}",
        found.head_attribution,
        attending,
        f"{ablation} Attribution patching estimates how much that would raise the margin of a distracted item.",
    )
    ablations = Table(
        f"Ablating the top heads, {items}",
        ["heads", *EFFECT_COLUMNS],
        [[size, *_effect_cells(effect)] for size, effect in found.head_ablation.items()],
        f"{ablation} The heads were ranked on half of the images, and the rates are from the other half. The control "
        "ablates as many other heads, which are drawn at random for each item.",
    )
    ranked = Table(
        f"The top heads, {items}",
        ["layer", "head", "estimated gain in margin", "real gain, on held-out items"],
        [[each.layer, each.head, Number(each.attribution, "+.3f"), Number(each.gain, "+.3f")] for each in found.heads],
        "The gains are means over distracted items, from ablating the one head.",
        printed=False,
    )
    return [best, knockouts, patches, heads, ablations, ranked]


def change_sections(label: str, change: FlowChange, base: FlowAnalysis, attending: Sequence[int]) -> list[Section]:
    """Return the table and the maps of what an adapter changed for the items of one label."""
    names = {"neutral": f"the pass with {NEUTRAL[label]}", "heads": "ablating the top heads, by attribution"}
    if base.best:
        best = base.best[0]
        names["knockout"] = f"hiding {span_name(best.source)} from {span_name(best.target)} in {layer_range(best)}"
    table = Table(
        f"What the vector changed, {label} items",
        ["gain in margin from", "base model", "with the adapter", "difference"],
        [
            [names[name], Number(gain.base, ".2f"), Number(gain.tuned, ".2f"), gain.difference]
            for name, gain in change.held_out.items()
        ],
        "The knockout and the heads are the base model's, and the items are its held-out distracted ones.",
    )
    note = (
        f"The gain in margin with the adapter minus that without it, on the {change.items:,} items that distract the "
        "base model. It is negative, and red, where the edit has less left to undo."
    )
    measure, knockouts = "change in the gain in margin", {"": list(change.knockout.values())}
    patches = {COMPONENT_NAMES[component]: list(by_span.values()) for component, by_span in change.patch.items()}
    pairs, spans = list(map(_pair_name, change.knockout)), list(next(iter(change.patch.values()), {}))
    title = f"What the vector changed in the {{}}, {label} items".format
    return [
        table,
        heat_map(title("knockouts"), knockouts, pairs, note, x="first layer of the window", measure=measure),
        heat_map(title("patches"), patches, spans, note, measure=measure),
        _head_map(title("heads"), change.head_attribution, attending, note, measure),
    ]


def _pair_name(pair: str) -> str:
    return pair.replace(ARROW, " → ")


def _effect_cells(effect: ControlledEffect) -> list[Cell]:
    p_value = Number(effect.p_value if effect.recovery.total else None, ".2g")
    return [effect.recovery, effect.control_recovery, p_value, effect.damage, effect.control_damage]


def _rates(rates: Sequence[Rate]) -> list[float]:
    return [np.nan if each.rate is None else each.rate for each in rates]


def _greyed(charts: Mapping[str, Any], window: int, attending: Sequence[int]) -> dict[str, np.ndarray]:
    """Put NaN in the columns whose window of layers has no attention."""
    grids = {name: np.array(values, float, ndmin=2) for name, values in charts.items()}
    for grid in grids.values():
        empty = [first for first in range(grid.shape[1]) if set(attending).isdisjoint(range(first, first + window))]
        grid[:, empty] = np.nan
    return grids


def _head_map(
    title: str, by_layer: Any, attending: Sequence[int], note: str, measure: str = "estimated gain in margin"
) -> Figure:
    if by_layer is None:
        return Figure(title, "")
    by_head = np.transpose(by_layer)
    numbers = list(map(str, range(len(by_head))))
    return heat_map(title, _greyed({"": by_head}, 1, attending), numbers, note, y="head", measure=measure)
