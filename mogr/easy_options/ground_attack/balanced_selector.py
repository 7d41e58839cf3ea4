"""The `balanced` selector, which chooses image-like and diverse options that no heuristic baseline can beat.

It makes the answer's rank uniform in each feature. No single item can do that, so the choice is made for the whole
benchmark. Each item proposes good sets of options, one for each combination of ranks that it can reach. Then the items
take turns to swap their set for the one with the best score, less a penalty for ranks that are already too common. The
penalty's weight rises with each pass.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from mogr.easy_options.heuristics import OptionFeatures

DRAWS = 512
INVERSE_TEMPERATURES = (0.3, 10.0)
"""The draws range from nearly uniform to nearly always the most image-like candidates."""
DIVERSITY = 2.0
PENALTY_WEIGHTS = np.geomspace(0.002, 2, 12)
CATEGORY_WEIGHT = 0.25


class Proposals(NamedTuple):
    """The sets of wrong options among which one item may choose."""

    sets: np.ndarray
    """[sets, m]: indices into the item's `OptionFeatures`."""
    scores: np.ndarray
    """[sets]: higher for options that are more like the image and less like each other."""
    excess: np.ndarray
    """[sets, features × (m + 1)]: the answer's one-hot ranks, minus what a uniform rank would give."""


def propose(
    features: OptionFeatures, m: int, random: np.random.Generator, own: Sequence[int] = (), *, few_new: bool = False
) -> Proposals:
    """Return one item's best set of options for each combination of ranks that its answer can have.

    Args:
        features: The features of the answer and its candidates.
        m: How many wrong options a set has.
        random: The generator that draws the sets.
        own: The indices of the item's own wrong options. A set of these alone is proposed only if there is no other.
        few_new: Whether to propose only the sets with as few new options as there can be.
    """
    similarity = (features.image_similarity - features.image_similarity.mean()) / (
        features.image_similarity.std() + 1e-9
    )
    sets = _draw(similarity, m, random)
    new = (~np.isin(sets, own)).sum(1)
    if few_new and new.any():
        sets = _with_few_new(sets[new > 0], own, random)
    elif new.any():
        sets = sets[new > 0]
    overlap = (features.text_similarity(sets).sum((1, 2)) - m) / max(1, m * (m - 1))
    scores = similarity[sets].mean(1) - DIVERSITY * overlap
    excess = (features.answer_ranks(sets) - 1 / (m + 1)).reshape(len(sets), -1).astype(np.float32)
    best = list({excess[index].tobytes(): index for index in np.argsort(scores)}.values())
    return Proposals(sets[best], scores[best], excess[best])


def balance(
    proposals: Sequence[Proposals], categories: Sequence[Hashable], random: np.random.Generator
) -> list[np.ndarray]:
    """Return one set for each item, so that the answers' ranks are even among the items with as many options.

    Args:
        proposals: The sets that each item may choose from.
        categories: Each item's category. The ranks are evened out within each category too.
        random: The generator that sets the order in which the items take turns.
    """
    chosen = [int(each.scores.argmax()) for each in proposals]
    totals: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(()))
    groups = [
        (each.sets.shape[1], (each.sets.shape[1], name)) for each, name in zip(proposals, categories, strict=True)
    ]

    def count(index: int, sign: int) -> None:
        for group in groups[index]:
            totals[group] = totals[group] + sign * proposals[index].excess[chosen[index]]

    for index in range(len(proposals)):
        count(index, +1)
    for weight in PENALTY_WEIGHTS:
        for index in random.permutation(len(proposals)):
            count(index, -1)
            _, scores, excess = proposals[index]
            overall, within = (np.square(totals[group] + excess).sum(1) for group in groups[index])
            chosen[index] = int((scores - weight * (overall + CATEGORY_WEIGHT * within)).argmax())
            count(index, +1)
    return [each.sets[choice] for each, choice in zip(proposals, chosen, strict=True)]


def _with_few_new(sets: np.ndarray, own: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Each set keeps one of its new options, or as many as it needs, and is filled up with the item's own."""
    m = sets.shape[1]
    kept = max(1, m - len(own))
    keys = np.isin(sets, own) + random.random(sets.shape)
    new = np.take_along_axis(sets, keys.argsort(1)[:, :kept], 1)
    return np.hstack([new, random.permuted(np.tile(np.array(own, int), (len(sets), 1)), axis=1)[:, : m - kept]])


def _draw(similarity: np.ndarray, m: int, random: np.random.Generator) -> np.ndarray:
    """[DRAWS, m]: sets that favour image-like texts, with each feasible number of them above the answer."""
    keys = np.geomspace(*INVERSE_TEMPERATURES, DRAWS)[:, None] * similarity[1:] + random.gumbel(
        size=(DRAWS, len(similarity) - 1)
    )
    order = 1 + np.argsort(-keys)
    above = similarity[order] > similarity[0]
    wanted = np.clip(np.arange(DRAWS) % (m + 1), m - (~above[0]).sum(), above[0].sum())[:, None]
    taken = np.where(above, above.cumsum(1) <= wanted, (~above).cumsum(1) <= m - wanted)
    return order[taken].reshape(DRAWS, m)
