"""Runs the stages that give each item its candidates, from an LLM, from the benchmark itself or from a file."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mogr.data.item import Item
from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.captioner import describe
from mogr.easy_options.ground_attack.distractor import write_candidates
from mogr.easy_options.ground_attack.duplicate_filter import DuplicateFilter
from mogr.easy_options.ground_attack.mining import mine
from mogr.easy_options.ground_attack.preference import preference_questions
from mogr.easy_options.ground_attack.repair import reason_to_keep
from mogr.easy_options.ground_attack.stage_files import read_candidates, read_captions
from mogr.errors import MogrError
from mogr.models.chat import Chat
from mogr.models.chat_config import DEFAULT_CHAT_MODEL
from mogr.models.chat_load import announce, open_chat
from mogr.models.config import ModelSettings
from mogr.models.embedder import Embedder
from mogr.paths import write_json_lines

CAPTIONS = "captions.jsonl"


class CandidateGenerator:
    """Runs the captioner, the distractor or mining, and the duplicate filter.

    It reads its files, announces its requests and finds its models at once, so that nothing is refused after money has
    been spent.

    Args:
        items: The questions to repair.
        settings: Where the candidates come from, and how many are wanted.
        model_settings: The device, precision and other settings of the models that run locally.
    """

    def __init__(self, items: Sequence[Item], settings: SelectionSettings, model_settings: ModelSettings) -> None:
        self.settings = settings
        self.candidates = [Candidates(item) for item in items]
        self.descriptions = read_captions(settings.captions, items) if settings.captions else {}
        self.listed = None if settings.candidates in ("llm", "mined") else read_candidates(settings.candidates, items)
        self._repairable = [each for each in self.candidates if not reason_to_keep(each.item)]
        if self.listed is not None:
            self._repairable = [each for each in self._repairable if self.listed.get(each.item.uid)]
        self.chats: dict[str, Chat] = {}
        if settings.candidates == "llm" or settings.has_served_judge:
            self._announce()
        if settings.candidates == "llm":
            self._find_chats(model_settings)
        self.encoder = Embedder(settings.encoder, device=model_settings.device, keep=model_settings.cache_gb > 0)

    @property
    def provenance(self) -> dict[str, Any]:
        """The files and models that the candidates come from, as run.json records them."""
        files = hashlib.sha256(json.dumps([self.descriptions, self.listed]).encode()).hexdigest()
        chats = {role: chat.identity for role, chat in self.chats.items()}
        return {"stage_file_hash": files, "chat_model": chats, "encoder_revision": self.encoder.source.revision}

    @property
    def undescribed(self) -> int:
        """How many items the LLM could not work on, because they have no description."""
        return sum(each.item.uid not in self.descriptions for each in self._repairable) if self.chats else 0

    def generate(self, folder: Path) -> list[Candidates]:
        """Return every item's candidates. The descriptions are written into `folder` too."""
        settings, items = self.settings, [each.item for each in self._repairable]
        if captioner := self.chats.get("captioner"):
            with closing(captioner):
                self.descriptions = describe(items, captioner, settings)
        if self.descriptions:
            write_json_lines(
                folder / CAPTIONS, ({"uid": uid, "caption": text} for uid, text in self.descriptions.items())
            )

        duplicates = DuplicateFilter(self.encoder, settings.paraphrase)
        if self.listed is not None:
            duplicates.add(self._repairable, [self.listed[item.uid] for item in items])
        elif settings.candidates == "mined":
            duplicates.add(self._repairable, mine(items, self.encoder, settings.count, settings.seed))
        if llm := self.chats.get("llm"):
            with closing(llm):
                write_candidates(self._repairable, self.descriptions, llm, duplicates, settings)
        return self.candidates

    def _announce(self) -> None:
        settings, items = self.settings, [each.item for each in self._repairable]
        plan, most = {}, 0
        if settings.candidates == "llm":
            plan["descriptions"] = 0 if settings.captions else len({item.media.digest for item in items if item.media})
            plan["lists of candidates"] = sum(not settings.captions or item.uid in self.descriptions for item in items)
            most = sum(plan.values()) * settings.rounds
        if settings.has_served_judge:
            # Each item has two controls, and an unclear reply is followed by one more request.
            sizes = [(settings.m or len(item.options) - 1, len(item.options) - 1) for item in items]
            judged = sum(2 + m * settings.judge_rounds for m, _ in sizes)
            if settings.balances_vlm:
                judged += sum(preference_questions(own + m * settings.judge_rounds) for m, own in sizes)
            plan["checks by the judge"], most = sum(2 + m for m, _ in sizes), most + 2 * judged
        parts = ", ".join(f"{number:,} {name}" for name, number in plan.items() if number)
        announce(settings, sum(plan.values()), most, parts)

    def _find_chats(self, model_settings: ModelSettings) -> None:
        settings = self.settings
        llm = settings.llm or DEFAULT_CHAT_MODEL
        try:
            self.chats["llm"] = open_chat(llm, settings, model_settings)
        except MogrError as error:
            raise MogrError(
                f"{error}\nChoose another with --llm, or do without an LLM by --candidates mined"
            ) from error
        if not settings.captions:
            chat_settings = replace(settings, endpoint=None) if settings.local_captioner else settings
            name = settings.captioner or (llm if chat_settings.endpoint == settings.endpoint else DEFAULT_CHAT_MODEL)
            self.chats["captioner"] = open_chat(name, chat_settings, model_settings)
            if not self.chats["captioner"].sees:
                raise MogrError(f"{name} cannot see images: give a VLM with --captioner, or a file with --captions")
