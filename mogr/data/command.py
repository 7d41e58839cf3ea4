"""`mogr convert`."""

from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.data.config import ConvertSettings
from mogr.data.load import load_checked_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import Pool, digest_items, summarise
from mogr.report.page import Report, Table
from mogr.runs.folder import open_run

SKIPPED = "skipped.jsonl"


@dataclass(frozen=True)
class Conversion:
    pool: Pool
    summary: dict[str, dict[str, int]]
    out: Path


@takes(ConvertSettings)
def convert(settings: ConvertSettings) -> Conversion:
    """Write any source of questions as `items.jsonl`, with its media and a list of the rows left out."""
    pool = load_checked_pool(settings)
    outputs, sources = (ITEMS_FILE, SKIPPED, "media"), {"data_hash": digest_items(pool.items)}
    with open_run("convert", settings, outputs=outputs, provenance=sources, items=pool.items) as run:
        path = write_items(pool.items, run.folder, copy_media=True)
        run.write_lines(SKIPPED, (row._asdict() for row in pool.skipped))
    summary = summarise(pool)
    rows = [
        [facet, ", ".join(f"{name}: {count:,}" for name, count in counts.items())] for facet, counts in summary.items()
    ]
    table = Table(f"{len(pool.items):,} items, read as {pool.format}", ["by", "items"], rows)
    Report("", [table], [*pool.notes, f"The items are in {path}"]).print()
    return Conversion(pool, summary, run.folder)
