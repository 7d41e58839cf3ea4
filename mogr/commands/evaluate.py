"""`mogr evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mogr.commands.launch import on_devices
from mogr.commands.respondent import Respondent, load_respondent, reply_notes
from mogr.commands.run import PAGE, PREDICTIONS, RESULTS, open_run
from mogr.commands.settings import EvaluateSettings
from mogr.commands.subject import Subject, letter_mass_notes
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.journal import Journal
from mogr.measure.distraction import (
    Answers,
    Comparison,
    Measures,
    Rates,
    answered,
    circular_accuracy,
    compare,
    measure,
    without_placebos,
)
from mogr.measure.profiles import PROFILES, Profile
from mogr.measure.replies import Failed, Unreadable
from mogr.measure.scoring import predict, queries_for
from mogr.measure.statistics import Rate
from mogr.models.conditions import grounded_condition, lacking
from mogr.report.distraction import breakdown_tables, circular_table, flips_gallery, rates_figure, rates_table
from mogr.report.page import Report, Section
from mogr.report.vector import paired_table
from mogr.settings import takes

ROTATIONS = "rotations.jsonl"


@dataclass(frozen=True)
class Evaluation(Measures):
    """One model's rates. A reply that picks no option counts as not right."""

    paired: Comparison | None
    """With an adapter, its distraction beside the base model's, on the items that the base model solves."""
    circular_accuracy: dict[str, Rate] | None
    readable_circular_accuracy: dict[str, Rate] | None
    """Without the items that have an unreadable rotation. None if none has."""
    failed: dict[str, int]
    """By condition, the requests that the server failed. They are in no rate."""
    images: str
    """The image setting, in words."""
    parameters: int | None
    notes: list[str]
    out: Path


@takes(EvaluateSettings)
@on_devices
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Measure accuracy and modality distraction, with or without an adapter."""
    subject = load_respondent(settings, held_out=True)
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
        unrotated = [row for row, steps in zip(scored, rotations, strict=True) if not steps]
        run.write_lines(PREDICTIONS, map(vars, unrotated))
        run.write_lines(PROFILES, (vars(Profile.of(item)) for item in subject.pool.items))
        if settings.circular:
            rows = (vars(row) | {"rotation": steps} for row, steps in zip(scored, rotations, strict=True))
            run.write_lines(ROTATIONS, rows)

        measures, answers = measure(items, answered(unrotated)), Answers(answered(unrotated))
        own = without_placebos(items)
        uids = {item.uid for item in own}
        circled = [row for row in scored if row.uid in uids] if settings.circular else []
        any_unreadable = any(isinstance(row, Unreadable) for row in circled)
        notes = [*subject.pool.notes, *gaps, *reply_notes(scored), *letter_mass_notes(measures.letter_mass)]
        notes.append(f"Images: {subject.facts['Images']}.")
        if len(own) < len(items):
            notes.append("Placebo captions count only in their own table. `mogr study` tests them in pairs.")
        result = Evaluation(
            **vars(measures),
            paired=_beside_the_base(subject, own, answers, run.journal / "base"),
            circular_accuracy=circular_accuracy(circled) or None,
            readable_circular_accuracy=circular_accuracy(circled, readable_only=True) if any_unreadable else None,
            failed=dict(Counter(row.condition for row in unrotated if isinstance(row, Failed))),
            images=subject.facts["Images"],
            parameters=subject.parameters,
            notes=notes,
            out=run.folder,
        )
        sections = [*_rate_sections(result), flips_gallery("Flipped items", own, answers)]
        run.publish(result, Report("Modality distraction", sections, notes, subject.facts | _knob_facts(settings)))
        return result


def _beside_the_base(subject: Respondent, items: Sequence[Item], tuned: Answers, journal: Journal) -> Comparison | None:
    """A vector's own distraction rate falls when it merely solves fewer items, so the base model is scored too."""
    both = tuned.having(tuned.grounded(items), "vt")
    if not (both and isinstance(subject, Subject) and subject.adapter):
        return None
    queries = [(item, condition) for item in both for condition in (grounded_condition(item), "vt")]
    with subject.as_base():
        return compare(both, Answers(predict(subject.backbone, queries, "Scoring the base model", journal)), tuned)


def _rate_sections(result: Evaluation) -> list[Section]:
    columns: dict[str, Rates] = {"rate [95% interval] count/total": result}
    if result.readable_only:
        columns["readable only"] = result.readable_only
    sections: list[Section] = [
        rates_figure("At a glance", {"model": result}),
        rates_table("Rates", columns),
        circular_table(result.circular_accuracy or {}, result.readable_circular_accuracy),
        *breakdown_tables(result),
    ]
    if result.paired:
        sections[:2] = [
            paired_table("The vector beside the base model, on the same items", {"": result.paired}),
            rates_table("The vector's own rates, with distraction on the items that it solves", columns),
        ]
    return sections


def _knob_facts(settings: EvaluateSettings) -> dict[str, str]:
    knob = Degradation(settings.blur, settings.downscale)
    return {} if knob == INTACT else {"Pictures": f"blur {knob.blur:g}, downscale {knob.downscale:g}"}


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
