"""The sentences with which the report of `mogr study` opens."""

from collections.abc import Iterator
from itertools import islice

from mogr.evaluation.report import paired_sentence
from mogr.report.cells import p_value_text
from mogr.studies import measures
from mogr.studies.cross_report import row_name
from mogr.studies.results import Study


def study_finding(result: Study) -> str:
    """Return the two leading results that the runs allow, with the paired comparisons first."""
    sentences = list(islice(_findings(result), 2))
    return " ".join(sentences) or "These runs have too few items or models for any of the analyses across runs."


def _findings(result: Study) -> Iterator[str]:
    """Yield a sentence for each analysis that the runs allow. Of several models, it speaks of the first."""
    for name, both in islice(result.vectors.items(), 1):
        measure, paired = next(iter(both.items()))
        yield paired_sentence(measure.removesuffix("_distraction"), paired, f"for {name}")
    if not result.vectors:
        yield from _vector_findings(result)
    for name, placebos in islice(result.placebos.items(), 1):
        for contrast, paired in islice(placebos.contrasts.items(), 1):
            first, second = contrast.split(" vs ")
            yield (
                f"On the same {paired.base.total:,} items, {name} has a distraction of {paired.base.rate:.1%} with "
                f"{first} captions and {paired.tuned.rate:.1%} with {second} ones ({p_value_text(paired.p_value)})."
            )
    if r := result.grounding.r:
        yield f"Over {len(result.cells):,} cells, grounding and distraction correlate at r = {r}."
    for name, sweep in islice(result.knob.items(), 1):
        worst = sweep.levels[-1]
        if worst.paired and worst.paired.base.total:
            yield (
                f"On the {worst.paired.base.total:,} items that {name} solves at both levels, v-distraction is "
                f"{worst.paired.base.rate:.1%} with the sharpest images and {worst.paired.tuned.rate:.1%} at "
                f"{worst} ({p_value_text(worst.paired.p_value)})."
            )
    yield from _ranges(result)
    if result.cells and not result.grounding.r:
        rates = [cell.point[1] for cell in result.cells]
        if len(rates) == 1:
            yield f"Distraction is {rates[0]:.1%} in the only cell, which is too little to relate it to grounding."
        else:
            yield (
                f"Distraction ranges from {min(rates):.1%} to {max(rates):.1%} over {len(rates):,} cells, and has no "
                f"correlation with grounding to report: {result.grounding.why_not}."
            )
    if r := result.commit_depth.correlation.r:
        yield f"Over {len(result.commit_depth.points):,} models, grounding and commit depth correlate at r = {r}."


def _vector_findings(result: Study) -> Iterator[str]:
    """Yield the vector's paired v-distraction on its first benchmark, as a mean over backbones if there is one."""
    table = result.tables.get(measures.METHOD_DISTRACTION["v"].title)
    rows = sorted(table.rows, key=lambda row: -len(row.backbones)) if table else []
    for vector in (row for row in rows if row.method == "vector"):
        column, tuned = next(iter(vector.cells.items()))
        for base in (row for row in rows if (row.model, row.method) == (vector.model, "base") and column in row.cells):
            # A vector's settings are those of its base model, followed by its own.
            if f"{vector.settings}, ".startswith(f"{base.settings}, ") or not base.settings:
                who = f"the {vector.model}" if vector.backbones else vector.model
                settings = f" ({vector.settings})" if vector.settings else ""
                seeds = f", as a mean over {len(vector.seeds)} seeds" if len(vector.seeds) > 1 else ""
                interval = f"95% interval {tuned.low:.1%} to {tuned.high:.1%}"
                yield (
                    f"For {who}{settings} on {column}, paired v-distraction is {base.cells[column].value:.1%} without "
                    f"the vector and {tuned.value:.1%} with it{seeds} ({interval})."
                )
                return


def _ranges(result: Study) -> Iterator[str]:
    """Yield the lowest and the highest rate on the first benchmark of the leading tables."""
    leading = {
        "v-distraction": measures.DISTRACTION["v"],
        "t-distraction": measures.DISTRACTION["t"],
        "paired v-distraction": measures.METHOD_DISTRACTION["v"],
        "accuracy without the question": measures.AUDITED["vo"],
        "v-grounding": measures.GROUNDING["v"],
    }
    for name, measure in leading.items():
        if table := result.tables.get(measure.title):
            column = table.columns[0]
            rows = [row for row in table.rows if column in row.cells and not row.backbones]
            ends = sorted(rows, key=lambda row: row.cells[column].value)
            lowest, highest = (
                f"{row.cells[column].value:.1%} for {row_name(row, rows)}" for row in (ends[0], ends[-1])
            )
            yield f"On {column}, {name} " + (
                f"ranges from {lowest} to {highest}." if len(rows) > 1 else f"is {lowest}."
            )
