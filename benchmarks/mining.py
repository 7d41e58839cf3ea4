"""How the time to mine candidates grows with the benchmark: `python -m benchmarks.mining`."""

import csv
import statistics
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.timing import timed
from mogr.cli import run_script
from mogr.data.item import Item
from mogr.easy_options.config import CandidateSettings
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.duplicate_filter import DuplicateFilter
from mogr.easy_options.ground_attack.mining import mine
from mogr.models.embedder import Embedder
from mogr.report.cells import Cell, Number
from mogr.report.page import Report, Table


def main(shared: str = "../shared", sizes: str = "4000,16000", repeats: int = 3) -> None:
    """Time mining and the duplicate filter on NExT-QA's questions, with every text already encoded.

    Args:
        shared: The folder that holds data/nextqa.
        sizes: The numbers of items, separated by commas. The questions are repeated to reach them.
        repeats: How many runs the time of mining is the median of.
    """
    with Path(shared, "data/nextqa/val.csv").open(encoding="utf-8", newline="") as file:
        questions = list(csv.DictReader(file))
    encoder, rows = Embedder(CandidateSettings.encoder), list[list[Cell]]()
    for size in map(int, sizes.split(",")):
        items = [
            Item(
                uid=str(number),
                question=row["question"],
                options=tuple(row[f"a{at}"] for at in range(5)),
                correct_index=int(row["answer"]),
            )
            for number, row in enumerate(islice(cycle(questions), size))
        ]
        work = partial(mine, items, encoder, CandidateSettings.count, seed=0)
        mined = work()
        encoder.texts(list({text for texts in mined for text in texts}))
        mining = statistics.median(timed(work)[0] for _ in range(repeats))
        duplicates = DuplicateFilter(encoder, CandidateSettings.paraphrase)
        filtering, _ = timed(partial(duplicates.add, [*map(Candidates, items)], mined))
        mean = statistics.fmean(map(len, mined))
        rows.append([size, Number(mean, ".0f"), Number(mining, ".2f", "s"), Number(filtering, ".2f", "s")])
    Report("", [Table("Mining", ["items", "candidates for each", "mining", "duplicate filter"], rows)]).print()


if __name__ == "__main__":
    run_script(main)
