"""Choosing wrong options, beside a plain loop that embeds each item's image and candidates in its turn."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModel, AutoProcessor

import mogr
from benchmarks.roofline import roofline
from benchmarks.timing import Cost, Timing, timed
from mogr.easy_options.config import BiasAuditorSettings, CandidateSettings
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.mining import mine
from mogr.easy_options.ground_attack.repair import repair
from mogr.easy_options.ground_attack.stage_files import read_candidates
from mogr.models.devices import pick_device
from mogr.models.embedder import Embedder
from mogr.models.matcher import Matcher

ITEMS, CANDIDATES, M = 12, 24, 4


@torch.no_grad()
def plain_loop(model: Any, processor: Any, candidates: Sequence[Candidates]) -> list[set[str]]:
    chosen = []
    for each in candidates:
        inputs = processor(text=each.texts, images=each.item.image.load(), padding="max_length", truncation=True)
        similarity = model(**inputs.convert_to_tensors("pt").to(model.device)).logits_per_image[0]
        chosen.append({each.item.answer, *(each.texts[index] for index in similarity.topk(M).indices)})
    return chosen


def run(shared: Path) -> list[Timing]:
    photos = mogr.load_items(data=shared / "data/coco/questions.jsonl")
    mined = mine(photos, Embedder(CandidateSettings.encoder, keep=False), CANDIDATES, seed=0)
    mmstar = mogr.load_items(data=shared / "data/mmstar/mmstar.parquet", limit=3)
    written = read_candidates(str(shared / "data/mmstar/candidates.jsonl"), mmstar)
    jobs = {
        f"{ITEMS} items × {CANDIDATES} mined candidates": list(map(Candidates, photos[:ITEMS], mined)),
        f"3 items × {CANDIDATES} LLM candidates, none repeated": [
            Candidates(item, written[item.uid][:CANDIDATES]) for item in mmstar
        ],
    }
    name = BiasAuditorSettings.matcher
    plain = partial(plain_loop, AutoModel.from_pretrained(name).to(pick_device()), AutoProcessor.from_pretrained(name))
    warm_up = [Candidates(photos[-1], ["a", "b", "c", "d"])]
    plain(warm_up)

    @contextmanager
    def new_matcher() -> Iterator[Matcher]:
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, MOGR_CACHE=cache):
            repair(warm_up, matcher := Matcher(name), "clip", M)
            yield matcher

    timings = []
    for job, candidates in jobs.items():
        baseline, expected = timed(partial(plain, candidates))
        with new_matcher() as matcher:
            cold, items = timed(partial(repair, candidates, matcher, "clip", M))
            again, _ = timed(partial(repair, candidates, Matcher(name), "balanced", M))
        if [set(item.options) for item in items] != expected:
            raise AssertionError("mogr and the plain loop chose different options")
        with new_matcher() as matcher:
            rooflines = [
                roofline(partial(repair, candidates, matcher, selector, M)) for selector in ("clip", "balanced")
            ]
        timings += [
            Timing(f"{job}; empty cache", Cost(cold, rooflines[0]), "plain loop", baseline),
            Timing("the same, with a second selector", Cost(again, rooflines[1]), "plain loop", baseline),
        ]
    return timings
