"""The parts of a report that show accuracy and distraction."""

from collections.abc import Mapping, Sequence

from mogr.data.item import Item
from mogr.evaluation.distraction import Answers, Comparison, Measures, Rates
from mogr.evaluation.outcomes import Unreadable
from mogr.models.conditions import CONDITIONS, grounded_condition
from mogr.report.page import Card, Figure, Gallery, Table
from mogr.report.plots import rate_bars
from mogr.stats import Rate

MAX_CARDS = 120
SHOWN_CHARACTERS = 300
SHOWN = {"v": "image", "t": "caption", "vt": "both", "vo": "no question"}
RATE_FORMAT = "Each cell is a rate, its Wilson 95% interval, and count/total."


def rates_table(title: str, models: Mapping[str, Rates]) -> Table:
    """A column for each model."""
    columns = [_named_rates(rates) for rates in models.values()]
    names = [name for name in columns[0] if any(column[name].total for column in columns)]
    return Table(title, ["", *models], [[name, *(column[name] for column in columns)] for name in names], RATE_FORMAT)


def circular_table(accuracy: Mapping[str, Rate], readable_only: Mapping[str, Rate] | None) -> Table:
    """Circular accuracy by condition, with the readable-only rate beside it where replies were unreadable."""
    columns = {"right in every rotation": accuracy}
    if readable_only:
        columns["readable only"] = readable_only
    rows = [[condition, *(column[condition] for column in columns.values())] for condition in accuracy]
    return Table("Circular accuracy", ["condition", *columns], rows)


def breakdown_tables(measures: Measures, suffix: str = "", *, printed: bool = True) -> list[Table]:
    tables = []
    for facet, groups in (
        ("placebo", measures.by_placebo),
        ("pool", measures.by_pool),
        ("domain", measures.by_domain),
        ("category", measures.by_category),
    ):
        if len(groups) > 1:
            rows = {name: _named_rates(rates) for name, rates in groups.items()}
            known = [name for name, rate in _named_rates(measures).items() if rate.total]
            shown = [name for name in known if "distraction" in name or "grounding" in name] or known
            cells = [[group, *(row[name] for name in shown)] for group, row in rows.items()]
            tables.append(Table(f"By {facet}{suffix}", [facet, *shown], cells, printed=printed))
    return tables


def rates_figure(title: str, models: Mapping[str, Rates]) -> Figure:
    charts = {
        "accuracy": {
            name: {f"{SHOWN[condition]}\n({condition})": rate for condition, rate in rates.accuracy.items()}
            for name, rates in models.items()
        }
    }
    note = "Lines are Wilson 95% intervals."
    if any(rates.v_distraction.total or rates.t_distraction.total for rates in models.values()):
        charts["right answers flipped"] = {
            name: {
                "by a caption\n(v-distraction)": rates.v_distraction,
                "by an image\n(t-distraction)": rates.t_distraction,
            }
            for name, rates in models.items()
        }
        note = f"Distraction is the share of right answers from one modality that adding the other flips. {note}"
    return rate_bars(title, charts, note)


def flips_gallery(title: str, items: Sequence[Item], answers: Answers, tuned: Answers | None = None) -> Gallery:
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
        "Right from one modality, wrong from both. The right option is ticked, and tags show each condition's answer."
    )
    if len(flipped) > MAX_CARDS:
        note += f" These are the first {MAX_CARDS} of {len(flipped):,}."
    return Gallery(title, cards, note)


def _named_rates(rates: Rates) -> dict[str, Rate]:
    return {f"accuracy, {name} ({CONDITIONS[name]})": rate for name, rate in rates.accuracy.items()} | {
        "v-grounding": rates.v_grounding,
        "t-grounding": rates.t_grounding,
        "v-distraction": rates.v_distraction,
        "t-distraction": rates.t_distraction,
        "v-recovery": rates.v_recovery,
        "t-recovery": rates.t_recovery,
    }


def paired_table(title: str, comparisons: Mapping[str, Comparison]) -> Table:
    """Distraction and accuracy of the base and the tuned model, on the same items."""
    rows = []
    for name, comparison in comparisons.items():
        outcomes = {"v-distraction": comparison.v_distraction, "t-distraction": comparison.t_distraction}
        outcomes |= {f"accuracy, {condition}": paired for condition, paired in comparison.accuracy.items()}
        rows += [
            [f"{name} {what}".strip(), paired.base, paired.tuned, f"{paired.p_value:.2g}"]
            for what, paired in outcomes.items()
            if paired.base.total
        ]
    note = "Both models on the same items; for distraction, those that the base model solves. p is exact McNemar."
    return Table(title, ["", "base", "tuned", "p"], rows, note)
