"""Ways to pick an option without reading the question. Each takes an extreme of some cue, or a fixed position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogr.data.item import LETTERS, Item
from mogr.models.matcher import Matcher

TRICKS = (("matcher", "least image-like"), ("longest", "shortest"), ("most typical", "odd one out"))
"""For each cue, the trick that takes its highest option and the one that takes its lowest."""
TIE = 1e-5


class Texts(NamedTuple):
    """An item's right answer, at index 0, and texts that stand or might stand beside it."""

    likeness: np.ndarray
    """[texts]: similarity to the image."""
    lengths: np.ndarray
    """[texts]: characters."""
    vectors: np.ndarray
    """[texts, d]"""

    @classmethod
    def of(cls, item: Item, others: Sequence[str], matcher: Matcher) -> "Texts":
        assert item.media
        vectors = matcher.texts(texts := [item.answer, *others])
        return cls(vectors @ matcher.media([item.media])[0], np.array([len(text) for text in texts]), vectors)

    def process_group(self, wrong: np.ndarray) -> np.ndarray:
        """[sets, m] indices of wrong options to [sets, cues, m + 1]: the answer's rank in each cue, highest first.

        A row is one-hot, but for ties: those share their ranks equally, as a random tie-break would on average.
        """
        sets = np.pad(wrong, ((0, 0), (1, 0)))
        cues = np.stack([self.likeness[sets], self.lengths[sets], self.resemblance(sets).sum(-1)], axis=1)
        lead = cues - cues[..., :1]
        above, tied = (lead > TIE).sum(-1, keepdims=True), (abs(lead) <= TIE).sum(-1, keepdims=True)
        places = np.arange(sets.shape[1])
        return ((above <= places) & (places < above + tied)) / tied

    def resemblance(self, sets: np.ndarray) -> np.ndarray:
        """[sets, k] to [sets, k, k]: how alike the texts of each set are."""
        return (self.vectors @ self.vectors.T)[sets[:, :, None], sets[:, None, :]]


def embed_all(items: Sequence[Item], matcher: Matcher, texts: Sequence[str] = ()) -> None:
    """Embed the items' media and options, and more texts, in full batches, so that later look-ups are free."""
    matcher.media(list({item.media: None for item in items if item.media}))
    matcher.texts(list({*texts, *(option for item in items for option in item.options)}))


def trick_credits(items: Sequence[Item], matcher: Matcher) -> dict[str, np.ndarray]:
    """For each trick, [items]: the probability that it picks the right option."""
    embed_all(items, matcher)
    ends = np.array([_own_ranks(item, matcher)[:, [0, -1]] for item in items])
    credits = {name: ends[:, cue, end] for cue, names in enumerate(TRICKS) for end, name in enumerate(names)}
    for place in range(max(len(item.options) for item in items)):
        # Where an item lacks the letter the trick guesses, so that its chance level is the same as the others'.
        earned = [item.is_right(place) if place < len(item.options) else chance(item) for item in items]
        credits[f"always {LETTERS[place]}"] = np.array(earned, dtype=float)
    return credits


def _own_ranks(item: Item, matcher: Matcher) -> np.ndarray:
    """Copies of the answer tie with it in every cue, and each earns the same share."""
    others = [option for index, option in enumerate(item.options) if index != item.correct_index]
    process_group = Texts.of(item, others, matcher).process_group(np.arange(1, len(item.options))[None])[0]
    return process_group * len(right_indices(item))


def right_indices(item: Item) -> list[int]:
    """The answer's position, and those of any identical copies of it."""
    return [index for index in range(len(item.options)) if item.is_right(index)]


def chance(item: Item) -> float:
    """The probability that a guess is right."""
    return len(right_indices(item)) / len(item.options)


def wrong_options(item: Item) -> list[str]:
    """The options that are neither the answer nor a copy of it."""
    return [option for index, option in enumerate(item.options) if not item.is_right(index)]
