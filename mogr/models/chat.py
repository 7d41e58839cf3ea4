"""One way to put requests to a chat model, local or remote. Each answer is stored as it arrives and asked for once."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mogr.data.item import Media
from mogr.errors import MogrError
from mogr.models.pictures import pictures_key
from mogr.paths import cache_folder, public_name, write_json
from mogr.progress import console, progress_bar
from mogr.runs.journal import Journal

Status = Literal["whole", "cut off", "empty", "refused", "rejected"]
STORED: tuple[Status, ...] = ("whole", "cut off", "refused")
"""Any other reply is asked for again by the next run."""
OUT_OF_TOKENS = "the model used up its tokens before it began its answer"
"""The reason for an empty reply from a model that was still reasoning."""
MAX_CHARACTERS = 200_000
_REASONING = re.compile(r"\A.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*", re.DOTALL | re.I)


def without_reasoning(reply: str) -> str:
    """The reply without a reasoning model's thinking, whether or not that was closed."""
    return _REASONING.sub("", reply[:MAX_CHARACTERS]).strip()


class Request(NamedTuple):
    """One user turn. A video is shown as a series of frames."""

    text: str
    media: Media | None = None
    max_tokens: int = 512
    temperature: float = 0.0
    seed: int = 0
    """Change it to get a new reply to the same words."""
    lead: str = ""
    """Text that an endpoint shows before the media. A local model reads it after."""


class Reply(NamedTuple):
    text: str
    status: Status
    """`refused` is the model's doing. `rejected` is the server's: it failed, aborted or filtered the request."""
    prompt_tokens: int = 0
    reply_tokens: int = 0
    reason: str = ""
    """Why it was refused, rejected or empty, where that is known."""

    @classmethod
    def written(cls, text: str, *, cut_off: bool, prompt_tokens: int, reply_tokens: int) -> "Reply":
        status: Status = "empty" if not text.strip() else "cut off" if cut_off else "whole"
        return cls(text.strip().encode(errors="replace").decode(), status, prompt_tokens, reply_tokens)


@dataclass
class Usage:
    sent: int = 0
    """Requests made by this run."""
    recalled: int = 0
    """Replies that were stored already."""
    prompt_tokens: int = 0
    """Of the requests sent."""
    reply_tokens: int = 0
    statuses: dict[str, int] = field(default_factory=dict)
    """Of all replies, sent or recalled."""


Deliver = Callable[[Request, Reply], None]


class Chat(ABC):
    """A chat model. Its replies are stored in the cache that all runs share, unless `store_with_run` moves them."""

    sees = True
    """False for a model that is known to take no images."""
    can_change = False
    """True where another model may come to answer under the same `identity`, as behind a server's URL."""

    def __init__(self, name: str, identity: Any, frames: int) -> None:
        """`identity` is whatever, apart from the request, shapes a reply."""
        self.name = name
        self.frames = frames
        self.usage = Usage()
        self.identity = identity
        self._folder = cache_folder() / "replies"

    def store_with_run(self, journal: Journal) -> None:
        """Keep the replies of a model that can change in the run's own folder, and use none from any other run."""
        if self.can_change and journal.folder:
            self._folder = journal.folder / "replies"

    def ask(self, requests: Sequence[Request], task: str = "Asking") -> list[Reply]:
        """A reply to each request, in order."""
        keys = {request: self._key(request) for request in requests}
        distinct = {key: request for request, key in keys.items()}
        replies = {key: reply for key in distinct if (reply := self._stored(key))}
        missing = [request for key, request in distinct.items() if key not in replies]
        self.usage.recalled += len(replies)
        if missing:
            console.print(f"{task}: {len(missing):,} requests to {self.name}; {len(replies):,} replies are stored.")
            with progress_bar(task, len(distinct), len(replies)) as advance:

                def deliver(request: Request, reply: Reply) -> None:
                    if reply.status in STORED:
                        write_json(self._folder / f"{keys[request]}.json", reply._asdict())
                    replies[keys[request]] = reply
                    advance(1)

                self._answer(missing, deliver)
        self._count([replies[keys[request]] for request in missing], list(replies.values()))
        if reasons := [reply.reason for reply in replies.values() if reply.status == "rejected"]:
            if self.usage.statuses.keys() == {"rejected"}:
                raise MogrError(f"{self.name} rejected every request: {reasons[0]}")
            console.print(
                f"{task}: {len(reasons):,} of {len(replies):,} requests were rejected, and count as unanswered. "
                f"The same command sends them again. The first: {reasons[0]}"
            )
        return [replies[keys[request]] for request in requests]

    @property
    def account(self) -> str:
        used, statuses = self.usage, ", ".join(f"{count:,} {name}" for name, count in self.usage.statuses.items())
        return (
            f"{public_name(self.name)}: {used.sent:,} requests ({used.prompt_tokens:,} tokens in, "
            f"{used.reply_tokens:,} out) and {used.recalled:,} stored replies; {statuses or 'none needed'}."
        )

    @abstractmethod
    def close(self) -> None:
        """Free the model's memory or connections. Asking again takes them anew."""

    @abstractmethod
    def _answer(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Deliver each reply the moment that it is complete, from any thread."""

    def _key(self, request: Request) -> str:
        content = request._asdict() | {"media": request.media and pictures_key(request.media, self.frames)}
        return hashlib.sha256(json.dumps([self.identity, content], sort_keys=True).encode()).hexdigest()

    def _stored(self, key: str) -> Reply | None:
        try:
            reply = Reply(**json.loads((self._folder / f"{key}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
        return reply if reply.status in STORED else None

    def _count(self, new: Sequence[Reply], every: Sequence[Reply]) -> None:
        self.usage.sent += len(new)
        self.usage.prompt_tokens += sum(reply.prompt_tokens for reply in new)
        self.usage.reply_tokens += sum(reply.reply_tokens for reply in new)
        self.usage.statuses = dict(Counter(self.usage.statuses) + Counter(reply.status for reply in every))
