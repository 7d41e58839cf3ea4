"""Mining, which finds candidates without an LLM among the options of similar questions in the same benchmark."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from mogr.data.item import Item
from mogr.data.wording import asks_for_the_false, normalize, option_form
from mogr.easy_options.heuristics import wrong_options
from mogr.models.embedder import Embedder

NEIGHBOURS = 512
SLACK = 0.05
"""How far a mined text's mean cosine similarity to an item's options may fall below theirs to each other."""


def mine(items: Sequence[Item], encoder: Embedder, count: int, seed: int) -> list[list[str]]:
    """Return, for each item, its own wrong options and then those options of similar questions that fit among them.

    Args:
        items: The questions, which are each other's only source of candidates.
        encoder: The sentence encoder that measures how similar questions and options are.
        count: The most candidates for one item.
        seed: Breaks ties among questions that are equally similar.
    """
    random = np.random.default_rng(seed)
    encoder.texts([text for item in items for text in (item.question, *item.options)])
    by_form: dict[str, list[int]] = defaultdict(list)
    answers_of: dict[str, set[str]] = defaultdict(set)
    for index, item in enumerate(items):
        by_form[option_form(item.answer)].append(index)
        for key in _image_keys(item):
            answers_of[key].add(normalize(item.answer))

    mined = [wrong_options(item) for item in items]
    for kind, members in by_form.items():
        options_of = [[text for text in items[index].options if option_form(text) == kind] for index in members]
        questions = encoder.texts([items[index].question for index in members])
        for index, question in zip(members, questions, strict=True):
            if asks_for_the_false((item := items[index]).question):
                continue
            # Without the jitter, every item of a templated benchmark would draw on the same few rows.
            nearest = np.argsort(-questions @ question + random.uniform(0, 1e-4, len(members)))[:NEIGHBOURS]
            texts = dict.fromkeys(chain.from_iterable(options_of[other] for other in nearest))
            answers = set().union(*(answers_of[key] for key in _image_keys(item)))
            mined[index] += _fitting(item, [text for text in texts if normalize(text) not in answers], encoder)
    return [list(dict.fromkeys(texts))[:count] for texts in mined]


def _fitting(item: Item, texts: Sequence[str], encoder: Embedder) -> list[str]:
    """A text off the topic may fool the matcher, but no VLM, and the question alone would rule it out."""
    count = len(item.options)
    vectors = encoder.texts([*item.options, *texts])
    similarity = vectors @ vectors[:count].mean(0)
    own = (count * similarity[:count].mean() - 1) / (count - 1)  # This leaves out each option's similarity to itself.
    return [text for text, value in zip(texts, similarity[count:], strict=True) if value >= own - SLACK]


def _image_keys(item: Item) -> list[str]:
    """A right answer to one question on an image may well be right for another, so it is no candidate there."""
    return [each.digest for each in item.media_files] or [item.uid]
