"""The tables of a certification."""

from collections.abc import Mapping

from mogr.curate.certification import FAULTS
from mogr.measure.statistics import Agreement, Rate
from mogr.report.page import Table

Counts = Mapping[str, Mapping[str, int]]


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
