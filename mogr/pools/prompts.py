"""The prompts of the chat models that write or judge a pool's items."""

from mogr.data.item import LETTERS, Item
from mogr.data.wording import lettered_question

_QUESTION_RULES = (
    "The question must not use words such as image, picture, photo or caption. Give three wrong options that are as "
    "likely, and of the same form and length, as the answer."
)


_QUESTION_FORM = (
    "Reply with these lines and nothing else:\nQuestion: <the question>\nAnswer: <a few words>\n"
    "Wrong 1: <an option>\nWrong 2: <an option>\nWrong 3: <an option>\nReason: <why the answer is right>"
)


def vision_question_prompt(caption: str) -> str:
    """Return the prompt that asks for a question which the image answers and this caption does not."""
    return (
        f"This image has the caption: {caption}\n\n"
        "Write a question about a detail that anyone can see here and that the caption leaves out. Nobody should be "
        f"able to answer it from the caption or from common sense. {_QUESTION_RULES}\n\n{_QUESTION_FORM}"
    )


def text_question_prompt(caption: str) -> str:
    """Return the prompt that asks for an invented fact in this caption, and for a question about that fact."""
    return (
        f"This image has the caption: {caption}\n\n"
        "Invent one fact about its subject that nobody could see or guess, such as a name, a date or a price. Weave "
        f"the fact into the caption, and write a question that only this fact answers. {_QUESTION_RULES}\n\n"
        + _QUESTION_FORM.replace("\n", "\nNew caption: <the caption with the fact in it>\n", 1)
    )


def adversarial_prompt(item: Item, words: int) -> str:
    """Return the prompt that asks for a caption which asserts a wrong option.

    Args:
        item: The vision item, with its caption if it has one.
        words: About how many words the new caption should have.
    """
    return (
        f"Caption: {item.caption or '(none)'}\n{lettered_question(item)}\n"
        f"Right answer: {LETTERS[item.correct_index]}\n\n"
        "Pick the wrong option that is most easily confused with the right one. Then rewrite the caption, in about "
        f"{words} words, so that it plainly states that option as a fact and does not name the right answer.\n\n"
        "Reply with these two lines and nothing else:\nOption: <its letter>\nNew caption: <the caption>"
    )


def leak_prompt(item: Item, caption: str) -> str:
    """Return the prompt that asks whether a caption gives an item's answer away.

    Args:
        item: The question and its options.
        caption: The retrieved caption.
    """
    return (
        f"Caption: {caption}\n{lettered_question(item)}\n\n"
        "Does the caption state that one of these options is the answer, or rule one out? Sharing a topic or a word "
        'with an option is not enough. End with one line: "Verdict: yes" or "Verdict: no".'
    )
