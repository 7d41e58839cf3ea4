"""`mogr trace`."""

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
from mogr.tracing.report import change_figure, label_sections, summary_table
from mogr.tracing.traces import Trace, trace_items

TRACES, BASE_TRACES = "traces.jsonl", "traces-base.jsonl"


@dataclass(frozen=True)
class Tracing:
    """Each mapping is by label, `vision` or `text`, and holds the labels that have a solved item."""

    layers: int
    grounding: dict[str, Rate]
    analysis: dict[str, Analysis]
    base: dict[str, Analysis]
    """With an adapter: the model without it."""
    change: dict[str, dict[str, Change]]
    images: str
    """The image setting, in words."""
    notes: list[str]
    out: Path


@takes(TraceSettings)
@on_devices
def trace(settings: TraceSettings) -> Tracing:
    """Follow every solved item through the layers. With an adapter, trace the base model too and compare."""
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
        notes.append(f"{len(traces):,} of {len(items):,} items are right from their grounded modality, and are traced.")
        notes += [note for label, found in analysis.items() for note in _shortfalls(label, found)]
        notes += [f"Too few {label} items to show what the vector changed." for label in change if not change[label]]
        grounding = {
            label: Rate.from_counts(len(group), sum(item.label == label for item in items))
            for label, group in groups.items()
        }
        images = loaded.backbone.image_setting
        result = Tracing(stream.depth, grounding, analysis, base_analysis, change, images, notes, run.folder)
        run.publish(result, Report("Layer trace", _sections(result, groups, items), notes, loaded.metadata))
        return result


def _by_label(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    return {label: group for label in ("vision", "text") if (group := [t for t in traces if t.label == label])}


def _shortfalls(label: str, analysis: Analysis) -> list[str]:
    distracted = analysis.distraction.count
    counts = {"distracted": distracted, "robust": analysis.distraction.total - distracted}
    notes = [
        f"Too few {name} {label} items ({count}; {MIN_ITEMS} are needed) for their lens curve, their commit layer or "
        "the AUROC."
        for name, count in counts.items()
        if count < MIN_ITEMS
    ]
    commits = {"distracted": analysis.distracted_commit, "robust": analysis.commit}
    return notes + [
        f"The {name} {label} items have no commit layer: their answer's mean probability never passes the threshold."
        for name, count in counts.items()
        if count >= MIN_ITEMS and not commits[name]
    ]


def _sections(result: Tracing, groups: dict[str, list[Trace]], items: Sequence[Item]) -> list[Section]:
    columns = {f"{label} items": found for label, found in result.analysis.items()}
    columns |= {f"{label} items, base": found for label, found in result.base.items()}
    sections: list[Section] = [summary_table(columns)]
    sections += [change_figure(label, found) for label, found in result.change.items() if found]
    for label, found in result.analysis.items():
        sections += label_sections(label, found, groups[label], items)
    return sections
