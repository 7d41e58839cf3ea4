"""The command `mogr trace`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.data.captions import distractible
from mogr.data.item import Item
from mogr.evaluation.loaded_model import load_model
from mogr.evaluation.scoring import distraction_queries
from mogr.models.residuals import ResidualStream
from mogr.report.page import Report, Section
from mogr.runs.folder import PAGE, RESULTS, open_run
from mogr.runs.launch import on_devices
from mogr.stats import Rate
from mogr.tracing.analysis import MIN_ITEMS, Analysis, Change, analyse, changes
from mogr.tracing.config import TraceSettings
from mogr.tracing.report import change_figure, label_sections, summary_table, trace_finding
from mogr.tracing.traces import Trace, trace_items

TRACES, BASE_TRACES = "traces.jsonl", "traces-base.jsonl"


@dataclass(frozen=True)
class Tracing:
    """What `mogr.trace` returns. Each mapping's keys are those of `vision` and `text` that have a solved item."""

    layers: int
    """The number of layers in the model."""
    grounding: dict[str, Rate]
    """The share of the items that are answered correctly from their own modality alone."""
    analysis: dict[str, Analysis]
    base: dict[str, Analysis]
    """If there is an adapter, this is the analysis of the model without it."""
    change: dict[str, dict[str, Change]]
    """If there is an adapter, this is what it changed for the distracted and for the robust items."""
    images: str
    """The image setting, in words."""
    notes: list[str]
    out: Path


@takes(TraceSettings)
@on_devices
def trace(settings: TraceSettings) -> Tracing:
    """Follow each correctly answered item through the layers, with the logit lens and activation patching.

    With an adapter, the base model is traced too, and the two are compared.
    """
    loaded = load_model(settings, held_out=True)
    items, notes = distractible(loaded.pool)
    loaded.backbone.check(distraction_queries(items))
    stream = ResidualStream(loaded.backbone)

    outputs = (TRACES, BASE_TRACES, RESULTS, PAGE)
    with open_run("trace", loaded.settings, outputs=outputs, provenance=loaded.provenance, items=items) as run:
        with loaded.at_strength():
            traces = trace_items(stream, items, settings.seed, journal=run.journal / "model")
        run.write_lines(TRACES, map(vars, traces))
        base: list[Trace] = []
        if loaded.adapter:
            with loaded.adapter.at(0):
                base = trace_items(stream, items, settings.seed, "Tracing the base model", run.journal / "base")
            run.write_lines(BASE_TRACES, map(vars, base))

        groups, base_groups = _by_label(traces), _by_label(base)
        analysis, base_analysis = (
            {label: analyse(group, stream.depth, settings.seed) for label, group in each.items()}
            for each in (groups, base_groups)
        )
        change = {label: changes(group, traces) for label, group in base_groups.items()}
        notes.append(
            f"The model answers {len(traces):,} of {len(items):,} items correctly from their own modality alone (the "
            "image for a vision item, the caption for a text item). Only those are traced."
        )
        notes += [note for label, found in analysis.items() for note in _notes_on_missing_results(label, found)]
        unpaired = [label for label, found in change.items() if not found]
        notes += [
            f"Too few {label} items are solved by both models to show what the adapter changed." for label in unpaired
        ]
        grounding = {
            label: Rate.from_counts(len(group), sum(item.label == label for item in items))
            for label, group in groups.items()
        }
        images = loaded.backbone.image_setting
        result = Tracing(stream.depth, grounding, analysis, base_analysis, change, images, notes, run.folder)
        sections = _sections(result, groups, items)
        run.publish(result, Report("Layer trace", sections, notes, loaded.metadata, trace_finding(analysis)))
        return result


def _by_label(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    return {label: group for label in ("vision", "text") if (group := [t for t in traces if t.label == label])}


def _notes_on_missing_results(label: str, analysis: Analysis) -> list[str]:
    distracted = analysis.distraction.count
    counts = {"distracted": distracted, "robust": analysis.distraction.total - distracted}
    notes = [
        f"Too few {label} items are {name} to compute their logit lens curve, their commit layer or the AUROC. "
        f"That takes {MIN_ITEMS}, and the run has {count}."
        for name, count in counts.items()
        if count < MIN_ITEMS
    ]
    commits = {"distracted": analysis.distracted_commit, "robust": analysis.commit}
    return notes + [
        f"The {name} {label} items have no commit layer, because at no layer does the logit lens give their answer a "
        "mean probability above one half (or halfway from chance to 1, with fewer than four options)."
        for name, count in counts.items()
        if count >= MIN_ITEMS and not commits[name]
    ]


def _sections(result: Tracing, groups: dict[str, list[Trace]], items: Sequence[Item]) -> list[Section]:
    columns = {f"{label} items": found for label, found in result.analysis.items()}
    columns |= {f"{label} items, base model": found for label, found in result.base.items()}
    sections: list[Section] = [summary_table(columns)]
    sections += [change_figure(label, found) for label, found in result.change.items() if found]
    for label, found in result.analysis.items():
        sections += label_sections(label, found, groups[label], items)
    return sections
