"""`mogr debias`, which repairs a benchmark with GroundAttack and audits it before and after."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from mogr.config import takes
from mogr.data.export import write_parquet, write_tsv
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import digest_items
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias, Repair
from mogr.easy_options.config import SELECTORS, DebiasSettings
from mogr.easy_options.debias_notes import (
    candidate_notes,
    derived_field_changes,
    lost_gains,
    option_changes,
    remaining_shortcuts,
)
from mogr.easy_options.debias_report import debias_finding, debias_sections
from mogr.easy_options.ground_attack.candidate_generator import CANDIDATES, CAPTIONS, CandidateGenerator
from mogr.easy_options.ground_attack.repair import repair
from mogr.models.chat import Usage
from mogr.progress import progress_bar
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run

TSV, PARQUET = "export/items.tsv", "export/items.parquet"
OUTPUTS = (ITEMS_FILE, "media", "export", CAPTIONS, CANDIDATES, PREDICTIONS, RESULTS, PAGE)


@dataclass(frozen=True)
class Debiasing:
    """The result of `mogr.debias`. The repaired items themselves are in items.jsonl, in the folder `out`."""

    repaired: int
    """How many items had enough candidates for the selector to choose their wrong options."""
    kept: dict[str, int]
    """How many items were left as they were, by reason."""
    dropped: dict[str, int]
    """How many candidates were dropped, by reason."""
    before: Bias
    """The audit of the original options."""
    after: Repair
    """The audit of the options that were saved."""
    by_selector: dict[str, Repair]
    """The audit of each selector's options."""
    by_m: dict[str, dict[str, Repair]]
    """For each selector and each number of wrong options, an audit by the heuristic baselines alone."""
    usage: dict[str, Usage]
    """The requests and tokens of the LLM and of the captioner."""
    notes: list[str]
    """The sentences that the summary ends with."""
    out: Path
    """The run's folder."""


@takes(DebiasSettings)
def debias(settings: DebiasSettings) -> Debiasing:
    """Replace each question's wrong options by ones among which the image alone does not give the answer away."""
    pool = load_checked_pool(settings)
    generator, auditor = CandidateGenerator(pool.items, settings, settings), BiasAuditor(settings, pool)
    provenance = auditor.provenance | generator.provenance | {"data_hash": digest_items(pool.items)}
    with open_run("debias", settings, outputs=OUTPUTS, provenance=provenance, items=pool.items) as run:
        for chat in generator.chats.values():
            chat.store_with_run(run.journal)
        candidates = generator.generate(run.folder)

        def repaired_by(selector: str, m: int | None) -> list[Item]:
            return repair(candidates, auditor.matcher, selector, m, settings.seed)

        items = repaired_by(settings.selector, settings.m)
        path = write_items(items, run.folder, copy_media=False)
        write_tsv(items, run.folder / TSV)
        write_parquet(items, run.folder / PARQUET)

        selectors: list[str] = [name for name in SELECTORS if name in (settings.selector, *settings.compare)]
        versions: dict[str, Sequence[Item]] = {"original": pool.items}
        for name in selectors:
            versions[name] = items if name == settings.selector else repaired_by(name, settings.m)
        outcomes = auditor.audit(versions, run.journal)
        rows = ({"options_from": name, **row} for name, each in outcomes.items() for row in prediction_rows(each))
        run.write_lines(PREDICTIONS, rows)
        original, saved = outcomes["original"], outcomes[settings.selector]
        by_selector = {name: Repair.of(outcomes[name], original, settings.dependent) for name in selectors}

        by_m: dict[str, dict[str, Repair]] = {name: {} for name in selectors}
        with progress_bar("Other values of m", len(selectors) * len(settings.compare_m)) as advance:
            for name, m in product(selectors, settings.compare_m):
                by_m[name][str(m)] = Repair.of(auditor.heuristics_only(repaired_by(name, m)), original)
                advance(1)

        kept = dict(Counter(item.extra["kept_because"] for item in items if not item.extra["debiased"]))
        before, after = original.bias(settings.dependent), by_selector[settings.selector]
        notes = [
            *lost_gains(after),
            *remaining_shortcuts(after, saved.by_category()),
            *option_changes(items, kept),
            *candidate_notes(items, generator),
            *derived_field_changes(pool.items, items),
            *auditor.notes,
        ]
        result = Debiasing(
            after.repaired,
            kept,
            generator.dropped,
            before,
            after,
            by_selector,
            by_m,
            generator.usage,
            notes,
            run.folder,
        )
        finding = debias_finding(before, after, sum(item.extra["new_options"] > 0 for item in items), len(items))
        sections = debias_sections(before, by_selector, by_m, settings.selector, original, saved)
        metadata = auditor.metadata | {"Candidates": Path(settings.candidates).name, "Selector": settings.selector}
        run.publish(result, Report("Repaired options", sections, notes, metadata, finding=finding))
        print(f"The items are in {path}")
        return result
