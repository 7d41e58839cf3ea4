"""`mogr evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mogr.commands.run import PAGE, RESULTS, open_run
from mogr.commands.settings import EvaluateSettings
from mogr.commands.subject import letter_mass_notes, load_subject
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.measure.distraction import Answers, Measures, circular_accuracy, measure
from mogr.measure.scoring import predict, queries_for
from mogr.measure.statistics import Rate
from mogr.models.conditions import lacking
from mogr.paths import write_json_lines
from mogr.report.distraction import breakdown_tables, flips_gallery, rates_figure, rates_table
from mogr.report.page import Report, Section, Table
from mogr.settings import takes

PREDICTIONS, ROTATIONS = "predictions.jsonl", "rotations.jsonl"


@dataclass(frozen=True)
class Evaluation(Measures):
    circular_accuracy: dict[str, Rate] | None
    notes: list[str]
    out: Path


@takes(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Measure accuracy and modality distraction, with or without an adapter."""
    subject = load_subject(settings)
    items, backbone = subject.pool.items, subject.backbone
    gaps = _gaps(items, settings.conditions)
    if not (queries := queries_for(items, settings.conditions)):
        raise MogrError(" ".join(["There is nothing to score.", *gaps]))
    backbone.check(queries)
    turns = [(item, condition, steps) for item, condition in queries for steps in _rotations(item, settings.circular)]

    outputs = (PREDICTIONS, ROTATIONS, RESULTS, PAGE)
    with open_run("evaluate", subject.settings, outputs=outputs, sources=subject.sources, items=items) as run:
        with subject.at_strength():
            rotated = [(item.rotated(steps), condition) for item, condition, steps in turns]
            scored = predict(backbone, rotated, journal=run.journal)
        rotations = [steps for *_, steps in turns]
        predictions = [row for row, steps in zip(scored, rotations, strict=True) if not steps]
        write_json_lines(run.folder / PREDICTIONS, map(vars, predictions))
        if settings.circular:
            rows = (vars(row) | {"rotation": steps} for row, steps in zip(scored, rotations, strict=True))
            write_json_lines(run.folder / ROTATIONS, rows)

        measures = measure(items, predictions)
        circular = circular_accuracy(scored) if settings.circular else None
        notes = [*subject.pool.notes, *gaps, *letter_mass_notes(measures.letter_mass)]
        result = Evaluation(**vars(measures), circular_accuracy=circular, notes=notes, out=run.folder)
        sections: list[Section] = [
            rates_figure("At a glance", {"model": measures}),
            rates_table("Rates", {"rate [95% interval] count/total": measures}),
            Table("Circular accuracy", ["condition", "right in every rotation"], list((circular or {}).items())),
            *breakdown_tables(measures),
            flips_gallery("Flipped items", items, Answers(predictions)),
        ]
        run.publish(result, Report("Modality distraction", sections, notes, subject.facts))
        return result


def _rotations(item: Item, circular: bool) -> range:
    return range(len(item.options) if circular else 1)


def _gaps(items: Sequence[Item], conditions: Sequence[str]) -> list[str]:
    counts = Counter((condition, lacking(item, condition)) for condition in conditions for item in items)
    advice = {"caption": " --add-captions supplies distracting ones.", "image": ""}
    return [
        f"Condition {condition} leaves out the {count:,} items that have no {missing}.{advice[missing]}"
        for (condition, missing), count in counts.items()
        if missing
    ]
