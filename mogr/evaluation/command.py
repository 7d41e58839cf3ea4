"""`mogr evaluate`, which measures a model's accuracy and modality distraction."""

from collections import Counter
from collections.abc import Sequence

from mogr.config import takes
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.backends import ModelBackend, load_backend, reply_notes
from mogr.evaluation.config import EvaluateSettings
from mogr.evaluation.distraction import (
    Answers,
    Comparison,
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
    evaluation_finding,
    evaluation_sections,
    flips_gallery,
)
from mogr.evaluation.results import Evaluation
from mogr.evaluation.scoring import predict, queries_for
from mogr.models.conditions import grounded_condition, lacking
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run
from mogr.runs.journal import Journal
from mogr.runs.launch import on_devices

ROTATIONS = "rotations.jsonl"


@takes(EvaluateSettings)
@on_devices
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Measure accuracy and modality distraction, with or without an adapter."""
    loaded = load_backend(settings, held_out=True)
    degradation = Degradation(settings.blur, settings.downscale)
    items = degrade(loaded.pool.items, degradation)
    left_out = _left_out_notes(items, settings.conditions)
    if not (queries := queries_for(items, settings.conditions)):
        raise MogrError(" ".join(["There is nothing to score.", *left_out]))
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
        reported = without_placebos(items)
        uids = {item.uid for item in reported}
        circular_rows = [row for row in scored if row.uid in uids] if settings.circular else []
        any_unreadable = any(isinstance(row, Unreadable) for row in circular_rows)
        notes = [*loaded.pool.notes, *left_out, *reply_notes(scored), *letter_mass_notes(measures.letter_mass)]
        notes.append(f"Images: {loaded.metadata['Images']}.")
        if len(reported) < len(items):
            notes.append(
                "The items with placebo captions count only in the table by placebo. "
                "`mogr study` tests each placebo against the true captions."
            )
        result = Evaluation(
            **vars(measures),
            paired=_compare_with_base(loaded, reported, answers, run.journal / "base"),
            circular_accuracy=circular_accuracy(circular_rows) or None,
            readable_circular_accuracy=circular_accuracy(circular_rows, readable_only=True) if any_unreadable else None,
            failed=dict(Counter(row.condition for row in unrotated if isinstance(row, Failed))),
            images=loaded.metadata["Images"],
            parameters=loaded.parameters,
            notes=notes,
            out=run.folder,
        )
        sections = [*evaluation_sections(result), flips_gallery("Distracted items", reported, answers)]
        metadata = loaded.metadata | _degradation_metadata(degradation)
        run.publish(result, Report("Modality distraction", sections, notes, metadata, evaluation_finding(result)))
        return result


def _compare_with_base(
    loaded: ModelBackend, items: Sequence[Item], tuned: Answers, journal: Journal
) -> Comparison | None:
    """Score the base model too, since an adapter's own distraction falls when it merely solves fewer items."""
    both = tuned.having(tuned.grounded(items), "vt")
    if not (both and isinstance(loaded, LoadedModel) and loaded.adapter):
        return None
    queries = [(item, condition) for item in both for condition in (grounded_condition(item), "vt")]
    with loaded.as_base():
        return compare(both, Answers(predict(loaded.backbone, queries, "Scoring the base model", journal)), tuned)


def _degradation_metadata(degradation: Degradation) -> dict[str, str]:
    if degradation == INTACT:
        return {}
    return {"Pictures": f"blur {degradation.blur:g}, downscale {degradation.downscale:g}"}


def _rotations(item: Item, circular: bool) -> range:
    return range(len(item.options) if circular else 1)


def _left_out_notes(items: Sequence[Item], conditions: Sequence[str]) -> list[str]:
    counts = Counter((condition, lacking(item, condition)) for condition in conditions for item in items)
    advice = {"caption": " --add-captions supplies distracting ones.", "image": ""}
    return [
        f"Condition {condition} leaves out the {count:,} items that have no {missing}.{advice[missing]}"
        for (condition, missing), count in counts.items()
        if missing
    ]
