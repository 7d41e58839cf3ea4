"""The model backends that answer questions: a model that runs here, scored or writing, or one behind an API."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

from mogr.data.pool import Pool, digest_items
from mogr.errors import MogrError
from mogr.evaluation.config import BackendSettings
from mogr.evaluation.loaded_model import LoadedModel, load_model
from mogr.evaluation.local_replies import write_answers
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable, WrittenAnswer
from mogr.evaluation.provenance import layout_provenance
from mogr.evaluation.questions import load_items_of
from mogr.evaluation.replies import ask, check_readable
from mogr.models.adapter import Adapter
from mogr.models.chat import Chat
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.chat_load import announce, open_chat
from mogr.models.conditions import Query
from mogr.models.layouts import Layout
from mogr.models.reasoning import without_reasoning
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
        """The names, revisions and hashes of the model and the data, for `run.json`."""

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data and the image setting in words, for the top of a report."""

    @property
    def parameters(self) -> int | None:
        """The number of the model's parameters, or None if it is not known."""

    @property
    def adapter(self) -> Adapter | None:
        """The adapter that applies to the model's answers, if there is one."""

    def check(self, queries: Sequence[Query], layout: Layout | None = None) -> None:
        """Raise a `MogrError` now if these queries could not be answered later."""

    def answer(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> Sequence[Outcome]:
        """Return the outcome of each query, in order.

        Args:
            queries: The items to ask about, each with its condition.
            task: The label of the progress bar.
            journal: The run's journal, which stores finished work so that the run can be resumed.
            layout: The layout of the prompts, if it is not the one that the settings give.
        """

    def answer_as_base(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> Sequence[Outcome]:
        """Return what `answer` would without the adapter."""


@dataclass(frozen=True)
class WritingBackend:
    """A model that runs here and may think first. Its answers are read from its written replies."""

    loaded: LoadedModel
    settings = property(attrgetter("loaded.settings"))
    pool = property(attrgetter("loaded.pool"))
    adapter = property(attrgetter("loaded.adapter"))
    parameters = property(attrgetter("loaded.parameters"))

    @property
    def provenance(self) -> dict[str, Any]:
        """What a loaded model records in `run.json`, and that it wrote its answers."""
        return self.loaded.provenance | {"answer_by": "reply"}

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data, the prompt and the length of a reply in words, for the top of a report."""
        return self.loaded.metadata | {
            "Answers": f"read from greedy replies of up to {self.settings.reply_tokens:,} tokens"
        }

    def check(self, queries: Sequence[Query], layout: Layout | None = None) -> None:
        """Raise a `MogrError` now if a query could not be answered later, such as one that is too long."""
        check_readable(queries, layout := layout or self.loaded.backbone.layout)
        # A written label need not be one token, so only the prompts' lengths are left to check.
        self.loaded.backbone.check(queries, replace(layout, labels="none"))

    def answer(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> Sequence[Outcome]:
        """Return what the model's reply to each query says, with the adapter at its strength."""
        with self.loaded.at_strength():
            return self._write(queries, task, journal, layout)

    def answer_as_base(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> Sequence[Outcome]:
        """Return what `answer` would without the adapter."""
        with self.loaded.as_base():
            return self._write(queries, task, journal, layout)

    def _write(self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None) -> Sequence[Outcome]:
        tokens = self.settings.reply_tokens
        outcomes = write_answers(
            self.loaded.backbone, queries, tokens, task, journal, layout or self.loaded.backbone.layout
        )
        _require_answers(Path(self.loaded.backbone.name).name, outcomes)
        return outcomes


@dataclass(frozen=True)
class ApiBackend:
    """A model behind an OpenAI-compatible endpoint. Its answers are read from its written replies."""

    settings: BackendSettings
    pool: Pool
    chat: Chat
    parameters = None
    adapter = None

    @property
    def provenance(self) -> dict[str, Any]:
        """The model's name, the data's hash and the layout, for `run.json`. An endpoint states no revision."""
        known = {"model": self.chat.name, "model_revision": None, "data_hash": digest_items(self.pool.items)}
        return known | layout_provenance(self.settings.layout)

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data, the prompt and the image setting in words, for the top of a report."""
        model, prompt = f"{self.chat.name}, at an endpoint", self.settings.layout.description
        return {"Model": model, "Data": self.pool.description, "Prompt": prompt, "Images": ENDPOINT_IMAGES}

    def check(self, queries: Sequence[Query], layout: Layout | None = None) -> None:
        """Say how many requests the queries need, and refuse them if that could be past `max_requests`."""
        for each in [layout] if layout else self.settings.layouts:
            check_readable(queries, each)
        announce(self.settings, len(queries), 2 * len(queries))

    def answer(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> Sequence[Outcome]:
        """Ask the model each query. The journal stores the replies, so that a rerun does not pay for them again."""
        self.chat.store_with_run(journal)
        outcomes = ask(self.chat, queries, self.settings.reply_tokens, task, layout or self.settings.layout)
        print(self.chat.account)
        _require_answers(self.chat.name, outcomes)
        return outcomes

    answer_as_base = answer


def load_backend(settings: BackendSettings, pool: Pool | None = None, *, held_out: bool = False) -> ModelBackend:
    """Return the model that the settings name, with its questions.

    Args:
        settings: The model, the data and, for a model behind an API, its endpoint.
        pool: Questions to use instead of those that the settings name.
        held_out: Whether to leave out the questions that the adapter was trained on, or that this model certified.
    """
    if not settings.endpoint:
        loaded = load_model(settings, pool, held_out=held_out)
        return WritingBackend(loaded) if settings.answer_by == "reply" else loaded
    if settings.data == "drawn":
        settings = replace(settings, subset=settings.subset or "large")
    return ApiBackend(
        settings, pool or load_items_of(settings, held_out=held_out), open_chat(settings.model, settings, settings)
    )


def reply_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Return notes that say how many replies were unclear and how many requests failed, and what became of them."""
    notes = []
    written = [row for row in outcomes if isinstance(row, WrittenAnswer)]
    if clarified := [row for row in written if row.second_reply is not None]:
        note = f"{len(clarified):,} unclear replies were settled by asking once more for the bare answer."
        if cut_off := sum(row.cut_off for row in clarified):
            note += f" {cut_off:,} of them had been cut off: raise --reply-tokens."
        notes.append(note)
    if cut_off := sum(row.cut_off for row in written if row.second_reply is None):
        notes.append(f"{cut_off:,} replies were cut off after they had given an answer, which was taken.")
    failed = [row for row in outcomes if isinstance(row, Failed)]
    unread = Counter(row.status for row in outcomes if isinstance(row, Unreadable))
    if unread:
        note = (
            f"{unread.total():,} of {len(outcomes) - len(failed):,} replies pick no single option, even when asked "
            "once more for the bare answer. They count as not right, and the readable-only rates leave them out."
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
    """A run has measured nothing if the model wrote no word but its thoughts, or if a whole condition failed."""
    for condition in dict.fromkeys(row.condition for row in outcomes):
        rows = [row for row in outcomes if row.condition == condition]
        failed = [row for row in rows if isinstance(row, Failed)]
        if len(failed) == len(rows) and len({row.uid for row in rows}) > 1:
            raise MogrError(f"{model} failed every request under condition {condition}: {failed[0].reason}")
    unread = [row for row in outcomes if isinstance(row, Unreadable)]
    silent = [row for row in unread if not (without_reasoning(row.reply) or without_reasoning(row.second_reply or ""))]
    if len(silent) == len(outcomes) and all(row.status != "refused" for row in silent):
        if any(row.status == "cut off" for row in silent):
            raise MogrError(f"{model} used up its tokens before it began any answer: raise --reply-tokens")
        raise MogrError(f"every reply of {model} was empty")
