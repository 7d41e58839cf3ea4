"""What the `mogr pool` commands share: their outputs, their chat model and their summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mogr.data.item import Item
from mogr.data.release import RELEASE_FILES, write_release
from mogr.data.wording import counted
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


class FailedItem(NamedTuple):
    """A row of failures.jsonl, which says why an item could not be made or changed."""

    uid: str
    reason: str
    reply: str = ""


@dataclass(frozen=True)
class BuiltPool:
    """The result of a `mogr pool` command that writes items."""

    items: int
    """How many items the pool has."""
    failures: dict[str, int]
    """How many items were left out, or left as they were, by reason."""
    notes: list[str]
    """The sentences of the summary, starting with the main finding."""
    out: Path
    """The pool's folder."""


def open_writer(settings: WriterSettings, requests: int, advice: str = "") -> Chat:
    """Announce how many requests the run needs, and return the chat model without loading it.

    Args:
        settings: They name the model and its endpoint.
        requests: How many requests are needed if every reply can be used.
        advice: Words to add to the error if the model cannot be found.
    """
    announce(settings, requests, requests * settings.rounds)
    try:
        return open_chat(settings.model, settings, ModelSettings(device=settings.device, dtype=settings.dtype))
    except MogrError as error:
        raise MogrError(f"{error}\nChoose another with --model or --endpoint{advice}") from error


def publish_pool(
    run: Run,
    title: str,
    finding: str,
    items: Sequence[Item],
    failed: Sequence[FailedItem] = (),
    notes: Sequence[str] = (),
    source_notes: Sequence[str] = (),
) -> BuiltPool:
    """Write a pool with its failures, its data card and its report, and return the command's result.

    Args:
        run: The open run.
        title: The report's title.
        finding: The main result, which opens the report.
        items: The pool's items, each with a split.
        failed: The items that could not be made or changed.
        notes: Further sentences for the report and the data card.
        source_notes: Sentences about the input data. They can name local files, so the data card leaves them out.
    """
    run.write_lines(FAILURES, (without_paths(row._asdict()) for row in failed))
    failures = dict(Counter(row.reason for row in failed).most_common())
    lines = [
        *dict.fromkeys([finding, *source_notes, *notes]),
        *(
            f"{FAILURES} lists {counted(count, 'item')} with this problem: {reason}."
            for reason, count in failures.items()
        ),
    ]
    result = BuiltPool(len(items), failures, lines, run.folder)
    publish_release(run, title, finding, items, result, source_notes)
    return result


def publish_release(
    run: Run,
    title: str,
    finding: str,
    items: Sequence[Item],
    result: Any,
    source_notes: Sequence[str],
    sections: Sequence[Section] = (),
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a pool in the layout of the MoGround release, with its data card, results.json and report.

    Args:
        run: The open run.
        title: The report's title.
        finding: The main result, which opens the report.
        items: The pool's items, each with a split.
        result: The dataclass for results.json. Its `notes` go into the report and the data card.
        source_notes: Those of the notes that the data card leaves out, since they can name local files.
        sections: Tables to put before the pool's counts and examples.
        metadata: The names and values for the head of the report.
    """
    write_release(items, run.folder, [note for note in result.notes if note not in source_notes])
    notes = [note for note in result.notes if note != finding]
    run.publish(result, Report(title, [*sections, *pool_sections(items)], notes, dict(metadata or {}), finding=finding))
    print(f"The pool of {counted(len(items), 'item')} is in {run.folder}")
