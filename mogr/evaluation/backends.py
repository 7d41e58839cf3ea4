"""The model backends that answer questions: a model that runs here, or one behind an API."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mogr.data.pool import Pool, digest_items
from mogr.errors import MogrError
from mogr.evaluation.config import BackendSettings
from mogr.evaluation.loaded_model import load_model
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable, WrittenAnswer
from mogr.evaluation.questions import load_items_of
from mogr.evaluation.replies import ask
from mogr.models.chat import Chat
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.chat_load import announce, open_chat
from mogr.models.conditions import Query
from mogr.runs.journal import Journal


class ModelBackend(Protocol):
    """A model with its questions, as `evaluate` and `pool certify` need it, wherever the model runs."""

    @property
    def settings(self) -> Any:
        """The command's settings, with every default resolved."""

    @property
    def pool(self) -> Pool:
        """The questions to put to the model."""

    @property
    def provenance(self) -> dict[str, Any]:
        """The names, revisions and hashes of the model and the data, for"""

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data and the image setting in words, for the top of a"""

    @property
    def parameters(self) -> int | None:
        """The number of the model's parameters, or None if it is not known."""

    def check(self, queries: Sequence[Query]) -> None:
        """Raise a `MogrError` now if these queries could not be answered"""

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Outcome]:
        """Return the outcome"""


@dataclass(frozen=True)
class ApiBackend:
    """A model behind an OpenAI-compatible endpoint. Its answers are read from its written replies."""

    settings: BackendSettings
    pool: Pool
    chat: Chat
    parameters = None

    @property
    def provenance(self) -> dict[str, Any]:
        """The model's name and the data's hash, for `run.json`. An endpoint states no revision."""
        return {"model": self.chat.name, "model_revision": None, "data_hash": digest_items(self.pool.items)}

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data and the image setting in words, for the top of a report."""
        model = f"{self.chat.name}, at an endpoint"
        return {"Model": model, "Data": self.pool.description, "Images": ENDPOINT_IMAGES}

    def check(self, queries: Sequence[Query]) -> None:
        """Say how many requests the queries need, and refuse them if that could be past `max_requests`."""
        announce(self.settings, len(queries), 2 * len(queries))

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> Sequence[Outcome]:
        """Ask the model each query, and return the outcomes in the same order.

        Args:
            queries: The items to ask about, each with its condition.
            task: The label of the progress bar.
            journal: The run's journal, which stores the replies so that a rerun does not pay for them again.
        """
        self.chat.store_with_run(journal)
        outcomes = ask(self.chat, queries, self.settings.reply_tokens, task)
        print(self.chat.account)
        _require_answers(self.chat.name, outcomes)
        return outcomes


def load_backend(settings: BackendSettings, pool: Pool | None = None, *, held_out: bool = False) -> ModelBackend:
    """Return the model that the settings name, with its questions.

    Args:
        settings: The model, the data and, for a model behind an API, its endpoint.
        pool: Questions to use instead of those that the settings name.
        held_out: Whether to leave out the questions that the adapter was trained on, or that this model certified.
    """
    if not settings.endpoint:
        return load_model(settings, pool, held_out=held_out)
    if settings.data == "drawn":
        settings = replace(settings, subset=settings.subset or "large")
    return ApiBackend(
        settings, pool or load_items_of(settings, held_out=held_out), open_chat(settings.model, settings, settings)
    )


def reply_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Return notes that say how many replies were unclear and how many requests failed, and what became of them."""
    notes = []
    if clarified := sum(isinstance(row, WrittenAnswer) and row.second_reply is not None for row in outcomes):
        notes.append(f"{clarified:,} unclear replies were settled by asking once more for the bare letter.")
    failed = [row for row in outcomes if isinstance(row, Failed)]
    unread = Counter(row.status for row in outcomes if isinstance(row, Unreadable))
    if unread:
        note = (
            f"{unread.total():,} of {len(outcomes) - len(failed):,} replies pick no single option, even when asked "
            "once more for the bare letter. They count as not right, and the readable-only rates leave them out."
        )
        if unread["cut off"]:
            note += f" {unread['cut off']:,} were cut off: raise --reply-tokens."
        if unread["empty"]:
            note += f" {unread['empty']:,} were empty, and the same command asks for those again."
        notes.append(note)
    if failed:
        notes.append(
            f"The server failed {len(failed):,} of {len(outcomes):,} requests. They are in no rate, and the same "
            f"command sends them again. The first reason that it gave was: {failed[0].reason}."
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
