"""Mining, which finds candidates without an LLM among the options of similar questions in the same benchmark."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from mogr.data.item import Item
from mogr.data.wording import asks_for_the_false, normalize, option_form
from mogr.easy_options.ground_attack.variants import variants
from mogr.easy_options.heuristics import wrong_options
from mogr.models.embedder import Embedder

NEIGHBOURS = 512
GROUP = 2 * NEIGHBOURS
"""The most questions that are compared with each other. This keeps the time linear in the size of the benchmark."""
SLACK = 0.05
"""How far a mined text's mean cosine similarity to an item's options may fall below theirs to each other."""
FEW = 8
"""An item with fewer new candidates than this is filled up to it, with variants and with looser fits."""
LOOSE_FIT = 0.65
"""The share of the options' similarity to each other that a looser fit must still reach."""


def mine(items: Sequence[Item], encoder: Embedder, count: int, seed: int) -> list[list[str]]:
    """Return, for each item, its own wrong options and then those options of similar questions that fit among them.

    An item for which few fit also gets variants of its own options, such as numbers near them, and then the options
    in the benchmark that come closest to fitting, such as the other parts of a cell.

    Args:
        items: The questions, which are each other's only source of candidates.
        encoder: The sentence encoder that measures how similar questions and options are.
        count: The most candidates for one item.
        seed: Breaks ties among questions that are equally similar.
    """
    random, form_of = np.random.default_rng(seed), cache(option_form)
    encoder.texts(list(dict.fromkeys(text for item in items for text in (item.question, *item.options))))
    by_form: dict[str, list[int]] = defaultdict(list)
    answers_of: dict[str, set[str]] = defaultdict(set)
    for index, item in enumerate(items):
        by_form[form_of(item.answer)].append(index)
        for key in _image_keys(item):
            answers_of[key].add(normalize(item.answer))

    mined = [wrong_options(item) for item in items]
    for form, members in by_form.items():
        questions = encoder.texts([items[index].question for index in members])
        for group in _similar_groups(questions, np.arange(len(members)), random):
            alike = [items[members[at]] for at in group]
            lent = [[text for text in item.options if form_of(text) == form] for item in alike]
            borrowed = _borrow(alike, lent, questions[group], encoder, answers_of, count, random)
            for at, texts in zip(group, borrowed, strict=True):
                mined[members[at]] += texts
    return [list(dict.fromkeys(texts))[:count] for texts in mined]


def _similar_groups(questions: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Halve the rows along the direction in which their questions differ most, until no group is past `GROUP`."""
    if len(rows) <= GROUP:
        return [rows]
    rows = random.permutation(rows)  # Equal questions are then split at random, and not by their place in the file.
    sample = questions[rows[:NEIGHBOURS]]
    sample, direction = sample - sample.mean(0), random.normal(size=sample.shape[1]).astype(sample.dtype)
    for _ in range(8):  # Power iteration finds the first principal component.
        direction = (sample @ direction) @ sample
        direction /= np.linalg.norm(direction) + 1e-12
    halves = np.array_split(rows[np.argsort(questions[rows] @ direction, kind="stable")], 2)
    return [group for half in halves for group in _similar_groups(questions, half, random)]


def _borrow(
    items: Sequence[Item],
    lent: Sequence[list[str]],
    questions: np.ndarray,
    encoder: Embedder,
    answers_of: Mapping[str, set[str]],
    count: int,
    random: np.random.Generator,
) -> Iterator[list[str]]:
    """Yield each item's new candidates, from the options that the items of its group lend."""
    texts = list(dict.fromkeys(text for options in lent for text in options))
    numbers, spellings = {text: number for number, text in enumerate(texts)}, defaultdict(list)
    for text, number in numbers.items():
        spellings[normalize(text)].append(number)
    # Short rows repeat their first option, so that one look-up gives the options of many questions.
    width = max(map(len, lent))
    options_of = np.array([[numbers[text] for text in (*each, *each[:1] * (width - len(each)))] for each in lent])
    fits, own_fits = _fits(items, texts, encoder)
    # Without the jitter, every item of a templated benchmark would draw on the same few rows.
    distances = 1e-4 * random.random((len(items), len(items)), np.float32) - questions @ questions.T

    for item, fit, own_fit, distance in zip(items, fits, own_fits, distances, strict=True):
        if asks_for_the_false(item.question):
            yield []
            continue
        barred = {*map(normalize, item.options)}.union(*(answers_of[key] for key in _image_keys(item)))
        fit[[number for text in barred for number in spellings.get(text, ())]] = -np.inf
        # A text off the topic may fool the matcher, but no VLM, and the question alone would rule it out.
        offered = options_of[np.argsort(distance)[:NEIGHBOURS]].ravel()
        found = [texts[number] for number in _first_distinct(offered[fit[offered] >= own_fit - SLACK], count)]
        if len(found) < FEW:
            closest = np.argpartition(-fit, min(FEW, len(fit) - 1))[:FEW]
            loose = [texts[at] for at in closest[np.argsort(-fit[closest])] if fit[at] >= LOOSE_FIT * own_fit]
            made = [text for text in variants(item, random) if normalize(text) not in barred]
            found = list(dict.fromkeys([*found, *made, *loose]))[:FEW]
        yield found


def _fits(items: Sequence[Item], texts: Sequence[str], encoder: Embedder) -> tuple[np.ndarray, np.ndarray]:
    """Each text's mean similarity to each item's options, [items, texts], and theirs to each other, [items]."""
    counts = np.array([len(item.options) for item in items])
    options = encoder.texts([text for item in items for text in item.options])
    centres = np.array([each.mean(0) for each in np.split(options, counts.cumsum()[:-1])])
    # This leaves out each option's similarity to itself.
    own = (counts * np.square(centres).sum(1) - 1) / (counts - 1)
    return centres @ encoder.texts(texts).T, own.astype(centres.dtype)


def _first_distinct(numbers: np.ndarray, count: int) -> list[int]:
    """Most items have enough in a short beginning, which spares a pass over thousands of numbers."""
    first = list(dict.fromkeys(numbers[: 2 * count].tolist()))
    if len(first) < count and len(numbers) > 2 * count:
        places = np.full(numbers.max() + 1, len(numbers))
        np.minimum.at(places, numbers, np.arange(len(numbers)))
        first = numbers[np.sort(places[places < len(numbers)])].tolist()
    return first[:count]


def _image_keys(item: Item) -> list[str]:
    """A right answer to one question on an image may well be right for another, so it is no candidate there."""
    return [each.digest for each in item.media_files] or [item.uid]
