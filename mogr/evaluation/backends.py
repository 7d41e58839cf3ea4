"""Who answers the questions: a model that runs here, or one behind an endpoint."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mogr.data.pool import Pool, digest_items
from mogr.errors import MogrError
from mogr.evaluation.config import BackendSettings
from mogr.evaluation.loaded_model import load_items_of, load_model
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable, WrittenAnswer
from mogr.evaluation.replies import ask
from mogr.models.backbone import Query
from mogr.models.chat import Chat
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.chat_load import announce, open_chat
from mogr.runs.journal import Journal


class ModelBackend(Protocol):
    """What `evaluate` and `pool certify` need of a model and its questions."""

    @property
    def settings(self) -> Any: ...
    @property
    def pool(self) -> Pool: ...
    @property
    def provenance(self) -> dict[str, Any]: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def parameters(self) -> int | None: ...
    def check(self, queries: Sequence[Query]) -> None: ...
    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Outcome]: ...


@dataclass(frozen=True)
class ApiBackend:
    """A model behind an endpoint, whose written replies are read."""

    settings: BackendSettings
    pool: Pool
    chat: Chat
    parameters = None

    @property
    def provenance(self) -> dict[str, Any]:
        return {"model": self.chat.name, "model_revision": None, "data_hash": digest_items(self.pool.items)}

    @property
    def metadata(self) -> dict[str, str]:
        model = f"{self.chat.name}, at an endpoint"
        return {"Model": model, "Data": self.pool.description, "Images": ENDPOINT_IMAGES}

    def check(self, queries: Sequence[Query]) -> None:
        announce(self.settings, len(queries), 2 * len(queries))

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Outcome]:
        self.chat.store_with_run(journal)
        outcomes = ask(self.chat, queries, self.settings.reply_tokens, task)
        print(self.chat.account)
        _require_answers(self.chat.name, outcomes)
        return outcomes


def load_backend(settings: BackendSettings, pool: Pool | None = None, *, held_out: bool = False) -> ModelBackend:
    """The model that the settings name, with its questions. `held_out` leaves out an adapter's training questions."""
    if not settings.endpoint:
        return load_model(settings, pool, held_out=held_out)
    if settings.data == "drawn":
        settings = replace(settings, subset=settings.subset or "large")
    return ApiBackend(settings, pool or load_items_of(settings), open_chat(settings.model, settings, settings))


def reply_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """How many replies were unclear and how many requests failed, and what became of them."""
    notes = []
    if clarified := sum(isinstance(row, WrittenAnswer) and row.second_reply is not None for row in outcomes):
        notes.append(f"{clarified:,} unclear replies were settled by asking once more for the bare letter.")
    failed = [row for row in outcomes if isinstance(row, Failed)]
    if unread := Counter(row.status for row in outcomes if isinstance(row, Unreadable)):
        note = (
            f"{unread.total():,} of {len(outcomes) - len(failed):,} replies pick no one option, even when asked once "
            "more for the bare letter. They count as not right, and the readable-only rates leave them out."
        )
        if unread["cut off"]:
            note += f" {unread['cut off']:,} were cut off: raise --reply-tokens."
        if unread["empty"]:
            note += f" {unread['empty']:,} were empty, and the same command asks for those again."
        notes.append(note)
    if failed:
        notes.append(
            f"The server failed {len(failed):,} of {len(outcomes):,} requests. They are in no rate, and the same "
            f"command sends them again. The first: {failed[0].reason}."
        )
    return notes


def _require_answers(model: str, outcomes: Sequence[Outcome]) -> None:
    """A run has measured nothing if the model never wrote a word, or if the server failed a whole condition."""
    for condition in dict.fromkeys(row.condition for row in outcomes):
        rows = [row for row in outcomes if row.condition == condition]
        failed = [row for row in rows if isinstance(row, Failed)]
        if len(failed) == len(rows) and len({row.uid for row in rows}) > 1:
            raise MogrError(f"{model} failed every request under condition {condition}: {failed[0].reason}")
    silent = [row for row in outcomes if isinstance(row, Unreadable) and not (row.reply or row.second_reply)]
    if len(silent) == len(outcomes) and all(row.status != "refused" for row in silent):
        if any(row.status == "cut off" for row in silent):
            raise MogrError(f"{model} used up its tokens before it began any answer: raise --reply-tokens")
        raise MogrError(f"every reply of {model} was empty")
