"""From an image and its caption, one question that only the image answers and one that only the caption does."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mogr.data.item import Item, Label
from mogr.data.pairs import Pair
from mogr.data.splits import balanced_positions
from mogr.data.wording import is_about_other_options, mentions, normalize
from mogr.pools.forms import Form, Unusable, read_fields
from mogr.pools.prompts import text_question_prompt, vision_question_prompt

PROMPTS: dict[Label, Callable[[str], str]] = {"vision": vision_question_prompt, "text": text_question_prompt}
WRONG = ("wrong 1", "wrong 2", "wrong 3")
_GIVES_AWAY = re.compile(r"(?i)\b(?:image|caption|picture|photo|photograph|description|passage|depict)(?:s|e?d)?\b")


def question_forms(pairs: Sequence[Pair]) -> dict[str, Form]:
    """By uid, two for each distinct pair. Each gives an item whose answer is its first option."""
    return {
        _uid(pair, label): Form(prompt(pair.caption), pair.image, partial(read_question, pair, label))
        for pair in pairs
        for label, prompt in PROMPTS.items()
    }


def read_question(pair: Pair, label: Label, reply: str) -> Item:
    fields = read_fields(reply, [*["new caption"] * (label == "text"), "question", "answer", *WRONG], ["reason"])
    options, caption = [fields[name] for name in ("answer", *WRONG)], fields.get("new caption", pair.caption)
    if len(set(map(normalize, options)) - {""}) < len(options) or any(map(is_about_other_options, options)):
        raise Unusable("its options are not four distinct answers")
    if any(re.fullmatch(r"<.*>", text) for text in fields.values()):
        raise Unusable("the reply repeats the form")
    if _GIVES_AWAY.search(fields["question"]):
        raise Unusable("its question gives its modality away")
    if mentions(pair.caption, options[0]):
        raise Unusable("the original caption holds its answer")
    if label == "text" and not mentions(caption, options[0], share=0.6):
        raise Unusable("its caption lacks its answer")
    return Item(
        uid=_uid(pair, label),
        question=fields["question"],
        options=tuple(options),
        correct_index=0,
        image=pair.image,
        caption=caption,
        label=label,
        extra={"seed_id": _seed_id(pair), "original_caption": pair.caption, "rationale": fields.get("reason")},
        origin=pair.origin,
    )


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    """With each letter right equally often."""
    random = np.random.default_rng(seed)
    dealt = []
    for item, place in zip(items, balanced_positions([len(item.options) for item in items], random), strict=True):
        options = [item.options[index] for index in 1 + random.permutation(len(item.options) - 1)]
        options.insert(place, item.answer)
        dealt.append(replace(item, options=tuple(options), correct_index=place))
    return dealt


def _seed_id(pair: Pair) -> str:
    """From the content, so that pools made from different pairs can be joined."""
    return "pair-" + hashlib.sha256(f"{pair.image.digest} {pair.caption!r}".encode()).hexdigest()[:12]


def _uid(pair: Pair, label: Label) -> str:
    return f"{_seed_id(pair)}-{label}"
