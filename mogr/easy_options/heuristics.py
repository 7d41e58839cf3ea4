"""The heuristic baselines, which pick an option without reading the question.

Each takes a fixed position, or the option that is highest or lowest in one of three features: its similarity to the
image, its length, and its similarity to the other options. An option that is a picture is embedded as that picture,
and is compared with the question's other images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogr.data.image import Images
from mogr.data.item import IMAGE_MARKER, LETTERS, Item
from mogr.models.matcher import Matcher

HEURISTICS = (("matcher", "least image-like"), ("longest", "shortest"), ("most typical", "odd one out"))
"""For each feature, the names of the heuristics that take its highest option and its lowest one."""
TIE = 1e-5


class OptionFeatures(NamedTuple):
    """The features of an item's right answer, at index 0, and of texts that are or might become its wrong options."""

    image_similarity: np.ndarray
    """[texts]: the cosine similarity to the image."""
    lengths: np.ndarray
    """[texts]: the number of characters."""
    vectors: np.ndarray
    """[texts, d]: the matcher's embeddings."""
    preference: np.ndarray | None = None
    """[texts]: a VLM's preference without the question. Where it is known, it is a fourth feature."""

    @classmethod
    def of(cls, item: Item, others: Sequence[str], matcher: Matcher) -> "OptionFeatures":
        """Measure the item's answer and the other texts.

        Args:
            item: A question that has an image or a video.
            others: Its wrong options, or candidates for them.
            matcher: The model that embeds the texts and the image.
        """
        assert item.media
        texts = [item.answer, *others]
        vectors, lengths = matcher.texts(texts), np.array([len(text) for text in texts])
        pictured = {at: Images(images) for at, text in enumerate(texts) if (images := item.images_in(text))}
        if not pictured:
            return cls(vectors @ matcher.media([item.media])[0], lengths, vectors)
        vectors[list(pictured)] = matcher.media(list(pictured.values()))
        lengths[list(pictured)] = [len(IMAGE_MARKER.sub("", texts[at])) for at in pictured]
        in_options = set().union(*pictured.values())
        rest = Images(each for each in item.images if each not in in_options or each in item.images_in(item.question))
        # With no other image to resemble, the options tie.
        return cls(vectors @ matcher.media([rest])[0] if rest else np.zeros(len(texts)), lengths, vectors)

    def answer_ranks(self, wrong: np.ndarray) -> np.ndarray:
        """Return the answer's rank in each feature, highest first, with shape [sets, features, m + 1].

        A rank is a one-hot row. Tied options share their ranks equally, as a random tie-break would on average.

        Args:
            wrong: The indices of m wrong options for each of several sets, with shape [sets, m].
        """
        sets = np.pad(wrong, ((0, 0), (1, 0)))
        known = [self.image_similarity[sets], self.lengths[sets], self.text_similarity(sets).sum(-1)]
        features = np.stack(known if self.preference is None else [*known, self.preference[sets]], 1)
        over_answer = features - features[..., :1]
        above, tied = (over_answer > TIE).sum(-1, keepdims=True), (abs(over_answer) <= TIE).sum(-1, keepdims=True)
        ranks = np.arange(sets.shape[1])
        return ((above <= ranks) & (ranks < above + tied)) / tied

    def text_similarity(self, sets: np.ndarray) -> np.ndarray:
        """Return the [sets, k, k] cosine similarities among the texts of each set, from [sets, k] indices."""
        return (self.vectors @ self.vectors.T)[sets[:, :, None], sets[:, None, :]]


def embed_all(items: Sequence[Item], matcher: Matcher, texts: Sequence[str] = ()) -> None:
    """Embed everything in full batches, so that later look-ups for single items cost nothing.

    Args:
        items: The items whose images, videos and options are embedded.
        matcher: The model that embeds them and stores the vectors.
        texts: Further texts to embed, such as candidates.
    """
    matcher.media(list({each: None for item in items for each in item.media_files}))
    matcher.texts(list({*texts, *(option for item in items for option in item.options)}))


def heuristic_credits(items: Sequence[Item], matcher: Matcher) -> dict[str, np.ndarray]:
    """Return, for each heuristic, the probability that it picks the right option on each item.

    Args:
        items: Questions that have an image or a video.
        matcher: The model that measures similarity to the image and among the options.
    """
    embed_all(items, matcher)
    ends = np.array([_own_ranks(item, matcher)[:, [0, -1]] for item in items])
    credits = {
        name: ends[:, feature, end] for feature, names in enumerate(HEURISTICS) for end, name in enumerate(names)
    }
    for index in range(max(len(item.options) for item in items)):
        # Where an item lacks the letter the heuristic guesses, so that its chance level is the same as the others'.
        earned = [item.is_right(index) if index < len(item.options) else chance(item) for item in items]
        credits[f"always {LETTERS[index]}"] = np.array(earned, dtype=float)
    return credits


def _own_ranks(item: Item, matcher: Matcher) -> np.ndarray:
    """Copies of the answer tie with it in every feature, and each earns the same share."""
    others = [option for index, option in enumerate(item.options) if index != item.correct_index]
    ranks = OptionFeatures.of(item, others, matcher).answer_ranks(np.arange(1, len(item.options))[None])[0]
    return ranks * len(right_indices(item))


def right_indices(item: Item) -> list[int]:
    """Return the answer's position, and those of any identical copies of it."""
    return [index for index in range(len(item.options)) if item.is_right(index)]


def chance(item: Item) -> float:
    """Return the probability that a guess is right."""
    return len(right_indices(item)) / len(item.options)


def wrong_options(item: Item) -> list[str]:
    """Return the options that are neither the answer nor a copy of it."""
    return [option for index, option in enumerate(item.options) if not item.is_right(index)]
