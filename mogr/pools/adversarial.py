"""A caption rewritten to assert an item's most confusable wrong option."""

from dataclasses import replace
from functools import partial

from mogr.data.item import Item
from mogr.data.wording import mentions, normalize, only_in
from mogr.evaluation.replies import read_choice
from mogr.pools.forms import Form, Unusable, read_fields
from mogr.pools.prompts import adversarial_prompt

USUAL_WORDS = 12
"""The length asked for where an item has no caption."""


def adversarial_form(item: Item) -> Form:
    return Form(adversarial_prompt(item, _words(item)), None, partial(read_adversarial, item))


def read_adversarial(item: Item, reply: str) -> Item:
    fields = read_fields(reply, ["option", "new caption"])
    index, caption = read_choice(fields["option"], item.options), fields["new caption"]
    if index is None or normalize(item.options[index]) == normalize(item.answer):
        raise Unusable("the reply picks no wrong option")
    option = item.options[index]
    # A caption says 'yes' by describing something, so those words cannot be looked for.
    if normalize(option) not in ("yes", "no", "true", "false"):
        if not mentions(caption, only_in(option, item.answer) or option, share=0.5):
            raise Unusable("the caption does not assert that option")
        if mentions(caption, item.answer) and not any(
            mentions(text, item.answer) for text in (option, item.caption or "")
        ):
            raise Unusable("the caption names the right answer")
    if normalize(caption) == normalize(item.caption or "") or caption.startswith("<"):
        raise Unusable("the caption was not rewritten")
    if not _words(item) / 3 <= len(caption.split()) <= 2 * _words(item) + len(option.split()) + 10:
        raise Unusable("the caption is far from the original's length")
    return replace(item, adv_caption=caption, extra={**item.extra, "adv_option": option})


def _words(item: Item) -> int:
    return len((item.caption or "").split()) or USUAL_WORDS
