"""The `balanced` selector: image-like, diverse options, among which the answer's rank in each cue is uniform.

No one item can hide its answer's rank, so the choice is made for the whole benchmark. Each item proposes good sets of
options, one for each combination of ranks that it can reach. Then the items take turns to swap their set for the one
that best trades its merit against ranks that are already too common, as the price of that excess rises.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from mogr.easy_options.heuristics import Texts

DRAWS = 512
SHARPNESS = (0.3, 10.0)
"""From nearly uniform draws to nearly the most image-like."""
DIVERSITY = 2.0
PRICES = np.geomspace(0.002, 2, 12)
CATEGORY_WEIGHT = 0.25


class Proposals(NamedTuple):
    sets: np.ndarray
    """[sets, m]: indices into the item's `Texts`."""
    merits: np.ndarray
    """[sets]"""
    excess: np.ndarray
    """[sets, cues × (m + 1)]: the answer's ranks, less the uniform share."""


def propose(texts: Texts, m: int, random: np.random.Generator) -> Proposals:
    likeness = (texts.likeness - texts.likeness.mean()) / (texts.likeness.std() + 1e-9)
    sets = _draw(likeness, m, random)
    overlap = (texts.resemblance(sets).sum((1, 2)) - m) / max(1, m * (m - 1))
    merits = likeness[sets].mean(1) - DIVERSITY * overlap
    excess = (texts.process_group(sets) - 1 / (m + 1)).reshape(len(sets), -1).astype(np.float32)
    best = list({excess[index].tobytes(): index for index in np.argsort(merits)}.values())
    return Proposals(sets[best], merits[best], excess[best])


def balance(
    proposals: Sequence[Proposals], categories: Sequence[Hashable], random: np.random.Generator
) -> list[np.ndarray]:
    """One set for each item. Ranks are evened out among items with as many options, overall and by category."""
    chosen = [int(each.merits.argmax()) for each in proposals]
    totals: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(()))
    groups = [
        (each.sets.shape[1], (each.sets.shape[1], name)) for each, name in zip(proposals, categories, strict=True)
    ]

    def count(index: int, sign: int) -> None:
        for group in groups[index]:
            totals[group] = totals[group] + sign * proposals[index].excess[chosen[index]]

    for index in range(len(proposals)):
        count(index, +1)
    for price in PRICES:
        for index in random.permutation(len(proposals)):
            count(index, -1)
            _, merits, excess = proposals[index]
            overall, within = (np.square(totals[group] + excess).sum(1) for group in groups[index])
            chosen[index] = int((merits - price * (overall + CATEGORY_WEIGHT * within)).argmax())
            count(index, +1)
    return [each.sets[choice] for each, choice in zip(proposals, chosen, strict=True)]


def _draw(likeness: np.ndarray, m: int, random: np.random.Generator) -> np.ndarray:
    """[DRAWS, m]: sets that favour image-like texts, with each feasible number of them above the answer."""
    keys = np.geomspace(*SHARPNESS, DRAWS)[:, None] * likeness[1:] + random.gumbel(size=(DRAWS, len(likeness) - 1))
    order = 1 + np.argsort(-keys)
    above = likeness[order] > likeness[0]
    wanted = np.clip(np.arange(DRAWS) % (m + 1), m - (~above[0]).sum(), above[0].sum())[:, None]
    taken = np.where(above, above.cumsum(1) <= wanted, (~above).cumsum(1) <= m - wanted)
    return order[taken].reshape(DRAWS, m)
