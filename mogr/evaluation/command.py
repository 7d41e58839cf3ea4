"""`mogr evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.backends import ModelBackend, load_backend, reply_notes
from mogr.evaluation.config import EvaluateSettings
from mogr.evaluation.distraction import (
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
from mogr.evaluation.loaded_model import LoadedModel, letter_mass_notes
from mogr.evaluation.outcomes import Failed, Unreadable
from mogr.evaluation.profiles import PROFILES, Profile
from mogr.evaluation.report import (
    breakdown_tables,
    circular_table,
    flips_gallery,
    paired_table,
    rates_figure,
    rates_table,
)
from mogr.evaluation.scoring import predict, queries_for
from mogr.models.conditions import grounded_condition, lacking
from mogr.report.page import Report, Section
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run
from mogr.runs.journal import Journal
from mogr.runs.launch import on_devices
from mogr.stats import Rate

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
    loaded = load_backend(settings, held_out=True)
    items = degrade(loaded.pool.items, Degradation(settings.blur, settings.downscale))
    gaps = _gaps(items, settings.conditions)
    if not (queries := queries_for(items, settings.conditions)):
        raise MogrError(" ".join(["There is nothing to score.", *gaps]))
    turns = [(item, condition, steps) for item, condition in queries for steps in _rotations(item, settings.circular)]
    rotated = [(item.rotated(steps), condition) for item, condition, steps in turns]
    loaded.check(rotated)

    outputs = (PREDICTIONS, ROTATIONS, PROFILES, RESULTS, PAGE)
    with open_run("evaluate", loaded.settings, outputs=outputs, provenance=loaded.provenance, items=items) as run:
        scored = loaded.answer(rotated, "Scoring", run.journal)
        rotations = [steps for *_, steps in turns]
        unrotated = [row for row, steps in zip(scored, rotations, strict=True) if not steps]
        run.write_lines(PREDICTIONS, map(vars, unrotated))
        run.write_lines(PROFILES, (vars(Profile.of(item)) for item in loaded.pool.items))
        if settings.circular:
            rows = (vars(row) | {"rotation": steps} for row, steps in zip(scored, rotations, strict=True))
            run.write_lines(ROTATIONS, rows)

        measures, answers = measure(items, answered(unrotated)), Answers(answered(unrotated))
        own = without_placebos(items)
        uids = {item.uid for item in own}
        circled = [row for row in scored if row.uid in uids] if settings.circular else []
        any_unreadable = any(isinstance(row, Unreadable) for row in circled)
        notes = [*loaded.pool.notes, *gaps, *reply_notes(scored), *letter_mass_notes(measures.letter_mass)]
        notes.append(f"Images: {loaded.metadata['Images']}.")
        if len(own) < len(items):
            notes.append("Placebo captions count only in their own table. `mogr study` tests them in pairs.")
        result = Evaluation(
            **vars(measures),
            paired=_beside_the_base(loaded, own, answers, run.journal / "base"),
            circular_accuracy=circular_accuracy(circled) or None,
            readable_circular_accuracy=circular_accuracy(circled, readable_only=True) if any_unreadable else None,
            failed=dict(Counter(row.condition for row in unrotated if isinstance(row, Failed))),
            images=loaded.metadata["Images"],
            parameters=loaded.parameters,
            notes=notes,
            out=run.folder,
        )
        sections = [*_rate_sections(result), flips_gallery("Flipped items", own, answers)]
        run.publish(result, Report("Modality distraction", sections, notes, loaded.metadata | _knob_facts(settings)))
        return result


def _beside_the_base(
    loaded: ModelBackend, items: Sequence[Item], tuned: Answers, journal: Journal
) -> Comparison | None:
    """A vector's own distraction rate falls when it merely solves fewer items, so the base model is scored too."""
    both = tuned.having(tuned.grounded(items), "vt")
    if not (both and isinstance(loaded, LoadedModel) and loaded.adapter):
        return None
    queries = [(item, condition) for item in both for condition in (grounded_condition(item), "vt")]
    with loaded.as_base():
        return compare(both, Answers(predict(loaded.backbone, queries, "Scoring the base model", journal)), tuned)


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
