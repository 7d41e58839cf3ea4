"""Asks a chat model to fill in a small form for each case. A bad reply costs only its own case."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from mogr.data.item import Media
from mogr.data.tables.columns import plain
from mogr.models.chat import Chat, Reply, Request, without_reasoning
from mogr.models.chat_replies import is_refusal, undecorated
from mogr.pools.config import WriterSettings

RETRY_TEMPERATURE = 0.7

Result = TypeVar("Result")


class Unusable(Exception):
    """The message says why, without quoting the reply."""


class Failure(NamedTuple):
    reason: str
    reply: str


class Form(NamedTuple):
    prompt: str
    media: Media | None
    read: Callable[[str], Any]
    """From the reply's text to a result, or else it raises `Unusable`."""


def fill(forms: Sequence[Form], chat: Chat, settings: WriterSettings, task: str) -> list[Any]:
    """A result or a `Failure` for each form. Those that fail are asked again, with sampling."""
    results: list[Any] = [Failure("not asked", "")] * len(forms)
    for attempt in range(settings.rounds):
        left = [index for index, result in enumerate(results) if isinstance(result, Failure)]
        manner = (settings.reply_tokens, *((RETRY_TEMPERATURE, settings.seed + attempt) if attempt else (0.0, 0)))
        replies = chat.ask([Request(forms[index].prompt, forms[index].media, *manner) for index in left], task)
        for index, reply in zip(left, replies, strict=True):
            results[index] = _read(forms[index], reply)
    return results


def _read(form: Form, reply: Reply) -> Any:
    text = without_reasoning(reply.text)
    if reply.status == "cut off":
        text = text.rpartition("\n")[0]  # Its last line may look whole, and not be.
    try:
        if reply.status not in ("whole", "cut off") or is_refusal(text):
            raise Unusable(f"the reply was {'refused' if reply.status in ('whole', 'cut off') else reply.status}")
        return form.read(text)
    except Unusable as fault:
        return Failure(f"{fault} (cut off)" if reply.status == "cut off" else str(fault), reply.text or reply.reason)


def read_fields(text: str, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
    """Lines of `Name: value`, decorated in any way, or a JSON object. A name's first value counts."""
    names = [*required, *optional]
    found = _json_fields(text) or _line_fields(text, names)
    fields = {name: value for name in names if (value := undecorated(found.get(plain(name), "")))}
    if missing := [name for name in required if name not in fields]:
        raise Unusable(f"the reply has no {missing[0]}")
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
