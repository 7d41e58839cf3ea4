"""What the `mogr pool` commands share: their outputs, their chat model and their summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mogr.data.item import Item
from mogr.data.release import RELEASE_FILES, write_release
from mogr.errors import MogrError
from mogr.models.chat import Chat
from mogr.models.chat_load import announce, open_chat
from mogr.models.config import ModelSettings
from mogr.pools.config import WriterSettings
from mogr.pools.report import pool_sections
from mogr.report.page import Report, Section
from mogr.report.publishing import without_paths
from mogr.runs.folder import PAGE, RESULTS, Run

FAILURES = "failures.jsonl"
POOL_OUTPUTS = (*RELEASE_FILES, FAILURES, RESULTS, PAGE)


class Lost(NamedTuple):
    uid: str
    reason: str
    reply: str = ""


@dataclass(frozen=True)
class BuiltPool:
    items: int
    failures: dict[str, int]
    """By reason, the items that were lost or left as they were."""
    notes: list[str]
    out: Path


def open_writer(settings: WriterSettings, requests: int, advice: str = "") -> Chat:
    """Show the plan, and find the model without loading it."""
    announce(settings, requests, requests * settings.rounds)
    try:
        return open_chat(settings.model, settings, ModelSettings(device=settings.device, dtype=settings.dtype))
    except MogrError as error:
        raise MogrError(f"{error}\nChoose another with --model or --endpoint{advice}") from error


def publish_pool(
    run: Run,
    title: str,
    items: Sequence[Item],
    lost: Sequence[Lost],
    notes: Sequence[str],
    source_notes: Sequence[str] = (),
) -> BuiltPool:
    run.write_lines(FAILURES, (without_paths(row._asdict()) for row in lost))
    failures = dict(Counter(row.reason for row in lost).most_common())
    lines = [
        *dict.fromkeys([*source_notes, *notes]),
        *(f"{count:,} in {FAILURES}: {reason}." for reason, count in failures.items()),
    ]
    result = BuiltPool(len(items), failures, lines, run.folder)
    publish_release(run, title, items, result, source_notes)
    return result


def publish_release(
    run: Run,
    title: str,
    items: Sequence[Item],
    result: Any,
    source_notes: Sequence[str],
    sections: Sequence[Section] = (),
    metadata: Mapping[str, str] | None = None,
) -> None:
    """The card gets the result's notes, but for those on the source, which can name local files."""
    write_release(items, run.folder, [note for note in result.notes if note not in source_notes])
    run.publish(result, Report(title, [*sections, *pool_sections(items)], result.notes, dict(metadata or {})))
    print(f"{len(items):,} items are in {run.folder}")
