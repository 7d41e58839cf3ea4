"""`mogr evaluate`, which measures a model's accuracy and modality distraction."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mogr.config import takes
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.backends import ModelBackend, load_backend, reply_notes
from mogr.evaluation.columns import PredictionTable, column_reader
from mogr.evaluation.config import EvaluateSettings
from mogr.evaluation.distraction import (
    Answers,
    Comparison,
    answered,
    circular_accuracy,
    compare,
    measure,
    rates_by,
    without_placebos,
)
from mogr.evaluation.loaded_model import letter_mass_notes
from mogr.evaluation.named_option import NamedFlips
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable
from mogr.evaluation.profiles import PROFILES, Profile
from mogr.evaluation.provenance import layout_provenance
from mogr.evaluation.report import flips_gallery
from mogr.evaluation.results import Evaluation, TemplateResult
from mogr.evaluation.scoring import queries_for
from mogr.evaluation.summary import evaluation_finding, evaluation_sections
from mogr.evaluation.transfer.checks import check_transfer
from mogr.evaluation.transfer.report import transfer_notes, transfer_sections, transfer_warning
from mogr.models.conditions import grounded_condition, lacking
from mogr.models.layouts import Layout
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, Run, open_run
from mogr.runs.journal import Journal
from mogr.runs.launch import on_devices

ROTATIONS, BY_TEMPLATE = "rotations.jsonl", "predictions-by-template.jsonl"
ADDITIONS = ("group_by", "checks", "check_items")
"""The settings that only add to the report, and so may be given to a finished run."""


class _Scored(NamedTuple):
    """What came of asking every question under one template."""

    outcomes: Sequence[Outcome]
    """One for each item, condition and rotation."""
    rotations: Sequence[int]
    paired: Comparison | None = None

    @property
    def unrotated(self) -> list[Outcome]:
        return [row for row, steps in zip(self.outcomes, self.rotations, strict=True) if not steps]


@takes(EvaluateSettings)
@on_devices
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Measure accuracy and modality distraction, with or without an adapter, under one template or several."""
    loaded = load_backend(settings, held_out=True)
    degradation = Degradation(settings.blur, settings.downscale)
    items = degrade(loaded.pool.items, degradation)
    columns = {name: column_reader(name, items, settings.columns) for name in settings.group_by or ()}
    left_out = _left_out_notes(items, settings.conditions)
    if not (queries := queries_for(items, settings.conditions)):
        raise MogrError(" ".join(["There is nothing to score.", *left_out]))
    turns = [(item, condition, steps) for item, condition in queries for steps in _rotations(item, settings.circular)]
    rotated = [(item.rotated(steps), condition) for item, condition, steps in turns]
    layouts = _by_name(loaded.settings.layouts)
    if settings.endpoint:  # The limit on requests is for all the templates together.
        loaded.check(rotated * len(layouts))
    else:
        for layout in layouts.values():
            loaded.check(rotated, layout)

    outputs = (PREDICTIONS, ROTATIONS, PROFILES, RESULTS, PAGE, *([BY_TEMPLATE] if len(layouts) > 1 else []))
    provenance = loaded.provenance | layout_provenance(*layouts.values())
    with open_run(
        "evaluate", loaded.settings, outputs=outputs, provenance=provenance, items=items, may_change=ADDITIONS
    ) as run:
        reported, scored = without_placebos(items), {}
        for number, (name, layout) in enumerate(layouts.items()):
            journal = run.journal / f"template{number + 1}" if number else run.journal
            task = f"Scoring under {name}" if len(layouts) > 1 else "Scoring"
            found = _Scored(loaded.answer(rotated, task, journal, layout), [steps for *_, steps in turns])
            paired = _compare_with_base(loaded, reported, Answers(answered(found.unrotated)), journal / "base", layout)
            scored[name] = found._replace(paired=paired)
        _write_rows(run, scored, circular=settings.circular)
        run.write_lines(PROFILES, (vars(Profile.of(item)) for item in loaded.pool.items))

        results = {name: _measure(items, found, columns, circular=settings.circular) for name, found in scored.items()}
        first, transfer = next(iter(layouts)), None
        if settings.checks and loaded.adapter:
            transfer = check_transfer(loaded.adapter, loaded.settings.w, reported, settings, run.journal)
        notes = [
            *loaded.pool.notes,
            *left_out,
            *_answer_notes(scored, results),
            f"Images: {loaded.metadata['Images']}.",
        ]
        notes += transfer_notes(transfer)
        if len(reported) < len(items):
            notes.append(
                "The items with placebo captions count only in the table by placebo. "
                "`mogr study` tests each placebo against the true captions."
            )
        result = Evaluation(
            **vars(results[first]),
            by_template=results if len(results) > 1 else {},
            transfer=transfer,
            images=loaded.metadata["Images"],
            parameters=loaded.parameters,
            notes=notes,
            out=run.folder,
            _table=PredictionTable.of(items, {name: found.unrotated for name, found in scored.items()}),
        )
        gallery = flips_gallery("Distracted items", reported, Answers(answered(scored[first].unrotated)))
        sections = [*evaluation_sections(result), *transfer_sections(transfer), gallery]
        metadata = loaded.metadata | _degradation_metadata(degradation)
        if len(layouts) > 1:
            metadata["Prompt"] = "; ".join(layout.description for layout in layouts.values())
        finding = evaluation_finding(result) + transfer_warning(transfer)
        run.publish(result, Report("Modality distraction", sections, notes, metadata, finding))
        return result


def _by_name(layouts: Sequence[Layout]) -> dict[str, Layout]:
    """Files in two folders may have one name, and then each gets its place in the list."""
    counts = Counter(layout.name for layout in layouts)
    return {
        layout.name if counts[layout.name] == 1 else f"{layout.name} ({number})": layout
        for number, layout in enumerate(layouts, 1)
    }


def _measure(
    items: Sequence[Item], scored: _Scored, columns: Mapping[str, Callable[[Item], Any]], *, circular: bool
) -> TemplateResult:
    predictions, reported = answered(scored.unrotated), without_placebos(items)
    answers, uids = Answers(predictions), {item.uid for item in reported}
    circular_rows = [row for row in scored.outcomes if row.uid in uids] if circular else []
    any_unreadable = any(isinstance(row, Unreadable) for row in circular_rows)
    return TemplateResult(
        **vars(measure(items, predictions)),
        by_column={
            name: rates_by(items if name == "placebo" else reported, answers, key) for name, key in columns.items()
        },
        named_option=NamedFlips.of(reported, answers),
        paired=scored.paired,
        circular_accuracy=circular_accuracy(circular_rows) or None,
        readable_circular_accuracy=circular_accuracy(circular_rows, readable_only=True) if any_unreadable else None,
        failed=dict(Counter(row.condition for row in scored.unrotated if isinstance(row, Failed))),
    )


def _write_rows(run: Run, scored: Mapping[str, _Scored], *, circular: bool) -> None:
    """The usual files hold the first template alone, so that a row is still known by its uid and condition."""
    first = next(iter(scored.values()))
    run.write_lines(PREDICTIONS, map(vars, first.unrotated))
    if circular:
        rotations = zip(first.outcomes, first.rotations, strict=True)
        run.write_lines(ROTATIONS, (vars(row) | {"rotation": steps} for row, steps in rotations))
    if len(scored) > 1:
        rows = ({"template": name} | vars(row) for name, found in scored.items() for row in found.unrotated)
        run.write_lines(BY_TEMPLATE, rows)


def _answer_notes(scored: Mapping[str, _Scored], results: Mapping[str, TemplateResult]) -> list[str]:
    return [
        f"Template {name}: {note}" if len(scored) > 1 else note
        for name, found in scored.items()
        for note in (*reply_notes(found.outcomes), *letter_mass_notes(results[name].letter_mass))
    ]


def _compare_with_base(
    loaded: ModelBackend, items: Sequence[Item], tuned: Answers, journal: Journal, layout: Layout
) -> Comparison | None:
    """Score the base model too, since an adapter's own distraction falls when it merely solves fewer items."""
    both = tuned.having(tuned.grounded(items), "vt")
    if not (both and loaded.adapter):
        return None
    queries = [(item, condition) for item in both for condition in (grounded_condition(item), "vt")]
    base = loaded.answer_as_base(queries, "Scoring the base model", journal, layout)
    return compare(both, Answers(answered(base)), tuned)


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
