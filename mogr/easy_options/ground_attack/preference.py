"""A VLM's preference among the options without the question, which the `balanced` selector evens out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mogr.data.item import Item
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.judge_model import MAX_OPTIONS, JudgeModel


def measure_preferences(candidates: Sequence[Candidates], model: JudgeModel, seed: int) -> list[Candidates]:
    """Return the candidates with their `preference`: how far the model's logit for each lies above the answer's.

    The model sees the image and the answer among a few candidates, in one order and in its reverse. Its mean logit
    for each position is subtracted, so that a liking for one letter does not count.

    Args:
        candidates: The texts among which the selector will choose.
        model: The VLM.
        seed: Seeds the order of the options.
    """
    random = np.random.default_rng(seed)
    asked = [(at, item) for at, each in enumerate(candidates) for item in _comparisons(each, random)]
    found = model.logits([(item, "vo") for _, item in asked], "Preferences without the question")
    answered = [(at, item, logits) for (at, item), logits in zip(asked, found, strict=True) if logits is not None]
    by_count = defaultdict(list)
    for *_, logits in answered:
        by_count[len(logits)].append(logits)
    by_position = {count: np.mean(rows, 0) for count, rows in by_count.items()}

    leads: dict[tuple[int, str], list[float]] = defaultdict(list)
    for at, item, logits in answered:
        centred = logits - by_position[len(logits)]
        for text, lead in zip(item.options, centred - centred[item.correct_index], strict=True):
            leads[at, text].append(lead)
    return [
        replace(each, preference={text: float(np.mean(leads[at, text] or 0.0)) for text in each.texts})
        for at, each in enumerate(candidates)
    ]


def preference_questions(candidates: int) -> int:
    """Return how many questions it takes to measure the preferences among this many candidates of one item."""
    return 2 * math.ceil(candidates / (MAX_OPTIONS - 1))


def _comparisons(candidates: Candidates, random: np.random.Generator) -> Iterator[Item]:
    item, count = candidates.item, len(candidates.texts)
    for part in np.array_split(random.permutation(count), preference_questions(count) // 2) if count else ():
        options = [candidates.texts[at] for at in part]
        options.insert(random.integers(len(options) + 1), item.answer)
        for shown in (options, options[::-1]):
            yield replace(item, options=tuple(shown), correct_index=shown.index(item.answer))
