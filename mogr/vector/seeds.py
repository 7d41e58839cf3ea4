"""Sums up the runs of `train-vector --seeds`."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import mean, stdev

from mogr.evaluation.transfer.report import DRIFT, GAIN_KEPT
from mogr.evaluation.transfer.results import Transfer
from mogr.report.cells import Cell, Number
from mogr.report.page import Table
from mogr.vector.results import VectorEvaluation

TRANSFER = "transfer: "
"""The names of the transfer checks' rows begin with this."""


@dataclass(frozen=True)
class Spread:
    """One test result over several seeds, beside the base model's."""

    base: float
    tuned: dict[int, float]
    """The tuned model's rate, by seed."""
    mean: float
    deviation: float
    """The sample standard deviation over seeds."""


def spreads(
    tests: Mapping[int, VectorEvaluation],
    capability: Mapping[int, Mapping[str, VectorEvaluation]],
    transfer: Mapping[int, Transfer | None],
) -> dict[str, Spread]:
    """Return the spread of each rate that every seed has, by the rate's name.

    Args:
        tests: Each seed's results on the test split.
        capability: Each seed's results on the capability benchmarks, by benchmark.
        transfer: Each seed's transfer checks, or None if they were not run.
    """
    by_seed = {seed: _rates(test, capability[seed]) | _transfer_rates(transfer[seed]) for seed, test in tests.items()}
    found = {}
    for name, (base, _) in next(iter(by_seed.values())).items():
        if all(name in rates for rates in by_seed.values()):
            tuned = {seed: rates[name][1] for seed, rates in by_seed.items()}
            found[name] = Spread(base, tuned, mean(tuned.values()), stdev(tuned.values()))
    return found


def spread_table(found: Mapping[str, Spread], strengths: Mapping[int, float]) -> Table:
    """Return a table with a row for each rate in `found`, and a column for each seed and its w in `strengths`."""
    header = ["", "base", "tuned, mean ± sd", *(f"seed {seed}, w = {w:g}" for seed, w in strengths.items())]
    rows: list[list[Cell]] = []
    for name, each in found.items():
        spec = ".3f" if name == TRANSFER + DRIFT else ".1%"
        by_seed = (Number(value, spec) for value in each.tuned.values())
        rows.append([name, Number(each.base, spec), Number(each.mean, spec, spread=each.deviation), *by_seed])
    note = (
        "All seeds share the splits, and each chooses its own w. Paired distraction is on the items that the base "
        "model solves, as is that of the transfer checks. The other distraction rows are on the items that each model "
        "solves itself."
    )
    return Table("Test split, over seeds", header, rows, note)


def spread_finding(found: Mapping[str, Spread]) -> str:
    """Return the main result over the seeds, as a sentence."""
    if not (spread := found.get("v-distraction, paired")):
        return "The base model solves none of the test split's vision items, so v-distraction cannot be measured."
    return (
        f"On the test items that the base model solves, v-distraction goes from {spread.base:.1%} to a mean of "
        f"{spread.mean:.1%} over {len(spread.tuned)} seeds, with a standard deviation of {100 * spread.deviation:.1f} "
        "percentage points."
    )


def _rates(test: VectorEvaluation, capability: Mapping[str, VectorEvaluation]) -> dict[str, tuple[float, float]]:
    paired = {"v-distraction, paired": test.paired.v_distraction, "t-distraction, paired": test.paired.t_distraction}
    paired |= {f"accuracy, {condition}": each for condition, each in test.paired.accuracy.items()}
    pairs = {name: (each.base, each.tuned) for name, each in paired.items()}
    pairs["v-distraction"] = test.base.v_distraction, test.tuned.v_distraction
    pairs["t-distraction"] = test.base.t_distraction, test.tuned.t_distraction
    pairs |= {f"accuracy on {name}": evaluation.grounding for name, evaluation in capability.items()}
    return {
        name: (base.rate, tuned.rate)
        for name, (base, tuned) in pairs.items()
        if base.rate is not None and tuned.rate is not None
    }


def _transfer_rates(transfer: Transfer | None) -> dict[str, tuple[float, float]]:
    if not transfer:
        return {}
    found = {
        name: (paired.base.rate, paired.tuned.rate)
        for name, paired in transfer.rates.items()
        if paired.base.rate is not None and paired.tuned.rate is not None
    }
    if transfer.helpful.gain_kept:
        found[GAIN_KEPT] = (1.0, transfer.helpful.gain_kept.value)
    if transfer.drift:
        found[DRIFT] = (0.0, transfer.drift.kl.value)
    return {TRANSFER + name: both for name, both in found.items()}
