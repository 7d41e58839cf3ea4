"""A caption rewritten to assert an item's most confusable wrong option."""

from dataclasses import replace
from functools import partial

from mogr.curate.forms import Form, Unusable, read_fields
from mogr.curate.prompts import adversarial_prompt
from mogr.curate.wording import gist, only_in, states
from mogr.data.item import Item
from mogr.measure.replies import read_choice

USUAL_WORDS = 12
"""The length asked for where an item has no caption."""


def adversarial_form(item: Item) -> Form:
    return Form(adversarial_prompt(item, _words(item)), None, partial(read_adversarial, item))


def read_adversarial(item: Item, reply: str) -> Item:
    fields = read_fields(reply, ["option", "new caption"])
    index, caption = read_choice(fields["option"], item.options), fields["new caption"]
    if index is None or gist(item.options[index]) == gist(item.answer):
        raise Unusable("the reply picks no wrong option")
    option = item.options[index]
    # A caption says 'yes' by describing something, so those words cannot be looked for.
    if gist(option) not in ("yes", "no", "true", "false"):
        if not states(caption, only_in(option, item.answer) or option, share=0.5):
            raise Unusable("the caption does not assert that option")
        if states(caption, item.answer) and not any(states(text, item.answer) for text in (option, item.caption or "")):
            raise Unusable("the caption names the right answer")
    if gist(caption) == gist(item.caption or "") or caption.startswith("<"):
        raise Unusable("the caption was not rewritten")
    if not _words(item) / 3 <= len(caption.split()) <= 2 * _words(item) + len(option.split()) + 10:
        raise Unusable("the caption is far from the original's length")
    return replace(item, adv_caption=caption, extra={**item.extra, "adv_option": option})


def _words(item: Item) -> int:
    return len((item.caption or "").split()) or USUAL_WORDS
