"""`mogr debias`, which repairs a benchmark with GroundAttack and audits it before and after."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from mogr.config import takes
from mogr.data.export import write_parquet, write_tsv
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import digest_items
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias, Outcomes, Repair
from mogr.easy_options.config import SELECTORS, DebiasSettings
from mogr.easy_options.debias_notes import (
    candidate_notes,
    derived_field_changes,
    independence_notes,
    judge_notes,
    lost_gains,
    option_changes,
    remaining_leads,
    remaining_shortcuts,
)
from mogr.easy_options.debias_report import debias_finding, debias_sections
from mogr.easy_options.ground_attack.candidate_generator import CAPTIONS, CandidateGenerator
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.judge import Verdicts, judge_wanted
from mogr.easy_options.ground_attack.judge_model import JudgeModel, find_judge
from mogr.easy_options.ground_attack.preference import measure_preferences
from mogr.easy_options.ground_attack.reliability import JudgeReliability
from mogr.easy_options.ground_attack.repair import repair, select
from mogr.easy_options.review import review
from mogr.evaluation.audit_sheet import SHEET, SHEET_PAGE
from mogr.models.chat import Usage
from mogr.models.matcher import Matcher
from mogr.paths import public_name
from mogr.progress import progress_bar
from mogr.report.page import FIGURES, TABLES, Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, Run, open_run
from mogr.stats import Rate

CANDIDATES, TSV, PARQUET = "candidates.jsonl", "export/items.tsv", "export/items.parquet"
OUTPUTS = (ITEMS_FILE, "media", "export", CAPTIONS, CANDIDATES, PREDICTIONS, SHEET_PAGE, TABLES, FIGURES, RESULTS, PAGE)
"""The audit sheet is not among them, so that --overwrite never deletes people's work."""


@dataclass(frozen=True)
class Debiasing:
    """The result of `mogr.debias`. The repaired items themselves are in items.jsonl, in the folder `out`."""

    repaired: int
    """How many items had enough candidates for the selector to choose their wrong options."""
    changed: int
    """How many items got at least one new option."""
    kept: dict[str, int]
    """How many items were left as they were, by reason."""
    dropped: dict[str, int]
    """How many candidates were dropped, by reason."""
    judge: JudgeReliability | None
    """How reliable the judge was, and how many second right answers it may have missed. None if there was none."""
    confirmed: Rate
    """Of the items that people checked on the audit sheet, the share that has only one right answer."""
    before: Bias
    """The audit of the original options."""
    after: Repair
    """The audit of the options that were saved."""
    by_selector: dict[str, Repair]
    """The audit of each selector's options. Only those that were saved have been judged."""
    by_m: dict[str, dict[str, Repair]]
    """For each selector and each number of wrong options, an audit of unjudged options. Only the saved selector's
    have VLMs."""
    usage: dict[str, Usage]
    """The requests and tokens of the LLM, of the captioner and of a judge at an endpoint."""
    notes: list[str]
    """The sentences that the summary ends with."""
    out: Path
    """The run's folder."""


@takes(DebiasSettings)
def debias(settings: DebiasSettings) -> Debiasing:
    """Replace each question's wrong options by ones among which the image alone does not give the answer away."""
    pool = load_checked_pool(settings)
    generator, auditor = CandidateGenerator(pool.items, settings, settings), BiasAuditor(settings, pool)
    judge = find_judge(settings) if settings.judge else None
    chats = generator.chats | ({"judge": judge.chat} if judge and judge.chat else {})
    provenance = auditor.provenance | generator.provenance | {"data_hash": digest_items(pool.items)}
    metadata = {"Candidates": Path(settings.candidates).name, "Selector": settings.selector, "Judge": "none"}
    for role, chat in generator.chats.items():
        auditor.note_part(chat.name, "LLM" if role == "llm" else role)
    if judge:
        auditor.note_part(judge.name, "judge")
        provenance["judge"], metadata["Judge"] = judge.identity, public_name(judge.name)

    with open_run("debias", settings, outputs=OUTPUTS, provenance=provenance, items=pool.items) as run:
        for chat in chats.values():
            chat.store_with_run(run.journal)
        candidates = generator.generate(run.folder)
        safe, verdicts = candidates, [Verdicts(item) for item in pool.items]
        # They are written before the judge starts too, so that a judge which fails loses none of the LLM's work.
        _write_candidates(candidates, verdicts, run)
        if judge:
            with closing(judge):
                safe, verdicts = _judged(candidates, judge, auditor.matcher, settings)
            _write_candidates(
                [replace(each, dropped=own.dropped) for each, own in zip(candidates, safe, strict=True)], verdicts, run
            )
        judged_by = public_name(judge.name) if judge else None
        items = repair(safe, auditor.matcher, settings.selector, settings.m, settings.seed, judged_by)
        items, confirmed = review(pool.items, items, settings, run.folder)
        path = write_items(items, run.folder, copy_media=False)
        write_tsv(items, run.folder / TSV)
        write_parquet(items, run.folder / PARQUET)

        outcomes, by_m = _compare(pool.items, items, candidates, auditor, settings, run)
        original, saved = outcomes.pop("original"), outcomes[settings.selector]
        by_selector = {name: Repair.of(each, original, settings.dependent) for name, each in outcomes.items()}
        before, after = original.bias(settings.dependent), by_selector[settings.selector]
        reliability = JudgeReliability.of(judged_by, verdicts, settings.judge_margin, items) if judged_by else None
        kept = dict(Counter(item.extra["kept_because"] for item in items if not item.extra["debiased"]))
        dropped = dict(Counter(reason for each in safe for reason in each.dropped.values()))
        notes = [
            *lost_gains(after),
            *remaining_leads(after),
            *remaining_shortcuts(after, saved.by_category()),
            *independence_notes(after),
            *option_changes(items, kept),
            *judge_notes(reliability, confirmed),
            *candidate_notes(generator.undescribed, dropped, chats),
            *derived_field_changes(pool.items, items),
            *auditor.notes,
        ]
        result = Debiasing(
            repaired=after.repaired,
            changed=sum(item.extra["new_options"] > 0 for item in items),
            kept=kept,
            dropped=dropped,
            judge=reliability,
            confirmed=confirmed,
            before=before,
            after=after,
            by_selector=by_selector,
            by_m=by_m,
            usage={role: chat.usage for role, chat in chats.items()},
            notes=notes,
            out=run.folder,
        )
        finding = debias_finding(before, after, result.changed, len(items), reliability)
        sections = debias_sections(before, by_selector, by_m, settings.selector, original, saved, reliability)
        report = Report("Repaired options", sections, notes, auditor.metadata | metadata, finding=finding)
        report.save_sections(run.folder)
        run.publish(result, report)
        print(
            f"The items are in {path}. To check a sample by hand, look at {run.folder / SHEET_PAGE}, write yes or no "
            f"in the verdict column of {SHEET}, and run this command again."
        )
        return result


def _judged(
    candidates: Sequence[Candidates], judge: JudgeModel, matcher: Matcher, settings: DebiasSettings
) -> tuple[list[Candidates], list[Verdicts]]:
    """Return the candidates that the judge has passed, with its preferences among them, and its margins."""
    random = np.random.default_rng(settings.seed)
    choose = partial(select, matcher=matcher, selector=settings.selector, m=settings.m, random=random)
    safe, verdicts = judge_wanted(candidates, judge, choose, settings.judge_rounds, settings.judge_margin)
    return measure_preferences(safe, judge, settings.seed) if settings.balances_vlm else safe, verdicts


def _write_candidates(candidates: Sequence[Candidates], verdicts: Sequence[Verdicts], run: Run) -> None:
    rows = (
        {
            "uid": each.item.uid,
            "candidates": [text for text in each.texts if text not in each.dropped],
            "dropped": each.dropped,
            "margins": own.margins,
        }
        for each, own in zip(candidates, verdicts, strict=True)
    )
    run.write_lines(CANDIDATES, rows)


def _compare(
    originals: Sequence[Item],
    saved: Sequence[Item],
    candidates: Sequence[Candidates],
    auditor: BiasAuditor,
    settings: DebiasSettings,
    run: Run,
) -> tuple[dict[str, Outcomes], dict[str, dict[str, Repair]]]:
    """Audit the original options, the saved ones, and those that other selectors and other values of m would give."""
    selectors: list[str] = [name for name in SELECTORS if name in (settings.selector, *settings.compare)]
    others = [(name, settings.m) for name in selectors if name != settings.selector]
    others += [(name, m) for name, m in product(selectors, settings.compare_m) if m != settings.m]
    versions: dict[tuple[str, int | None], Sequence[Item]] = {("original", settings.m): originals}
    versions[settings.selector, settings.m] = saved
    with progress_bar("Other selectors and values of m", len(others)) as advance:
        for name, m in others:
            versions[name, m] = repair(candidates, auditor.matcher, name, m, settings.seed)
            advance(1)

    # For the other values of m, the VLMs are asked only about the selector that is saved.
    asked = {(name, m): items for (name, m), items in versions.items() if m == settings.m or name == settings.selector}
    outcomes = auditor.audit(asked, run.journal)
    run.write_lines(PREDICTIONS, _rows(outcomes, settings.m))
    outcomes |= {version: auditor.heuristics_only(items) for version, items in versions.items() if version not in asked}
    original = outcomes["original", settings.m]
    by_m = {
        name: {str(m): Repair.of(outcomes[name, m], original, settings.dependent) for m in settings.compare_m}
        for name in selectors
    }
    return {name: outcomes[name, settings.m] for name in ("original", *selectors)}, by_m


def _rows(outcomes: Mapping[tuple[str, int | None], Outcomes], saved_m: int | None) -> list[dict[str, object]]:
    return [
        {"options_from": name if m == saved_m else f"{name}, m = {m}", **row}
        for (name, m), each in outcomes.items()
        for row in prediction_rows(each)
    ]
