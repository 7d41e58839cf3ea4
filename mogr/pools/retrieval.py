"""Retrieval, which gives a vision question the nearest caption, and a passage the image whose caption is nearest."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from mogr.data.corpus import Corpus
from mogr.data.image import PIL_LABEL
from mogr.data.item import Item, MediaFile
from mogr.data.pairs import Pair
from mogr.data.stale import CHECK_FIELDS, without_fields
from mogr.data.wording import normalize
from mogr.errors import MogrError
from mogr.models.embedder import Embedder
from mogr.models.pictures import pictures
from mogr.pools.nearest import nearest
from mogr.pools.prompts import leak_prompt
from mogr.pools.structured_replies import ReplyTask, UnusableReply
from mogr.runs.journal import NO_JOURNAL, Journal

NEIGHBOURS = 32
SAME_PICTURE = 0.98
"""The correlation of two small grey copies from which they count as one picture."""
OLD_CAPTION_FIELDS = (*CHECK_FIELDS, "caption_source", "placebo", "true_caption")


def query_text(item: Item, *, with_options: bool) -> str:
    """Return the text with which the corpus is searched for an item.

    Args:
        item: A vision item, which is searched by its question, or a text item, which is searched by its passage.
        with_options: Whether a vision item's options are added to its question.
    """
    if item.label == "text":
        return str(item.caption)
    return f"{item.question} {', '.join(item.options)}" if with_options else item.question


def retrieve(
    items: Sequence[Item], corpus: Corpus, encoder: Embedder, *, with_options: bool, journal: Journal = NO_JOURNAL
) -> list[Item | None]:
    """Return each item with its retrieved caption or image, or None if none of its nearest captions can be used.

    Args:
        items: Vision items and text items.
        corpus: The image-caption pairs to search. An item never gets its own image or that image's captions.
        encoder: The sentence encoder that measures nearness.
        with_options: Whether to search with a vision item's options as well as its question.
        journal: Where the search is stored as it goes, so that it can resume.
    """
    asked = [query_text(item, with_options=with_options) for item in items]
    rows = {text: row for row, text in enumerate(dict.fromkeys(asked))}
    queries = torch.from_numpy(encoder.texts(list(rows)))
    scores, indices = nearest(queries, corpus.captions(), corpus.size, encoder.uncached_texts, NEIGHBOURS, journal)
    pairs = corpus.pairs_at(set(indices.flatten().tolist()))
    images_of = defaultdict(list)
    for pair in pairs.values():
        images_of[normalize(pair.caption)].append(pair.image)
    thumbnail = cache(_thumbnail_vector)

    def is_own(item: Item, caption: str) -> bool:
        """A corpus may hold the item's image under another name or at another size, and one caption twice."""
        if normalize(caption) in (
            normalize(str(text)) for text in (item.caption, item.extra.get("original_caption")) if text
        ):
            return True
        return any(
            _stem(image) == _stem(own) or float(thumbnail(image) @ thumbnail(own)) > SAME_PICTURE
            for image in images_of[normalize(caption)]
            for own in item.media_files
        )

    def first_usable(item: Item, row: int) -> Item | None:
        for score, index in zip(scores[row].tolist(), indices[row].tolist(), strict=True):
            pair = pairs.get(index)
            if not pair or (item.media and is_own(item, pair.caption)):
                continue
            if item.label == "vision" or thumbnail(pair.image).any():
                return _paired(item, pair, round(score, 4))
        return None

    return [first_usable(item, rows[text]) for item, text in zip(items, asked, strict=True)]


def leak_task(item: Item) -> ReplyTask:
    """Return the task that asks a judge whether the retrieved caption asserts or contradicts an option."""
    caption = item.caption if item.label == "vision" else item.extra["distractor_image_caption"]
    return ReplyTask(leak_prompt(item, str(caption)), None, read_yes_or_no)


def read_yes_or_no(reply: str) -> bool:
    """Return whether the judge's reply says yes, or raise `UnusableReply` if it does not clearly say yes or no."""
    text = re.sub(r"[*_`\"]", "", reply).lower()
    said = set(re.findall(r"verdict\s*:\s*((?:yes|no)\b(?: or\b|/)?)", text))
    if (said := said or set(re.findall(r"\A\s*(yes|no)(?:[.,!\n]|\Z)", text))) not in ({"yes"}, {"no"}):
        raise UnusableReply("the judge gave no readable verdict")
    return said == {"yes"}


def _paired(item: Item, pair: Pair, score: float) -> Item:
    extra = dict(without_fields(item, OLD_CAPTION_FIELDS).extra)
    extra |= {"pool": "retrieved", "retrieval_score": score, "distractor_image_caption": pair.caption}
    if item.label == "text":
        return replace(item, image=pair.image, video=None, extra=extra)
    return replace(item, caption=pair.caption, extra=extra)


def _stem(media: MediaFile) -> str:
    """PIL images share one label, which says nothing about them."""
    if media.name == PIL_LABEL:
        return media.digest
    return Path(media.name).stem if media.path else media.name


def _thumbnail_vector(media: MediaFile) -> np.ndarray:
    """A unit vector that survives resizing and compression. It is zero for an image that cannot be read."""
    with suppress(MogrError):
        levels = np.asarray(pictures(media, 1)[0].convert("L").resize((16, 16)), dtype=np.float64).ravel()
        centred = levels - levels.mean() + 1e-6  # A plain picture has no contrast.
        return centred / np.linalg.norm(centred)
    return np.zeros(16 * 16)
