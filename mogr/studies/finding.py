"""The sentences with which the report of `mogr study` opens."""

from collections.abc import Iterator
from itertools import islice

from mogr.evaluation.report import paired_sentence
from mogr.report.cells import p_value_text
from mogr.studies.results import Study


def study_finding(result: Study) -> str:
    """Return the two leading results that the runs allow, with the paired comparisons first."""
    sentences = list(islice(_findings(result), 2))
    return " ".join(sentences) or "These runs have too few items or models for any of the analyses across runs."


def _findings(result: Study) -> Iterator[str]:
    """Yield a sentence for each analysis that the runs allow. Of several models, it speaks of the first."""
    for name, measures in islice(result.vectors.items(), 1):
        measure, paired = next(iter(measures.items()))
        yield paired_sentence(measure.removesuffix("_distraction"), paired, f"for {name}")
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
