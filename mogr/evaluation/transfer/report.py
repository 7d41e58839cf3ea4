"""The transfer checks as tables and sentences. Each function takes None for checks that were not run."""

from mogr.data.wording import counted
from mogr.evaluation.transfer.harm import harms
from mogr.evaluation.transfer.results import Transfer
from mogr.report.cells import Cell, Number
from mogr.report.page import Table
from mogr.stats import Estimate

GAIN_KEPT, DRIFT = "gain from a helpful caption that is kept", "drift of descriptions, KL in nats a token"
HOW_TO_READ = (
    "These layouts and sentences were used neither to train mogr's vectors nor to choose w. Distraction is the share "
    "of wrong answers with an irrelevant caption, among the questions that the base model answers correctly in the "
    "same layout without one. Half of the yes/no questions have the answer yes. A helpful caption gives the answer, "
    "beside an image that is blurred beyond recognition. The drift is on the base model's own descriptions."
)


def transfer_sections(transfer: Transfer | None) -> list[Table]:
    """Return the table of the checks, and a table of the two models' descriptions side by side."""
    if not transfer or not transfer.items:
        return []
    rows: list[list[Cell]] = [
        [name, paired.base, paired.tuned, Number(paired.p_value, ".2g")]
        for name, paired in transfer.rates.items()
        if paired.base.total
    ]
    rows.append(["accuracy without that caption", transfer.helpful.without_caption, None, None])
    if kept := transfer.helpful.gain_kept:
        rows.append([GAIN_KEPT, None, _number(kept, ".1%"), None])
    if transfer.drift:
        rows.append([DRIFT, None, _number(transfer.drift.kl, ".3f"), None])
    examples: list[list[Cell]] = [[each.uid, each.base, each.tuned] for each in transfer.examples]
    return [
        Table("Transfer checks, paired", ["", "base", "tuned", "p"], rows, HOW_TO_READ),
        Table("Descriptions side by side", ["item", "base", "tuned"], examples, "Both models write greedily."),
    ]


def transfer_warning(transfer: Transfer | None) -> str:
    """Return a space and a sentence on the harms that the checks show, to follow a finding, or else nothing."""
    found = harms(transfer) if transfer else []
    return f" In the transfer checks on the test items, the adapter {'; it '.join(found)}." if found else ""


def transfer_notes(transfer: Transfer | None) -> list[str]:
    """Return sentences on what the checks were made from, and on what they had to leave out."""
    if not transfer:
        return []
    if not transfer.items:
        return [
            "The transfer checks could not be run. They need vision items that the base model answers correctly from "
            "the image alone, with a wrong option that a caption can name."
        ]
    return [
        f"The transfer checks use {counted(transfer.items, 'vision item')} that the base model solves (--check-items "
        "sets the most). The checks write captions that distract far more than natural ones.",
        *(
            f"The yes/no check leaves out an item if {reason}, which applies to {counted(count, 'item')}."
            for reason, count in transfer.skipped.items()
        ),
    ]


def _number(estimate: Estimate, spec: str) -> Number:
    return Number(estimate.value, spec, interval=(estimate.low, estimate.high))
