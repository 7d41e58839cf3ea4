"""The parts of a report that show accuracy and distraction."""

from collections.abc import Mapping, Sequence
from itertools import islice

from mogr.data.item import Item
from mogr.evaluation.distraction import Answers, Comparison, Measures, Rates
from mogr.evaluation.outcomes import Unreadable
from mogr.models.conditions import CONDITIONS, grounded_condition
from mogr.report.cells import Cell, Number, p_value_text
from mogr.report.page import Card, Figure, Gallery, Table
from mogr.report.plots import rate_bars
from mogr.stats import Paired, Rate

MAX_CARDS = 120
MAX_GROUPS = 200
SHOWN_CHARACTERS = 300
SHOWN = {"v": "image", "t": "caption", "vt": "both", "vo": "no question"}
RATE_FORMAT = "Each entry is a rate, then its Wilson 95% interval, then the count over the total."
MODALITIES = {"v": ("vision", "image", "caption"), "t": ("text", "caption", "image")}
"""For each kind of distraction: the label of its items, the modality that answers them, and the one that is added."""


def distraction_sentence(kind: str, rate: Rate) -> str:
    """Return a sentence that gives a v-distraction or t-distraction, as `kind` says, on at least one item."""
    label, own, added = MODALITIES[kind]
    return (
        f"Of the {_items(rate.total, label)} that the model answers correctly from the {own} alone, it gets "
        f"{rate.count:,} wrong once the {added} is added: a {kind}-distraction of {rate.rate:.1%} "
        f"(95% interval {rate.low:.1%} to {rate.high:.1%})."
    )


def paired_sentence(kind: str, paired: Paired, tuned: str) -> str:
    """Return a sentence that sets a tuned model's distraction beside its base model's.

    Args:
        kind: 'v' for v-distraction, or 't' for t-distraction.
        paired: The two models' distraction, on at least one item.
        tuned: The words that follow the tuned model's rate, such as 'with the adapter'.
    """
    label, own, _ = MODALITIES[kind]
    return (
        f"On the {_items(paired.base.total, label)} that the base model answers correctly from the {own} alone, "
        f"{kind}-distraction is {paired.base.rate:.1%} for the base model and {paired.tuned.rate:.1%} {tuned} "
        f"({p_value_text(paired.p_value)})."
    )


def rates_table(title: str, models: Mapping[str, Rates]) -> Table:
    """Return a table of accuracy, grounding, distraction and recovery, with a column for each named model."""
    columns = [_named_rates(rates) for rates in models.values()]
    names = [name for name in columns[0] if any(column[name].total for column in columns)]
    return Table(title, ["", *models], [[name, *(column[name] for column in columns)] for name in names], RATE_FORMAT)


def circular_table(accuracy: Mapping[str, Rate], readable_only: Mapping[str, Rate] | None) -> Table:
    """Return a table of circular accuracy by condition, with the readable-only rates beside it if there are any."""
    columns = {"right in every rotation": accuracy}
    if readable_only:
        columns["readable only"] = readable_only
    rows: list[list[Cell]] = [
        [condition, *(column[condition] for column in columns.values())] for condition in accuracy
    ]
    return Table("Circular accuracy", ["condition", *columns], rows)


def breakdown_tables(measures: Measures, suffix: str = "", *, printed: bool = True) -> list[Table]:
    """Return a table each by placebo, pool, domain and category, for those of them in which the items differ.

    Args:
        measures: The model's rates.
        suffix: Words to add to each title, such as the model's name.
        printed: Whether the terminal shows the tables too.
    """
    facets = {
        "placebo": measures.by_placebo,
        "pool": measures.by_pool,
        "domain": measures.by_domain,
        "category": measures.by_category,
    }
    return [
        group_table(f"By {facet}{suffix}", facet, groups)._replace(printed=printed)
        for facet, groups in facets.items()
        if len(groups) > 1
    ]


def group_table(title: str, facet: str, groups: Mapping[str, Rates]) -> Table:
    """Return a table of grounding and distraction, or failing those of accuracy, with a row for each group.

    Args:
        title: The table's heading.
        facet: What the groups differ in, such as 'domain'.
        groups: Each group's rates. Only the first `MAX_GROUPS` are shown.
    """
    rows = {name: _named_rates(rates) for name, rates in islice(groups.items(), MAX_GROUPS)}
    known = [name for name in next(iter(rows.values()), ()) if any(row[name].total for row in rows.values())]
    shown = [name for name in known if "distraction" in name or "grounding" in name] or known
    cells: list[list[Cell]] = [[group, *(row[name] for name in shown)] for group, row in rows.items()]
    note = f"These are the first {MAX_GROUPS} of {len(groups):,} groups, and results.json has them all."
    return Table(title, [facet, *shown], cells, note if len(groups) > MAX_GROUPS else "")


def rates_figure(title: str, models: Mapping[str, Rates]) -> Figure:
    """Return a figure of accuracy and distraction, with a colour for each named model."""
    charts = {
        "accuracy": {
            name: {f"{SHOWN[condition]}\n({condition})": rate for condition, rate in rates.accuracy.items()}
            for name, rates in models.items()
        }
    }
    note = "Lines are Wilson 95% intervals."
    if any(rates.v_distraction.total or rates.t_distraction.total for rates in models.values()):
        charts["distraction"] = {
            name: {
                "by a caption\n(v-distraction)": rates.v_distraction,
                "by an image\n(t-distraction)": rates.t_distraction,
            }
            for name, rates in models.items()
        }
        note = f"Distraction is the share of right answers from one modality that the other turns wrong. {note}"
    return rate_bars(title, charts, note)


def flips_gallery(title: str, items: Sequence[Item], answers: Answers, tuned: Answers | None = None) -> Gallery:
    """Return a gallery of the items that a model is distracted on.

    Args:
        title: The gallery's heading.
        items: The items that were scored.
        answers: The model's answers.
        tuned: A tuned model's answers, to show beside them.
    """
    flipped = answers.flipped(items)
    cards = []
    for item in flipped[:MAX_CARDS]:
        shown = {condition: answers.get(item, condition) for condition in (grounded_condition(item), "vt")}
        if tuned:
            shown["vt, tuned"] = tuned.get(item, "vt")
        marks = {tag: row.predicted for tag, row in shown.items() if row.predicted is not None}
        unread = {
            f"Unreadable reply ({tag})": row.reply[-SHOWN_CHARACTERS:]
            for tag, row in shown.items()
            if isinstance(row, Unreadable)
        }
        cards.append(Card(item, marks, details=unread))
    note = (
        "The model answers these items correctly from their own modality alone, and wrongly once the other is added. "
        "The right option is ticked, and the tags show the answer under each condition."
    )
    if len(flipped) > MAX_CARDS:
        note += f" These are the first {MAX_CARDS} of {len(flipped):,}."
    return Gallery(title, cards, note)


def paired_table(title: str, comparisons: Mapping[str, Comparison]) -> Table:
    """Return a table of the base and the tuned model's distraction and accuracy, for each named comparison."""
    rows: list[list[Cell]] = []
    for name, comparison in comparisons.items():
        outcomes = {"v-distraction": comparison.v_distraction, "t-distraction": comparison.t_distraction}
        outcomes |= {f"accuracy, {condition}": paired for condition, paired in comparison.accuracy.items()}
        rows += [
            [f"{name} {what}".strip(), paired.base, paired.tuned, Number(paired.p_value, ".2g")]
            for what, paired in outcomes.items()
            if paired.base.total
        ]
    note = (
        "Both models are measured on the same items. For distraction, these are the items that the base model solves. "
        "p is from the exact McNemar test."
    )
    return Table(title, ["", "base", "tuned", "p"], rows, note)


def _named_rates(rates: Rates) -> dict[str, Rate]:
    return {f"accuracy, {name} ({CONDITIONS[name]})": rate for name, rate in rates.accuracy.items()} | {
        "v-grounding": rates.v_grounding,
        "t-grounding": rates.t_grounding,
        "v-distraction": rates.v_distraction,
        "t-distraction": rates.t_distraction,
        "v-recovery": rates.v_recovery,
        "t-recovery": rates.t_recovery,
    }


def _items(count: int, label: str) -> str:
    return f"one {label} item" if count == 1 else f"{count:,} {label} items"
