"""The parts of a report that show a pool's items."""

from collections import Counter
from collections.abc import Mapping, Sequence

from mogr.data.item import LETTERS, Item
from mogr.data.pool import grouped
from mogr.pools.certification import FAULTS
from mogr.report.page import Card, Gallery, Section, Table, evenly_spaced
from mogr.stats import Agreement, Rate

EXAMPLES = 24
RIGHT_OPTION = "The right option is green and ticked."

Counts = Mapping[str, Mapping[str, int]]


def pool_sections(items: Sequence[Item]) -> list[Section]:
    # An item and its placebos share a card, so that their captions can be compared.
    versions = grouped(items, lambda item: item.extra.get("source_uid", item.uid) if _placebo(item) else item.uid)
    # An item that got no adversarial caption says nothing of how good they are.
    groups = [group for group in versions.values() if group[0].adv_caption] or list(versions.values())
    cards = [Card(first, {}, details=_details(first, others)) for first, *others in evenly_spaced(groups, EXAMPLES)]
    return [_counts_table(items), Gallery("Examples", cards, f"Evenly spaced through the pool. {RIGHT_OPTION}")]


def sheet_gallery(by_key: Mapping[str, Item]) -> Gallery:
    """The rows of an audit sheet, with pictures large enough to judge a question by."""
    cards = [
        Card(item, {}, heading=f"{key}: answerable from the {_source(item)} only?") for key, item in by_key.items()
    ]
    return Gallery("Items", cards, f"In the sheet's order. {RIGHT_OPTION}", large=True)


def _counts_table(items: Sequence[Item]) -> Table:
    counts = Counter((item.domain or "–", item.label) for item in items)
    rows = [
        [domain, *(f"{counts[domain, label]:,}" for label in ("vision", "text"))]
        for domain in sorted({domain for domain, _ in counts})
    ]
    return Table("Items by domain", ["domain", "vision items", "text items"], rows, printed=False)


def _details(item: Item, others: Sequence[Item]) -> dict[str, str]:
    details = {_placebo(other): other.caption or "" for other in others}
    if item.adv_caption:
        asserted = item.extra.get("adv_option")
        aim = f", for {LETTERS[item.options.index(asserted)]}" if asserted in item.options else ""
        details[f"adversarial{aim}"] = item.adv_caption
    if isinstance(score := item.extra.get("retrieval_score"), float):
        details["retrieval score"] = f"{score:.2f}"
    return details | {"grounded in": f"the {_source(item)}"}


def _placebo(item: Item) -> str:
    return str(item.extra.get("placebo") or "")


def _source(item: Item) -> str:
    return item.media_kind if item.label == "vision" else "caption" if item.caption else "question"


def certification_tables(
    kept: Mapping[str, Rate],
    removed: Counts,
    alone: Counts,
    agreement: Mapping[str, Agreement],
    readable_only: Mapping[str, Rate] | None = None,
) -> list[Table]:
    """How many items were kept, why the others were not, and how far a second oracle agrees."""
    rates: list[list[object]] = [["kept", *kept.values()]]
    if readable_only:
        rates.append(["kept, readable only", *readable_only.values()])
    faults = [
        [words, *(f"{removed[label][name]:,} ({alone[label][name]:,})" for label in kept)]
        for name, words in FAULTS.items()
    ]
    note = "An item can fail several conditions. In brackets are those that fail only that one."
    agreed = [[name, each.rate, "–" if each.kappa is None else f"{each.kappa:.2f}"] for name, each in agreement.items()]
    return [
        Table("The check", ["", *(f"{label} items" for label in kept)], [*rates, *faults], note),
        Table("The second oracle", ["verdict", "agreement", "Cohen's kappa"], agreed),
    ]
