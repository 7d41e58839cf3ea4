"""`mogr convert`."""

from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.data.config import ConvertSettings
from mogr.data.load import load_checked_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import Pool, digest_items, summarise
from mogr.report.cells import Cell
from mogr.report.page import Report, Table
from mogr.runs.folder import open_run

SKIPPED = "skipped.jsonl"


@dataclass(frozen=True)
class Conversion:
    """What `convert` returns."""

    pool: Pool
    """The items that were written, and the rows that were left out."""
    summary: dict[str, dict[str, int]]
    """For each field, such as split or domain, how many items have each value."""
    out: Path
    """The folder that holds `items.jsonl`."""


@takes(ConvertSettings)
def convert(settings: ConvertSettings) -> Conversion:
    """Write any source of questions as `items.jsonl`, with its media and a list of the rows left out."""
    pool = load_checked_pool(settings)
    outputs, provenance = (ITEMS_FILE, SKIPPED, "media"), {"data_hash": digest_items(pool.items)}
    with open_run("convert", settings, outputs=outputs, provenance=provenance, items=pool.items) as run:
        path = write_items(pool.items, run.folder, copy_media=True)
        run.write_lines(SKIPPED, (row._asdict() for row in pool.skipped))
    summary = summarise(pool)
    _report(pool, summary, path).print()
    return Conversion(pool, summary, run.folder)


def _report(pool: Pool, summary: dict[str, dict[str, int]], path: Path) -> Report:
    rows: list[list[Cell]] = [
        ["" if position else field, value, count]
        for field, counts in summary.items()
        for position, (value, count) in enumerate(counts.items())
    ]
    finding = f"mogr converted {len(pool.items):,} items, read as {pool.format}."
    if pool.skipped:
        finding += f" It left out {len(pool.skipped):,} of the rows, which {SKIPPED} lists with the reasons."
    table = Table("What the items hold", ["field", "value", "items"], rows)
    return Report("", [table], [*pool.notes, f"The items are in {path}"], finding=finding)
