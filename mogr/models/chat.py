"""One way to put requests to a chat model, local or remote. Each answer is stored as it arrives and asked for once."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mogr.data.image import Images
from mogr.data.item import Media, MediaFile
from mogr.errors import MogrError
from mogr.models.pictures import pictures_key
from mogr.paths import cache_folder, public_name, write_json
from mogr.progress import console, progress_bar
from mogr.runs.journal import Journal

Status = Literal["whole", "cut off", "empty", "refused", "rejected"]
STORED: tuple[Status, ...] = ("whole", "cut off", "refused")
"""Replies with these statuses are stored. Any other is asked for again by the next run."""
OUT_OF_TOKENS = "the model used up its tokens before it began its answer"
"""The reason for an empty reply from a model that was still reasoning."""


class Request(NamedTuple):
    """One message from the user to a chat model, for `LocalChat.ask` or `EndpointChat.ask`.

    Equal requests to one model share one stored reply.

    Args:
        text: The words of the message, which follow the image if there is one.
        media: A `mogr.Image`, a `mogr.Video` or an item's `media` to show. A video is shown as a series of frames.
        max_tokens: The most tokens that the reply may have. A reply that reaches it has the status `cut off`.
        temperature: The sampling temperature. At 0, the model always writes its likeliest token.
        seed: The seed for sampling. Change it to get a new reply to the same words.
        lead: Words that come before `text`. An endpoint gets them before the image, and a local model after it.
        system: The system prompt, if there is one.
        parts: Texts and images in any order, with which the message opens. With them, `text` may be empty.
    """

    text: str
    media: Media | None = None
    max_tokens: int = 512
    temperature: float = 0.0
    seed: int = 0
    lead: str = ""
    system: str = ""
    parts: tuple[str | MediaFile, ...] = ()

    @property
    def message(self) -> list[str | MediaFile]:
        """All the message's texts and images in order, with neighbouring texts joined."""
        media = self.media if isinstance(self.media, Images) else (self.media,)
        message: list[str | MediaFile] = []
        for part in (*self.parts, self.lead, *media, self.text):
            if isinstance(part, str) and message and isinstance(message[-1], str):
                message[-1] += part
            elif part:
                message.append(part)
        return message

    @property
    def shows_media(self) -> bool:
        """Whether the message has an image or a video."""
        return not all(isinstance(part, str) for part in self.message)


class Reply(NamedTuple):
    """What a chat model wrote in answer to one `Request`.

    Args:
        text: The reply, which is empty unless the status is `whole` or `cut off`.
        status: How the reply ended. It is `whole`, `cut off` at the token limit, `empty`, `refused` by the model, or
            `rejected` by the server, which failed, aborted or filtered the request.
        prompt_tokens: The number of tokens in the request.
        reply_tokens: The number of tokens in the reply.
        reason: Why the reply was refused, rejected or empty, where that is known.
    """

    text: str
    status: Status
    prompt_tokens: int = 0
    reply_tokens: int = 0
    reason: str = ""

    @classmethod
    def written(cls, text: str, *, cut_off: bool, prompt_tokens: int, reply_tokens: int) -> "Reply":
        """Return the reply for a text that the model wrote, with the status that fits it.

        Args:
            text: What the model wrote.
            cut_off: Whether it stopped at the token limit.
            prompt_tokens: The number of tokens in the request.
            reply_tokens: The number of tokens in the reply.
        """
        status: Status = "empty" if not text.strip() else "cut off" if cut_off else "whole"
        return cls(text.strip().encode(errors="replace").decode(), status, prompt_tokens, reply_tokens)


@dataclass
class Usage:
    """How many requests and tokens a chat model has been used for."""

    sent: int = 0
    """The number of requests that were sent."""
    recalled: int = 0
    """The number of replies that were already stored, and so cost nothing."""
    prompt_tokens: int = 0
    """The number of tokens in the requests that were sent."""
    reply_tokens: int = 0
    statuses: dict[str, int] = field(default_factory=dict)
    """The number of replies with each status, whether they were new or stored."""


Deliver = Callable[[Request, Reply], None]


class Chat(ABC):
    """A chat model. Its replies are stored in the cache that all runs share, unless `store_with_run` moves them.

    Args:
        name: The model's name, for messages.
        identity: Everything apart from the request that shapes a reply, as a value that JSON can hold.
        frames: How many frames of a video the model is shown.
    """

    sees = True
    """Whether the model may be shown images. It is False for a model that is known to take none."""
    can_change = False
    """Whether another model may come to answer under the same `identity`, as it may behind a server's URL."""

    def __init__(self, name: str, identity: Any, frames: int) -> None:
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
        """Return a `Reply` to each request, in order.

        Each reply is stored as it arrives, and a request whose reply is already stored is not sent again.

        Args:
            requests: The messages to answer. Each is a conversation of its own.
            task: The label of the progress bar.

        Raises:
            MogrError: If every request is rejected, or the model cannot be reached.
        """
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
                f"The same command sends them again. The first reason given was: {reasons[0]}"
            )
        return [replies[keys[request]] for request in requests]

    @property
    def account(self) -> str:
        """A line that says how many requests and tokens have been used, and how the replies ended."""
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
        content["parts"] = [
            part if isinstance(part, str) else [pictures_key(part, self.frames)] for part in request.parts
        ]
        # A request without these has the key that it had before they existed, so its stored reply is still found.
        content = {name: value for name, value in content.items() if value or name not in ("system", "parts")}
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
