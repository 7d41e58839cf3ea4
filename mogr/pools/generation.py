"""Turns an image and its caption into one question that only the image answers and one that only the caption does."""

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
from mogr.pools.prompts import text_question_prompt, vision_question_prompt
from mogr.pools.structured_replies import ReplyTask, UnusableReply, read_fields

PROMPTS: dict[Label, Callable[[str], str]] = {"vision": vision_question_prompt, "text": text_question_prompt}
WRONG = ("wrong 1", "wrong 2", "wrong 3")
_GIVES_AWAY = re.compile(r"(?i)\b(?:image|caption|picture|photo|photograph|description|passage|depict)(?:s|e?d)?\b")


def question_tasks(pairs: Sequence[Pair]) -> dict[str, ReplyTask]:
    """Return two tasks for each distinct pair, by uid. Each gives an item whose answer is its first option."""
    return {
        _uid(pair, label): ReplyTask(prompt(pair.caption), pair.image, partial(read_question, pair, label))
        for pair in pairs
        for label, prompt in PROMPTS.items()
    }


def read_question(pair: Pair, label: Label, reply: str) -> Item:
    """Return the item that a reply describes, or raise `UnusableReply` if the question is flawed.

    Args:
        pair: The image and caption that the model was shown.
        label: Whether the model was asked for a vision item or a text item.
        reply: The model's reply.
    """
    required = ["question", "answer", *WRONG]
    if label == "text":
        required.insert(0, "new caption")
    fields = read_fields(reply, required, ["reason"])
    options, caption = [fields[name] for name in ("answer", *WRONG)], fields.get("new caption", pair.caption)
    if len(set(map(normalize, options)) - {""}) < len(options) or any(map(is_about_other_options, options)):
        raise UnusableReply("its options are not four distinct answers")
    if any(re.fullmatch(r"<.*>", text) for text in fields.values()):
        raise UnusableReply("the reply repeats the form")
    if _GIVES_AWAY.search(fields["question"]):
        raise UnusableReply("its question gives its modality away")
    if mentions(pair.caption, options[0]):
        raise UnusableReply("the original caption holds its answer")
    if label == "text" and not mentions(caption, options[0], share=0.6):
        raise UnusableReply("its caption lacks its answer")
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
    """Return the items with their options shuffled, so that each letter is right equally often.

    Args:
        items: Items whose answer is their first option.
        seed: Seeds the order.
    """
    random = np.random.default_rng(seed)
    dealt = []
    for item, position in zip(items, balanced_positions([len(item.options) for item in items], random), strict=True):
        options = [item.options[index] for index in 1 + random.permutation(len(item.options) - 1)]
        options.insert(position, item.answer)
        dealt.append(replace(item, options=tuple(options), correct_index=position))
    return dealt


def _seed_id(pair: Pair) -> str:
    """From the content, so that pools made from different pairs can be joined."""
    return "pair-" + hashlib.sha256(f"{pair.image.digest} {pair.caption!r}".encode()).hexdigest()[:12]


def _uid(pair: Pair, label: Label) -> str:
    return f"{_seed_id(pair)}-{label}"
