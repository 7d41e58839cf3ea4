"""The findings, tables and examples in the reports of the `mogr pool` commands."""

from collections import Counter
from collections.abc import Mapping, Sequence

from mogr.data.item import LETTERS, Item
from mogr.data.pool import grouped
from mogr.pools.certification import FAULTS
from mogr.report.cells import Cell, Number
from mogr.report.page import Card, Gallery, Section, Table, evenly_spaced
from mogr.stats import Agreement, Rate

EXAMPLES = 24
RIGHT_OPTION = "The right option is green and ticked."
DECISIONS = {
    "kept": "the item is kept",
    "pass_v": "right from the image alone",
    "pass_t": "right from the caption alone",
    "pass_vt": "right from both together",
}

Counts = Mapping[str, Mapping[str, int]]


def pool_sections(items: Sequence[Item]) -> list[Section]:
    # An item and its placebos share a card, so that their captions can be compared.
    """Return a table of a pool's items by domain, and a gallery of examples."""
    versions = grouped(items, lambda item: item.extra.get("source_uid", item.uid) if _placebo(item) else item.uid)
    # An item that got no adversarial caption says nothing of how good they are.
    groups = [group for group in versions.values() if group[0].adv_caption] or list(versions.values())
    cards = [Card(first, {}, details=_details(first, others)) for first, *others in evenly_spaced(groups, EXAMPLES)]
    return [
        _counts_table(items),
        Gallery("Examples", cards, f"These are evenly spaced through the pool. {RIGHT_OPTION}"),
    ]


def sheet_gallery(by_key: Mapping[str, Item]) -> Gallery:
    """Return the items of an audit sheet under their keys, with pictures large enough to judge a question by."""
    cards = [
        Card(item, {}, heading=f"{key}: answerable from the {_source(item)} only?") for key, item in by_key.items()
    ]
    return Gallery("Items", cards, f"The items are in the sheet's order. {RIGHT_OPTION}", large=True)


def _counts_table(items: Sequence[Item]) -> Table:
    counts = Counter((item.domain or "–", item.label) for item in items)
    rows: list[list[Cell]] = [
        [domain, *(counts[domain, label] for label in ("vision", "text"))]
        for domain in sorted({domain for domain, _ in counts})
    ]
    return Table("Items by domain", ["domain", "vision items", "text items"], rows, printed=False)


def _details(item: Item, others: Sequence[Item]) -> dict[str, str]:
    details = {_placebo(other): other.caption or "" for other in others}
    if item.adv_caption:
        asserted = item.extra.get("adv_option")
        target = f", for {LETTERS[item.options.index(asserted)]}" if asserted in item.options else ""
        details[f"adversarial{target}"] = item.adv_caption
    if isinstance(score := item.extra.get("retrieval_score"), float):
        details["retrieval score"] = f"{score:.2f}"
    return details | {"grounded in": f"the {_source(item)}"}


def _placebo(item: Item) -> str:
    return str(item.extra.get("placebo") or "")


def _source(item: Item) -> str:
    return item.media_kind if item.label == "vision" else "caption" if item.caption else "question"


def certification_finding(oracle: str, kept: int, total: int, *, rotate: bool) -> str:
    """Return the main result of a certification, which the report and the data card both give.

    Args:
        oracle: The oracle's name.
        kept: How many items it kept.
        total: How many items it was asked about.
        rotate: Whether it was asked every rotation of the options.
    """
    asked = "with the options in every rotation" if rotate else "once under each condition"
    return (
        f"The oracle {oracle} certified {kept:,} of the {total:,} items: it answered them correctly from their own "
        f"modality (the image or the caption) and from both together, and not from the other modality alone. "
        f"Each question was asked {asked}."
    )


def agreement_note(agreement: Agreement, name: str = "") -> str:
    """Return a sentence on how often the second oracle makes the same decision as the first.

    Args:
        agreement: Their agreement on whether to keep an item.
        name: The second oracle's name, if it is known.
    """
    oracle = f"The second oracle, {name}," if name else "The second oracle"
    return (
        f"{oracle} made the same decision as the first, to keep or to remove, on {agreement.rate.count:,} of the "
        f"{agreement.rate.total:,} items that both answered."
    )


def certification_tables(
    kept: Mapping[str, Rate],
    removed: Counts,
    alone: Counts,
    agreement: Mapping[str, Agreement],
    readable_only: Mapping[str, Rate] | None = None,
) -> list[Table]:
    """Return the tables of how many items were kept, why the others were not, and how far a second oracle agrees.

    Args:
        kept: The share of the vision items and of the text items that were kept.
        removed: For each label, how many items were removed for each reason.
        alone: The same, counting only the items that have no other reason.
        agreement: The two oracles' agreement on each decision. It is empty without a second oracle.
        readable_only: The shares kept among the items whose every reply was readable, if some were not.
    """
    rates: list[list[Cell]] = [["kept", *kept.values()]]
    if readable_only:
        rates.append(["kept, readable only", *readable_only.values()])
    reasons: list[list[Cell]] = [
        [words, *(counts[label][name] for label in kept for counts in (removed, alone))]
        for name, words in FAULTS.items()
    ]
    columns = [column for label in kept for column in (f"{label} items", "for this reason only")]
    note = "An item can be removed for several reasons, and is then counted under each of them."
    agreed: list[list[Cell]] = [
        [DECISIONS[name], each.rate, Number(each.kappa, ".2f")] for name, each in agreement.items()
    ]
    return [
        Table("Items that the oracle kept", ["", *(f"{label} items" for label in kept)], rates),
        Table("Why the other items were removed", ["", *columns], reasons, note),
        Table("Agreement with the second oracle", ["decision", "agreement", "Cohen's kappa"], agreed),
    ]
