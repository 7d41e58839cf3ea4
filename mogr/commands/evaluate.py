"""`mogr evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.commands.launch import on_devices
from mogr.commands.respondent import load_respondent, unreadable_notes
from mogr.commands.run import PAGE, PREDICTIONS, RESULTS, open_run
from mogr.commands.settings import EvaluateSettings
from mogr.commands.subject import letter_mass_notes
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.measure.distraction import Answers, Measures, circular_accuracy, measure
from mogr.measure.profiles import PROFILES, Profile
from mogr.measure.replies import Unreadable
from mogr.measure.scoring import Prediction, queries_for
from mogr.measure.statistics import Rate
from mogr.models.conditions import lacking
from mogr.report.distraction import breakdown_tables, flips_gallery, rates_figure, rates_table
from mogr.report.page import Report, Section, Table
from mogr.settings import takes

ROTATIONS = "rotations.jsonl"


@dataclass(frozen=True)
class Evaluation(Measures):
    circular_accuracy: dict[str, Rate] | None
    parameters: int | None
    notes: list[str]
    out: Path


@takes(EvaluateSettings)
@on_devices
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Measure accuracy and modality distraction, with or without an adapter."""
    subject = load_respondent(settings)
    items = degrade(subject.pool.items, Degradation(settings.blur, settings.downscale))
    gaps = _gaps(items, settings.conditions)
    if not (queries := queries_for(items, settings.conditions)):
        raise MogrError(" ".join(["There is nothing to score.", *gaps]))
    turns = [(item, condition, steps) for item, condition in queries for steps in _rotations(item, settings.circular)]
    rotated = [(item.rotated(steps), condition) for item, condition, steps in turns]
    subject.check(rotated)

    outputs = (PREDICTIONS, ROTATIONS, PROFILES, RESULTS, PAGE)
    with open_run("evaluate", subject.settings, outputs=outputs, sources=subject.sources, items=items) as run:
        scored = subject.answer(rotated, "Scoring", run.journal)
        rotations = [steps for *_, steps in turns]
        answers = [row for row, steps in zip(scored, rotations, strict=True) if not steps]
        run.write_lines(PREDICTIONS, map(vars, answers))
        run.write_lines(PROFILES, (vars(Profile.of(item)) for item in subject.pool.items))
        if settings.circular:
            rows = (vars(row) | {"rotation": steps} for row, steps in zip(scored, rotations, strict=True))
            run.write_lines(ROTATIONS, rows)

        predictions = [row for row in answers if isinstance(row, Prediction)]
        measures = measure(items, predictions)
        circular = circular_accuracy(_wholly_read(scored)) if settings.circular else None
        notes = [*subject.pool.notes, *gaps, *unreadable_notes(scored), *letter_mass_notes(measures.letter_mass)]
        if len(measures.by_placebo) > 1:
            notes.append("The overall rates mix true and placebo captions. `mogr study` compares them in pairs.")
        result = Evaluation(
            **vars(replace(measures, unreadable=dict(Counter(r.condition for r in scored if r.predicted is None)))),
            circular_accuracy=circular,
            parameters=subject.parameters,
            notes=notes,
            out=run.folder,
        )
        sections: list[Section] = [
            rates_figure("At a glance", {"model": measures}),
            rates_table("Rates", {"rate [95% interval] count/total": measures}),
            Table("Circular accuracy", ["condition", "right in every rotation"], list((circular or {}).items())),
            *breakdown_tables(measures),
            flips_gallery("Flipped items", items, Answers(predictions)),
        ]
        run.publish(result, Report("Modality distraction", sections, notes, subject.facts | _knob_facts(settings)))
        return result


def _knob_facts(settings: EvaluateSettings) -> dict[str, str]:
    knob = Degradation(settings.blur, settings.downscale)
    return {} if knob == INTACT else {"Pictures": f"blur {knob.blur:g}, downscale {knob.downscale:g}"}


def _wholly_read(answers: Sequence[Prediction | Unreadable]) -> list[Prediction]:
    """Without the items that have an unreadable rotation."""
    unread = {(row.uid, row.condition) for row in answers if isinstance(row, Unreadable)}
    return [row for row in answers if isinstance(row, Prediction) and (row.uid, row.condition) not in unread]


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
