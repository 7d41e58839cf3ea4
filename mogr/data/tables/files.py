"""The kinds of file that hold tables."""

import gzip
from pathlib import Path
from typing import TextIO

GZIPPED = (".jsonl.gz", ".csv.gz", ".tsv.gz")
WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".arrow", *WORKBOOKS, *GZIPPED)


def unzipped(path: Path) -> Path:
    """Return the name that gunzip would give a table, whose ending says what kind it is."""
    return path.with_suffix("") if path.name.lower().endswith(GZIPPED) else path


def open_text(path: Path, newline: str | None = None) -> TextIO:
    """Open a table as UTF-8 text, whether or not it is gzipped. `newline` is that of `open`."""
    opener = open if unzipped(path) == path else gzip.open
    return opener(path, "rt", encoding="utf-8-sig", newline=newline)
