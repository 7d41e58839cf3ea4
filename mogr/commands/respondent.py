"""Who answers the questions: a model that runs here, or one behind an endpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mogr.commands.shared_settings import RespondentSettings
from mogr.commands.subject import load_items_of, load_subject
from mogr.data.pool import Pool, digest_items
from mogr.journal import Journal
from mogr.measure.replies import Unreadable, ask
from mogr.measure.scoring import Prediction
from mogr.models.backbone import Query
from mogr.models.chat import Chat
from mogr.models.chat_load import open_chat


class Respondent(Protocol):
    @property
    def settings(self) -> Any: ...
    @property
    def pool(self) -> Pool: ...
    @property
    def sources(self) -> dict[str, Any]: ...
    @property
    def facts(self) -> dict[str, str]: ...
    @property
    def parameters(self) -> int | None: ...
    def check(self, queries: Sequence[Query]) -> None: ...
    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Prediction | Unreadable]: ...


@dataclass(frozen=True)
class Remote:
    settings: RespondentSettings
    pool: Pool
    chat: Chat
    parameters = None

    @property
    def sources(self) -> dict[str, Any]:
        return {"model": self.chat.name, "model_revision": None, "data_hash": digest_items(self.pool.items)}

    @property
    def facts(self) -> dict[str, str]:
        return {"Model": f"{self.chat.name}, at an endpoint", "Data": self.pool.description}

    def check(self, queries: Sequence[Query]) -> None:
        self.settings.allow_requests(len(queries))

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Prediction | Unreadable]:
        """The chat stores its replies, so it needs no journal."""
        answers = ask(self.chat, queries, self.settings.reply_tokens, task)
        print(self.chat.account)
        return answers


def load_respondent(settings: RespondentSettings, pool: Pool | None = None) -> Respondent:
    if not settings.endpoint:
        return load_subject(settings, pool)
    if settings.data == "drawn":
        settings = replace(settings, subset=settings.subset or "large")
    return Remote(settings, pool or load_items_of(settings), open_chat(settings.model, settings, settings))


def unreadable_notes(answers: Sequence[Prediction | Unreadable]) -> list[str]:
    unread = [row for row in answers if isinstance(row, Unreadable)]
    advice = " Some were cut off: raise --reply-tokens." * any(row.status in ("cut off", "empty") for row in unread)
    if rejected := sum(row.status == "rejected" for row in unread):
        advice += f" The server rejected {rejected:,} of those requests, which the same command sends again."
    note = f"{len(unread):,} of {len(answers):,} replies name no one option, and are left out of every rate.{advice}"
    return [note] if unread else []
