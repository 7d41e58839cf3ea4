"""`mogr debias`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from mogr.config import takes
from mogr.data.export import write_parquet, write_tsv
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import digest_items
from mogr.data.stale import CHECKS
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias, Repair
from mogr.easy_options.candidate_generator import CANDIDATES, CAPTIONS, CandidateGenerator
from mogr.easy_options.config import SELECTORS, DebiasSettings
from mogr.easy_options.debias_report import debias_sections, lost_gains, remaining_shortcuts
from mogr.easy_options.ground_attack import repair
from mogr.models.chat import Usage
from mogr.progress import progress_bar
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run

TSV, PARQUET = "export/items.tsv", "export/items.parquet"
OUTPUTS = (ITEMS_FILE, "media", "export", CAPTIONS, CANDIDATES, PREDICTIONS, RESULTS, PAGE)


@dataclass(frozen=True)
class Debiasing:
    repaired: int
    kept: dict[str, int]
    """The items that keep their original options, by reason."""
    dropped: dict[str, int]
    """The candidates that were turned down, by reason."""
    before: Bias
    after: Repair
    by_selector: dict[str, Repair]
    by_m: dict[str, dict[str, Repair]]
    """By selector and then by m, without the VLMs."""
    usage: dict[str, Usage]
    """Of the llm and the captioner."""
    notes: list[str]
    out: Path


@takes(DebiasSettings)
def debias(settings: DebiasSettings) -> Debiasing:
    """Replace each question's wrong options with ones that the image alone does not give away."""
    pool = load_checked_pool(settings)
    supply, panel = CandidateGenerator(pool.items, settings, settings), BiasAuditor(settings, pool)
    provenance = panel.provenance | supply.provenance | {"data_hash": digest_items(pool.items)}
    with open_run("debias", settings, outputs=OUTPUTS, provenance=provenance, items=pool.items) as run:
        for chat in supply.chats.values():
            chat.store_with_run(run.journal)
        shortlists = supply.fill(run.folder)
        items = repair(shortlists, panel.matcher, settings.selector, settings.m, settings.seed)
        path = write_items(items, run.folder, copy_media=False)
        write_tsv(items, run.folder / TSV)
        write_parquet(items, run.folder / PARQUET)

        selectors: list[str] = [name for name in SELECTORS if name in (settings.selector, *settings.compare)]
        versions: dict[str, Sequence[Item]] = {"original": pool.items}
        for name in selectors:
            versions[name] = (
                items
                if name == settings.selector
                else repair(shortlists, panel.matcher, name, settings.m, settings.seed)
            )
        outcomes = panel.examine(versions, run.journal)
        rows = ({"options_from": name, **row} for name, each in outcomes.items() for row in prediction_rows(each))
        run.write_lines(PREDICTIONS, rows)
        original = outcomes["original"]
        by_selector = {name: Repair.of(outcomes[name], original, settings.dependent) for name in selectors}

        by_m: dict[str, dict[str, Repair]] = {name: {} for name in selectors}
        with progress_bar("Other values of m", len(selectors) * len(settings.compare_m)) as advance:
            for name, m in product(selectors, settings.compare_m):
                by_m[name][str(m)] = Repair.of(
                    panel.tricks(repair(shortlists, panel.matcher, name, m, settings.seed)), original
                )
                advance(1)

        kept = dict(Counter(item.extra["kept_because"] for item in items if not item.extra["debiased"]))
        before, after = original.bias(settings.dependent), by_selector[settings.selector]
        notes = [*lost_gains(after), *remaining_shortcuts(after, outcomes[settings.selector].by_category())]
        notes += [*_account(items, kept, supply), *_outdated(pool.items, items), *panel.notes]
        result = Debiasing(
            after.repaired, kept, supply.dropped, before, after, by_selector, by_m, supply.usage, notes, run.folder
        )
        sections = debias_sections(before, by_selector, by_m, settings.selector, original, outcomes[settings.selector])
        metadata = panel.metadata | {"Candidates": Path(settings.candidates).name, "Selector": settings.selector}
        run.publish(result, Report("Repaired options", sections, notes, metadata))
        print(f"The items are in {path}")
        return result


def _account(items: Sequence[Item], kept: Mapping[str, int], supply: CandidateGenerator) -> list[str]:
    repaired = [item for item in items if item.extra["debiased"]]
    new = [item.extra["new_options"] for item in repaired]
    lines = [
        f"{len(repaired):,} of {len(items):,} items had their wrong options chosen anew: {sum(new):,} of those "
        f"{sum(len(item.options) - 1 for item in repaired):,} options are new. {new.count(0):,} items got none."
    ]
    lines += [f"{count:,} keep their original options: {reason}." for reason, count in kept.items()]
    if supply.undescribed:
        lines.append(f"{supply.undescribed:,} items have no description, so the llm was not asked about them.")
    if dropped := supply.dropped:
        lines.append(f"Candidates dropped: {'; '.join(f'{why}, {count:,}' for why, count in dropped.items())}.")
    if not (supply.settings.has_llm and supply.settings.judge):
        lines.append(
            "No judge ran, so a new option may be a right answer too, and the repaired items are marked unjudged. "
            "With --llm, one checks them."
        )
    elif unjudged := sum(item.extra["unjudged"] for item in items):
        lines.append(f"The judge gave no readable verdict for {unjudged:,} repaired items, which are marked unjudged.")
    return lines + [f"The {role}, {chat.account}" for role, chat in supply.chats.items()]


def _outdated(before: Sequence[Item], after: Sequence[Item]) -> list[str]:
    """What had to change with the options."""
    pairs, lines = list(zip(before, after, strict=True)), []
    for field, remedy in (("caption", "--add-captions"), ("adv_caption", "`mogr pool adversarial`")):
        changed = [getattr(new, field) for old, new in pairs if getattr(new, field) != getattr(old, field)]
        lost = changed.count(None)
        if rewritten := len(changed) - lost:
            lines.append(f"mogr wrote the {field} of {rewritten:,} items again, since it named a removed option.")
        if lost:
            lines.append(f"{lost:,} items lost their {field}, which was about the old options. {remedy} gives others.")
    if unchecked := sum(any(name in old.extra and name not in new.extra for name in CHECKS) for old, new in pairs):
        lines.append(
            f"{unchecked:,} items lost their certification or audit, which was of the old options. "
            "`mogr pool certify` checks them again."
        )
    return lines
