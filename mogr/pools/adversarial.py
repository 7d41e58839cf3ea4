"""Adversarial captions, which are rewritten to assert the wrong option that is most easily confused with the answer."""

from dataclasses import replace
from functools import partial

from mogr.data.item import Item
from mogr.data.wording import distinguishing_words, mentions, normalize
from mogr.evaluation.replies import read_choice
from mogr.pools.prompts import adversarial_prompt
from mogr.pools.structured_replies import ReplyTask, UnusableReply, read_fields

USUAL_WORDS = 12
"""The length asked for where an item has no caption."""


def adversarial_task(item: Item) -> ReplyTask:
    """Return the task that asks a chat model for this item's adversarial caption."""
    return ReplyTask(adversarial_prompt(item, _words(item)), None, partial(read_adversarial, item))


def read_adversarial(item: Item, reply: str) -> Item:
    """Return the item with the reply's caption as its `adv_caption`, or raise `UnusableReply`.

    Args:
        item: The vision item that the model was asked about.
        reply: The model's reply, which names an option and gives a new caption.
    """
    fields = read_fields(reply, ["option", "new caption"])
    index, caption = read_choice(fields["option"], item.options), fields["new caption"]
    if index is None or normalize(item.options[index]) == normalize(item.answer):
        raise UnusableReply("the reply picks no wrong option")
    option = item.options[index]
    if item.images_in(option):
        raise UnusableReply("the reply picks a picture, which no caption can assert")
    # A caption says 'yes' by describing something, so those words cannot be looked for.
    if normalize(option) not in ("yes", "no", "true", "false"):
        if not mentions(caption, distinguishing_words(option, item.answer) or option, share=0.5):
            raise UnusableReply("the caption does not assert that option")
        if mentions(caption, item.answer) and not any(
            mentions(text, item.answer) for text in (option, item.caption or "")
        ):
            raise UnusableReply("the caption names the right answer")
    if normalize(caption) == normalize(item.caption or "") or caption.startswith("<"):
        raise UnusableReply("the caption was not rewritten")
    if not _words(item) / 3 <= len(caption.split()) <= 2 * _words(item) + len(option.split()) + 10:
        raise UnusableReply("the caption is far from the original's length")
    return replace(item, adv_caption=caption, extra={**item.extra, "adv_option": option})


def _words(item: Item) -> int:
    return len((item.caption or "").split()) or USUAL_WORDS
