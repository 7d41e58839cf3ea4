"""Asks a chat model for replies with named fields, and parses them. A bad reply costs only its own item."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from mogr.data.item import Media
from mogr.data.tables.columns import plain
from mogr.models.chat import Chat, Reply, Request
from mogr.models.chat_replies import is_refusal, undecorated
from mogr.models.reasoning import without_reasoning
from mogr.pools.config import WriterSettings

RETRY_TEMPERATURE = 0.7

Result = TypeVar("Result")


class UnusableReply(Exception):
    """Raised when a reply cannot be used. Its message says why, without quoting the reply."""


class Failure(NamedTuple):
    """Why no reply to a task could be used."""

    reason: str
    reply: str
    """The last reply, or the server's words if it gave none."""


class ReplyTask(NamedTuple):
    """A prompt with its image or video, and the function that parses the reply."""

    prompt: str
    media: Media | None
    read: Callable[[str], Any]
    """Turns the reply's text into a result, or raises `UnusableReply`."""


def ask_and_parse(tasks: Sequence[ReplyTask], chat: Chat, settings: WriterSettings, label: str) -> list[Any]:
    """Return the parsed result of each task, or a `Failure`. A task that fails is asked again, with sampling.

    Args:
        tasks: The prompts and their parsers.
        chat: The model to ask.
        settings: They give the longest reply, the number of tries and the seed.
        label: The label of the progress bar.
    """
    results: list[Any] = [Failure("not asked", "")] * len(tasks)
    for attempt in range(settings.rounds):
        left = [index for index, result in enumerate(results) if isinstance(result, Failure)]
        sampling = (settings.reply_tokens, *((RETRY_TEMPERATURE, settings.seed + attempt) if attempt else (0.0, 0)))
        replies = chat.ask([Request(tasks[index].prompt, tasks[index].media, *sampling) for index in left], label)
        for index, reply in zip(left, replies, strict=True):
            results[index] = _read(tasks[index], reply)
    return results


def _read(task: ReplyTask, reply: Reply) -> Any:
    text = without_reasoning(reply.text)
    if reply.status == "cut off":
        text = text.rpartition("\n")[0]  # Its last line may look whole, and not be.
    try:
        if reply.status not in ("whole", "cut off") or is_refusal(text):
            raise UnusableReply(f"the reply was {'refused' if reply.status in ('whole', 'cut off') else reply.status}")
        return task.read(text)
    except UnusableReply as fault:
        return Failure(f"{fault} (cut off)" if reply.status == "cut off" else str(fault), reply.text or reply.reason)


def read_fields(text: str, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
    """Return a reply's fields, from `Name: value` lines in any Markdown or from a JSON object.

    Args:
        text: The reply. If it gives a field twice, the first value counts.
        required: The names of the fields without which `UnusableReply` is raised.
        optional: The names of the other fields to read.
    """
    names = [*required, *optional]
    found = _json_fields(text) or _line_fields(text, names)
    fields = {name: value for name in names if (value := undecorated(found.get(plain(name), "")))}
    if missing := [name for name in required if name not in fields]:
        raise UnusableReply(f"the reply has no {missing[0]}")
    return fields


def _json_fields(text: str) -> Mapping[str, str]:
    with suppress(ValueError, RecursionError):
        decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
        cells = decoder.raw_decode(text, text.index("{"))[0].items()
        return {plain(name): cell.encode(errors="replace").decode() for name, cell in cells if isinstance(cell, str)}
    return {}


def _line_fields(text: str, names: Sequence[str]) -> Mapping[str, str]:
    label = "|".join(re.escape(name).replace(r"\ ", "[ _]?") for name in names)
    pattern = rf"(?im)^[-*•#> \t]*(?:\d{{1,2}}[.)][ *]*)?({label})[ *]*:(?:\*\*)?[ \t]*\n?(?!\W*(?:{label})[ *]*:)(.+)"
    spelled = {plain(name).replace("_", ""): plain(name) for name in names}
    return {spelled.get(plain(name).replace("_", ""), ""): value for name, value in reversed(re.findall(pattern, text))}
