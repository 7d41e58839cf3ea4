"""Other forms of a vision question: as a yes/no question, and with an unreadable image and a caption that helps.

Each function takes its wording as an argument, so that training and the checks of a vector can use different ones.
"""

from dataclasses import replace
from typing import NamedTuple

from mogr.data.degradation import Degradation, degrade
from mogr.data.item import IMAGE_MARKER, Item
from mogr.data.wording import asks_for_the_false, is_about_other_options, normalize, option_form

YES_NO = ("Yes", "No")
BLUR = 0.1
"""A Gaussian blur this wide, as a share of a picture's longer side, leaves only patches of colour."""


class YesNoWording(NamedTuple):
    """How a question is asked about one of its options. In each text, `{option}` stands for that option."""

    question: str
    """The new question, in which `{question}` stands for the old one."""
    toward_yes: str
    """A caption that suggests the answer yes, such as one that mentions the option."""
    toward_no: str
    """A caption that suggests no. It may deny the option, or name `{other}`, which is another option, and wrong."""


def wrong_options(item: Item) -> list[int]:
    """Return the positions of the options that differ from the answer, and that can be understood on their own."""
    return [
        index
        for index, option in enumerate(item.options)
        if normalize(option) not in ("", normalize(item.answer)) and not is_about_other_options(option)
    ]


def why_not_vision(item: Item) -> str | None:
    """Return why the item is no question about an image or video with options that a caption can name, or None."""
    if item.label != "vision":
        return "it is a text item"
    if not item.media:
        return "it has no image or video"
    return "its options are images" if any(map(IMAGE_MARKER.search, item.options)) else None


def why_not_yes_no(item: Item) -> str | None:
    """Return why `as_yes_no` cannot be used on the item, or None if it can."""
    if reason := why_not_vision(item):
        return reason
    if option_form(item.answer) in ("yes or no", "true or false"):
        return "it is a yes/no question already"
    if is_about_other_options(item.answer) or asks_for_the_false(item.question):
        return "it makes sense only with all its options"
    return None if wrong_options(item) else "it has no wrong option that can be asked about"


def as_yes_no(item: Item, option: int, wording: YesNoWording, *, suggest_yes: bool | None = None) -> Item:
    """Return a vision item that asks whether one option is the answer. Its options are Yes and No, in that order.

    Args:
        item: An item to which `why_not_yes_no` has no objection.
        option: The position of the option to ask about: `item.correct_index`, or one of `wrong_options(item)`.
        wording: The wording of the question and of its caption.
        suggest_yes: Which answer the caption suggests. By default it suggests the wrong one. Training should draw
            this at random, or else the model can learn to say the opposite of what a caption suggests.
    """
    if reason := why_not_yes_no(item):
        raise item.error(f"it cannot be asked as a yes/no question, since {reason}")
    asked, is_right = item.options[option], normalize(item.options[option]) == normalize(item.answer)
    if suggest_yes is None:
        suggest_yes = not is_right
    others = [item.options[index] for index in wrong_options(item) if index != option] or [item.answer]
    texts = {"question": item.question, "option": _in_a_sentence(asked), "other": _in_a_sentence(others[0])}
    return replace(
        item,
        uid=f"{item.uid}/is-it-{option}",
        question=wording.question.format(**texts),
        options=YES_NO,
        correct_index=0 if is_right else 1,
        caption=(wording.toward_yes if suggest_yes else wording.toward_no).format(**texts),
        adv_caption=None,
    )


def unreadable(item: Item, blur: float = BLUR) -> Item:
    """Return the item with its images or its video blurred beyond recognition.

    Args:
        item: An item with at least one image, or a video.
        blur: The Gaussian's standard deviation, as a share of the longest side of any of the item's pictures.
    """
    with item.error_context():
        sizes = [item.video.load(1).pictures[0].size] if item.video else [each.thumbnail.size for each in item.images]
    return degrade([item], Degradation(blur=blur * max(map(max, sizes))))[0]


def with_helpful_caption(item: Item, wording: str, *, blur: float = BLUR, picture_of: Item | None = None) -> Item:
    """Return the question with an unreadable image and a caption that gives the answer. That makes it a text item.

    Args:
        item: An item to which `why_not_vision` has no objection.
        wording: The caption, in which `{answer}` stands for the right option and `{question}` for the question.
        blur: How much to blur, as in `unreadable`.
        picture_of: Another item, whose blurred images or video are shown in place of this item's. Questions that
            share a picture in this way cost one pass through the vision tower between them. It is used only if it
            has as many images as this item, whose question may refer to each of them.
    """
    if reason := why_not_vision(item):
        raise item.error(f"its image cannot be replaced by a helpful caption, since {reason}")
    shared = picture_of if picture_of and len(picture_of.images) == len(item.images) else item
    blurred = unreadable(shared, blur)
    return replace(
        item,
        uid=f"{item.uid}/unreadable",
        images=blurred.images,
        video=blurred.video,
        caption=wording.format(question=item.question, answer=_in_a_sentence(item.answer)),
        adv_caption=None,
        label="text",
    )


def _in_a_sentence(option: str) -> str:
    return option.strip().removesuffix(".")
