"""The command `mogr flow`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mogr.config import takes
from mogr.data.captions import distractible
from mogr.data.item import Item
from mogr.data.splits import group_keys
from mogr.errors import MogrError
from mogr.evaluation.loaded_model import load_model
from mogr.evaluation.scoring import distraction_queries, predict
from mogr.models.conditions import grounded_condition
from mogr.models.residuals import ResidualStream
from mogr.report.page import Report
from mogr.runs.folder import PAGE, RESULTS, Run, open_run
from mogr.runs.launch import on_devices
from mogr.stats import Rate
from mogr.tracing.attention_report import attention_figures
from mogr.tracing.blocks import attention_layers
from mogr.tracing.config import FlowSettings
from mogr.tracing.flow_analysis import FlowAnalysis, Halves, ItemMargins, analyse_flows, rank_heads, split_in_halves
from mogr.tracing.flow_change import FlowChange, flow_change
from mogr.tracing.flow_report import change_sections, flow_finding, flow_notes, flow_sections
from mogr.tracing.flows import ItemAblations, ItemFlow, item_ablations, item_flow, stored_rows
from mogr.tracing.neutral import has_neutral_prompt
from mogr.tracing.sweeps import right_options, window_size

OUTPUTS = ("flow.jsonl", "heads.jsonl", "flow-base.jsonl", "heads-base.jsonl", RESULTS, PAGE)


@dataclass(frozen=True)
class InformationFlow:
    """What `mogr.flow` returns. Each mapping's keys are those of `vision` and `text` that have a solved item."""

    layers: int
    """The number of layers in the model."""
    window: int
    """The number of layers in a knockout."""
    layers_without_attention: list[int]
    """The layers that have no attention to block and no heads, such as Qwen3.5's recurrent ones."""
    grounding: dict[str, Rate]
    """The share of the items that are answered correctly from their own modality alone."""
    analysis: dict[str, FlowAnalysis]
    base: dict[str, FlowAnalysis]
    """If there is an adapter, this is the analysis of the model without it."""
    change: dict[str, FlowChange]
    """If there is an adapter, this is what it changed."""
    images: str
    """The image setting, in words."""
    notes: list[str]
    out: Path


class _Followed(NamedTuple):
    """One model's items and their summary, by label."""

    halves: dict[str, Halves]
    analysis: dict[str, FlowAnalysis]

    def rows(self, label: str) -> list[ItemMargins]:
        return [row for half in self.halves.get(label, ()) for row in half]


@takes(FlowSettings)
@on_devices
def flow(settings: FlowSettings) -> InformationFlow:
    """Find the tokens, layers and heads through which an irrelevant caption or image changes the answer.

    With an adapter, the base model is followed too, and the two are compared.
    """
    loaded = load_model(settings, held_out=True)
    items, notes = distractible(loaded.pool)
    loaded.backbone.check(distraction_queries(items))
    stream = ResidualStream(loaded.backbone)
    window = window_size(stream, settings.window)
    if not (attending := attention_layers(stream)):
        raise MogrError(f"mogr finds no attention between the tokens in the blocks of {loaded.backbone.name}")

    recorded = replace(loaded.settings, window=window)
    with open_run("flow", recorded, outputs=OUTPUTS, provenance=loaded.provenance, items=items) as run:
        base = _Followed({}, {})
        if loaded.adapter:
            with loaded.as_base():
                base = _follow(stream, items, settings, run, "-base")
        with loaded.at_strength():
            own = _follow(stream, items, settings, run, "")
            sections = []
            for label, found in own.analysis.items():
                sections += flow_sections(label, found, window, attending)
                sections += attention_figures(stream, own.halves[label], found, notes)

        change = {
            label: changed
            for label, found in base.analysis.items()
            if (changed := flow_change(base.halves[label], found, own.rows(label), settings.seed))
        }
        for label, changed in change.items():
            sections += change_sections(label, changed, base.analysis[label], attending)
        grounding = {
            label: Rate.from_counts(found.distraction.total, sum(item.label == label for item in items))
            for label, found in own.analysis.items()
        }
        lacking = [layer for layer in range(stream.depth) if layer not in attending]
        notes += flow_notes(own.analysis, items, settings, lacking)
        images = loaded.backbone.image_setting
        result = InformationFlow(
            stream.depth, window, lacking, grounding, own.analysis, base.analysis, change, images, notes, run.folder
        )
        finding = flow_finding(own.analysis, base.analysis, change)
        run.publish(result, Report("Information flow", sections, notes, loaded.metadata, finding))
        return result


def _follow(stream: ResidualStream, items: Sequence[Item], settings: FlowSettings, run: Run, suffix: str) -> _Followed:
    """Run every technique on the model as it is now, write its rows to the files that end in `suffix`, and sum up."""
    journal, whose = run.journal / f"model{suffix}", ", base model" if suffix else ""
    alone = predict(
        stream.backbone, [(item, grounded_condition(item)) for item in items], f"Scoring{whose}", journal / "alone"
    )
    solved = [item for item, row in zip(items, alone, strict=True) if row.correct and not all(right_options(item))]
    flows = stored_rows(stream, partial(item_flow, stream, settings), solved, f"Editing{whose}", journal / "flow")
    run.write_lines(f"flow{suffix}.jsonl", flows())
    rows = [ItemMargins.of(item, ItemFlow(**row)) for item, row in zip(solved, flows(), strict=True)]

    images = dict(zip((item.uid for item in solved), group_keys(solved), strict=True))
    halves = {
        label: split_in_halves(group, images, settings.seed)
        for label in ("vision", "text")
        if (group := [row for row in rows if row.item.label == label])
    }
    ranked = {label: rank_heads(each, attention_layers(stream), settings.top_heads) for label, each in halves.items()}
    held_out = [row.item for label, each in halves.items() if ranked[label] for row in each.held_out]
    ablate = partial(item_ablations, stream, settings, ranked)
    ablations = stored_rows(
        stream, ablate, list(filter(has_neutral_prompt, held_out)), f"Ablating heads{whose}", journal / "heads"
    )
    if "heads" in settings.techniques:
        run.write_lines(f"heads{suffix}.jsonl", ablations())
    window = window_size(stream, settings.window)
    analysis = {
        label: analyse_flows(each, window, ranked[label], (ItemAblations(**row) for row in ablations()))
        for label, each in halves.items()
    }
    return _Followed(halves, analysis)
