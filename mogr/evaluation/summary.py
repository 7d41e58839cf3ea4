"""The finding, the figures and the tables of `mogr evaluate`'s own report."""

from collections.abc import Mapping

from mogr.evaluation.distraction import Rates
from mogr.evaluation.named_option import NamedFlips
from mogr.evaluation.report import (
    MODALITIES,
    SHOWN,
    breakdown_tables,
    circular_table,
    distraction_sentence,
    group_table,
    paired_sentence,
    paired_table,
    rates_table,
)
from mogr.evaluation.results import Evaluation, TemplateResult
from mogr.report.cells import Cell, Number
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import rate_bars, rate_rows
from mogr.stats import Rate

MAX_PLOTTED_GROUPS = 30
INTERVALS = "Lines are Wilson 95% intervals."


def evaluation_finding(result: Evaluation) -> str:
    """Return the main result of `evaluate`: distraction, paired if there is an adapter, or failing that accuracy."""
    finding = _one_templates_finding(result)
    if not result.by_template:
        return finding
    ranges = [sentence for kind in MODALITIES if (sentence := _range_sentence(kind, result.by_template))]
    return " ".join([*ranges, f"The rest is under the first template, {next(iter(result.by_template))}.", finding])


def evaluation_sections(result: Evaluation) -> list[Section]:
    """Return the figures and the tables of `evaluate`. Templates come first, then an adapter's paired comparison."""
    columns: dict[str, Rates] = {"rate [95% interval] count/total": result}
    if result.readable_only:
        columns["readable only"] = result.readable_only
    sections = _template_sections(result.by_template) if result.by_template else []
    if result.paired:
        sections += [
            paired_table("The adapter beside the base model, on the same items", {"": result.paired}),
            rates_table("The adapter's own rates, with distraction on the items that it solves", columns),
        ]
    else:
        sections += [_overview_figure(result), rates_table("Rates", columns)]
    sections.append(_named_option_table({name: each.named_option for name, each in result.by_template.items()}))
    sections.append(circular_table(result.circular_accuracy or {}, result.readable_circular_accuracy))
    for column, groups in result.by_column.items():
        if 1 < len(groups) <= MAX_PLOTTED_GROUPS:
            sections.append(_groups_figure(f"Grounding and distraction by {column}", result, groups))
        sections.append(group_table(f"By {column}", column, groups))
    return [*sections, *(table for table in breakdown_tables(result) if table.header[0] not in result.by_column)]


def _one_templates_finding(result: TemplateResult) -> str:
    sentences = []
    if result.paired:
        comparisons = {"v": result.paired.v_distraction, "t": result.paired.t_distraction}
        sentences = [
            paired_sentence(kind, paired, "with the adapter")
            for kind, paired in comparisons.items()
            if paired.base.total
        ]
    if not sentences:
        rates = {"v": result.v_distraction, "t": result.t_distraction}
        sentences = [distraction_sentence(kind, rate) for kind, rate in rates.items() if rate.total]
    if (named := result.named_option.flips).total:
        sentences.append(
            f"Where a caption that names a wrong option flips {'the adapted model' if result.paired else 'the answer'}"
            f", {named.count:,} of {named.total:,} flips go to that option ({named.rate:.1%}), and chance would give "
            f"{result.named_option.chance:.1%}."
        )
    if sentences:
        return " ".join(sentences)
    accuracies = ", ".join(
        f"{rate.count:,} of {rate.total:,} items correctly under {condition} ({rate.rate:.1%})"
        for condition, rate in result.accuracy.items()
        if rate.total
    )
    return (
        f"The model answers {accuracies or 'no item'}. Distraction is not measured, since no item was "
        "both answered correctly from its own modality alone and scored under vt."
    )


def _range_sentence(kind: str, results: Mapping[str, TemplateResult]) -> str | None:
    """With an adapter these are the paired rates, on the items that the base model solves."""
    field, adapted = f"{kind}_distraction", any(each.paired for each in results.values())
    rates = {
        name: getattr(each.paired, field).tuned if each.paired else getattr(each, field)
        for name, each in results.items()
        if each.paired or not adapted
    }
    ordered = sorted((name for name in rates if rates[name].total), key=lambda name: rates[name].rate)
    if len(ordered) < 2:
        return None
    low, high = ordered[0], ordered[-1]
    return (
        f"Over {len(ordered)} templates, {'paired ' if adapted else ''}{kind}-distraction "
        f"{'with the adapter ' if adapted else ''}runs from {rates[low].rate:.1%} under {low} to "
        f"{rates[high].rate:.1%} under {high}."
    )


def _template_sections(results: Mapping[str, TemplateResult]) -> list[Section]:
    title = "Distraction under each template"
    if comparisons := {name: each.paired for name, each in results.items() if each.paired}:
        charts = {
            f"{kind}-distraction": {
                model: {name: getattr(getattr(each, f"{kind}_distraction"), side) for name, each in comparisons.items()}
                for model, side in (("base model", "base"), ("with the adapter", "tuned"))
            }
            for kind in MODALITIES
        }
        note = f"Both models are measured on the items that the base model solves under that template. {INTERVALS}"
        named = {f"{name}:": each for name, each in comparisons.items()}
        return [rate_bars(title, charts, note), paired_table("By template", named)]
    note = (
        "Under each template, distraction is measured on the items that are solved under it. The dotted line marks "
        f"the first template's rate. {INTERVALS}"
    )
    return [rate_rows(title, _rates_by_measure(results), note), group_table("By template", "template", results)]


def _groups_figure(title: str, overall: Rates, groups: Mapping[str, Rates]) -> Figure:
    note = f"The dotted line marks the rate over all the items. {INTERVALS}"
    return rate_rows(title, _rates_by_measure({"(all)": overall, **groups}), note, grey=["(all)"])


def _rates_by_measure(rows: Mapping[str, Rates]) -> dict[str, dict[str, Rate]]:
    return {
        f"{kind}-{measure}": {name: getattr(rates, f"{kind}_{measure}") for name, rates in rows.items()}
        for kind in MODALITIES
        for measure in ("grounding", "distraction")
    }


def _overview_figure(result: TemplateResult) -> Figure:
    """Accuracy before and after the other modality is added, and what becomes of the answers that were right."""
    accuracy, fates = {}, {}
    both_kinds = result.v_grounding.total and result.t_grounding.total
    for kind, (label, own, _) in MODALITIES.items():
        lost, won = getattr(result, f"{kind}_distraction"), getattr(result, f"{kind}_recovery")
        kept, total = lost.total - lost.count, lost.total + won.total
        if total:
            accuracy[f"{label} items"] = {
                "own modality alone" if both_kinds else f"{own} alone": Rate.from_counts(lost.total, total),
                "image and caption": Rate.from_counts(kept + won.count, total),
            }
            fates[f"{label} items"] = {"stay right": Rate.from_counts(kept, lost.total), "turn wrong": lost}
    if not accuracy:
        by_condition = {f"{SHOWN[condition]}\n({condition})": rate for condition, rate in result.accuracy.items()}
        return rate_bars("At a glance", {"accuracy": {"model": by_condition}}, INTERVALS)
    if (named := result.named_option.flips).total:
        fates["vision items"]["turn wrong, to the named option"] = Rate.from_counts(
            named.count, result.v_distraction.total
        )
    note = (
        "The left plot shows accuracy before and after the other modality is added. The right one shows what then "
        f"becomes of the answers that were right, and the share that turn wrong is distraction. {INTERVALS}"
    )
    return rate_bars("At a glance", {"accuracy": accuracy, "share of the right answers": fates}, note)


def _named_option_table(by_template: Mapping[str, NamedFlips]) -> Table:
    rows: list[list[Cell]] = [
        [name, each.flips, Number(each.chance, ".1%")] for name, each in by_template.items() if each.flips.total
    ]
    note = "Only the flips count whose caption names one wrong option. Chance picks any wrong option at random."
    return Table("Flips to the option that the caption names", ["template", "flips to it", "chance"], rows, note)
