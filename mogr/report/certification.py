"""The tables of a certification."""

from collections.abc import Mapping

from mogr.curate.certification import FAULTS
from mogr.measure.statistics import Agreement, Rate
from mogr.report.page import Table

Counts = Mapping[str, Mapping[str, int]]


def certification_tables(
    kept: Mapping[str, Rate], removed: Counts, alone: Counts, agreement: Mapping[str, Agreement]
) -> list[Table]:
    faults = [
        [words, *(f"{removed[label][name]:,} ({alone[label][name]:,})" for label in kept)]
        for name, words in FAULTS.items()
    ]
    note = "An item can fail several conditions. In brackets are those that fail only that one."
    agreed = [[name, each.rate, "–" if each.kappa is None else f"{each.kappa:.2f}"] for name, each in agreement.items()]
    return [
        Table("The check", ["", *(f"{label} items" for label in kept)], [["kept", *kept.values()], *faults], note),
        Table("The second oracle", ["verdict", "agreement", "Cohen's kappa"], agreed),
    ]
