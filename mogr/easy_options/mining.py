"""Candidates with no LLM: the options of similar questions in the same benchmark."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from mogr.data.item import Item
from mogr.data.wording import asks_for_the_false, form, normalize
from mogr.easy_options.heuristics import wrong_options
from mogr.models.embedder import Embedder

NEIGHBOURS = 512
SLACK = 0.05
"""How much less like an item's options a borrowed text may be than they are like each other, in cosine."""


def mine(items: Sequence[Item], encoder: Embedder, count: int, seed: int) -> list[list[str]]:
    """For each item, its own wrong options and then those texts of its neighbours that would fit among them."""
    random = np.random.default_rng(seed)
    encoder.texts([text for item in items for text in (item.question, *item.options)])
    by_form: dict[str, list[int]] = defaultdict(list)
    true_of: dict[str, set[str]] = defaultdict(set)
    for index, item in enumerate(items):
        by_form[form(item.answer)].append(index)
        true_of[_scene(item)].add(normalize(item.answer))

    mined = [wrong_options(item) for item in items]
    for kind, members in by_form.items():
        lent = [[text for text in items[index].options if form(text) == kind] for index in members]
        questions = encoder.texts([items[index].question for index in members])
        for index, question in zip(members, questions, strict=True):
            if asks_for_the_false((item := items[index]).question):
                continue
            # Without the jitter, every item of a templated benchmark would draw on the same few rows.
            nearest = np.argsort(-questions @ question + random.uniform(0, 1e-4, len(members)))[:NEIGHBOURS]
            texts = dict.fromkeys(chain.from_iterable(lent[other] for other in nearest))
            true = true_of[_scene(item)]
            mined[index] += _fitting(item, [text for text in texts if normalize(text) not in true], encoder)
    return [list(dict.fromkeys(texts))[:count] for texts in mined]


def _fitting(item: Item, texts: Sequence[str], encoder: Embedder) -> list[str]:
    """A text off the topic may fool the matcher, but no VLM, and the question alone would rule it out."""
    count = len(item.options)
    vectors = encoder.texts([*item.options, *texts])
    kinship = vectors @ vectors[:count].mean(0)
    own = (count * kinship[:count].mean() - 1) / (count - 1)  # Without each option's likeness to itself.
    return [text for text, value in zip(texts, kinship[count:], strict=True) if value >= own - SLACK]


def _scene(item: Item) -> str:
    """A right answer to one question on an image may well be right for another, so it is not lent there."""
    return item.media.digest if item.media else item.uid
