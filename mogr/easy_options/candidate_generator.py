"""Joins the stages that fill each item's shortlist: from an llm, from the benchmark itself or from a file."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mogr.data.item import Item
from mogr.easy_options.candidates import Candidates, DuplicateFilter
from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.ground_attack import obstacle
from mogr.easy_options.llm_stages import describe, judge, write_candidates
from mogr.easy_options.mining import mine
from mogr.easy_options.stage_files import read_candidates, read_captions
from mogr.errors import MogrError
from mogr.models.chat import Chat, Usage
from mogr.models.chat_config import DEFAULT_CHAT_MODEL
from mogr.models.chat_load import announce, open_chat
from mogr.models.config import ModelSettings
from mogr.models.embedder import Embedder
from mogr.paths import write_json_lines

CAPTIONS, CANDIDATES = "captions.jsonl", "candidates.jsonl"


class CandidateGenerator:
    def __init__(self, items: Sequence[Item], settings: SelectionSettings, how: ModelSettings) -> None:
        """Read the files, show the plan and find the models, so that nothing is refused after money is spent."""
        self.settings = settings
        self.shortlists = [Candidates(item) for item in items]
        self.descriptions = read_captions(settings.captions, items) if settings.captions else {}
        self.listed = None if settings.candidates in ("llm", "mined") else read_candidates(settings.candidates, items)
        self._open = [each for each in self.shortlists if not obstacle(each.item)]
        if self.listed is not None:
            self._open = [each for each in self._open if self.listed.get(each.item.uid)]
        self.chats: dict[str, Chat] = {}
        if settings.has_llm:
            self._announce()
            self._find_chats(how)
        self.encoder = Embedder(settings.encoder, device=how.device, keep=how.cache_gb > 0)

    @property
    def provenance(self) -> dict[str, Any]:
        files = hashlib.sha256(json.dumps([self.descriptions, self.listed]).encode()).hexdigest()
        chats = {role: chat.identity for role, chat in self.chats.items()}
        return {"stage_file_hash": files, "chat_model": chats, "encoder_revision": self.encoder.source.revision}

    @property
    def usage(self) -> dict[str, Usage]:
        return {role: chat.usage for role, chat in self.chats.items()}

    @property
    def dropped(self) -> dict[str, int]:
        return dict(Counter(reason for each in self.shortlists for reason in each.dropped.values()))

    @property
    def undescribed(self) -> int:
        """How many items the llm could not work on, for want of a description."""
        return sum(each.item.uid not in self.descriptions for each in self._open) if self.chats else 0

    def fill(self, folder: Path) -> list[Candidates]:
        """A shortlist for every item. Each stage is written to `folder` as it ends."""
        settings, items = self.settings, [each.item for each in self._open]
        if captioner := self.chats.get("captioner"):
            with closing(captioner):
                self.descriptions = describe(items, captioner, settings)
        if self.descriptions:
            write_json_lines(
                folder / CAPTIONS, ({"uid": uid, "caption": text} for uid, text in self.descriptions.items())
            )

        sieve = DuplicateFilter(self.encoder, settings.paraphrase)
        if self.listed is not None:
            sieve.offer(self._open, [self.listed[item.uid] for item in items])
        elif settings.candidates == "mined":
            sieve.offer(self._open, mine(items, self.encoder, settings.count, settings.seed))
        if llm := self.chats.get("llm"):
            with closing(llm):
                if settings.candidates == "llm":
                    write_candidates(self._open, self.descriptions, llm, sieve, settings)
                else:
                    judge(self._open, [each.candidates for each in self._open], self.descriptions, llm, settings)
        if not (self.chats and settings.judge):
            for each in self._open:
                each.unjudged = len(each.candidates)
        rows = (
            {"uid": each.item.uid, "candidates": each.candidates, "dropped": each.dropped} for each in self.shortlists
        )
        write_json_lines(folder / CANDIDATES, rows)
        return self.shortlists

    def _announce(self) -> None:
        settings, items = self.settings, [each.item for each in self._open]
        count = sum(item.uid in self.descriptions for item in items) if settings.captions else len(items)
        writes = settings.candidates == "llm"
        plan = {
            "descriptions": 0 if settings.captions else len({item.media.digest for item in items if item.media}),
            "lists of candidates": count * writes,
            "verdicts": count * settings.judge,
        }
        least = sum(plan.values())
        most = least * settings.rounds if writes else plan["descriptions"] * settings.rounds + plan["verdicts"]
        announce(settings, least, most, ", ".join(f"{number:,} {name}" for name, number in plan.items() if number))

    def _find_chats(self, how: ModelSettings) -> None:
        settings = self.settings
        llm = settings.llm or DEFAULT_CHAT_MODEL
        try:
            self.chats["llm"] = open_chat(llm, settings, how)
        except MogrError as error:
            raise MogrError(f"{error}\nChoose another with --llm, or do without: --candidates mined") from error
        if not settings.captions:
            where = replace(settings, endpoint=None) if settings.local_captioner else settings
            name = settings.captioner or (llm if where.endpoint == settings.endpoint else DEFAULT_CHAT_MODEL)
            self.chats["captioner"] = open_chat(name, where, how)
            if not self.chats["captioner"].sees:
                raise MogrError(f"{name} cannot see images: give a VLM with --captioner, or a file with --captions")
