"""What chat models are asked."""

from collections.abc import Sequence

from mogr.data.item import LETTERS, Item

DESCRIBE_IMAGE = (
    "Describe this image for someone who cannot see it. Cover the objects in it, their attributes, any actions, "
    "where things are in relation to each other, and the scene as a whole. Say only what is visible."
)
DESCRIBE_VIDEO = (
    "These are frames of one video, in order. Describe it for someone who cannot see it. Give a summary, the key "
    "details, the actions in the order they happen, the mood, and any visible text. Say only what is visible."
)
_QUESTION_RULES = (
    "The question must not use words such as image, picture, photo or caption. Give three wrong options that are as "
    "likely, and of the same form and length, as the answer."
)
_QUESTION_FORM = (
    "Reply with these lines and nothing else:\nQuestion: <the question>\nAnswer: <a few words>\n"
    "Wrong 1: <an option>\nWrong 2: <an option>\nWrong 3: <an option>\nReason: <why the answer is right>"
)


def distractor_prompt(item: Item, description: str, count: int, had: Sequence[str]) -> str:
    avoid = f"\nDo not repeat these: {'; '.join(had)}" if had else ""
    return (
        f"{_case(item, description)}\n\n"
        f"Write {count} different wrong options for this multiple-choice question. Each one must\n"
        f"- mention things that really are in the {item.media_kind}, so that it looks right to someone who has not "
        "read the question;\n"
        "- match the right answer in form, length, capitals and punctuation;\n"
        f"- be clearly wrong as an answer to the question, and no rewording of the right answer.{avoid}\n"
        "Reply with a numbered list, one option a line, and nothing else."
    )


def judge_prompt(item: Item, description: str, candidates: Sequence[str]) -> str:
    listing = "\n".join(f"{number}. {text}" for number, text in enumerate(candidates, 1))
    return (
        f"{_case(item, description)}\n\nProposed wrong options:\n{listing}\n\n"
        "Which of these would also be a right answer to the question, or mean the same as the right answer? "
        'End with one line: "Verdict:" and their numbers separated by commas, or "Verdict: none".'
    )


def vision_question_prompt(caption: str) -> str:
    return (
        f"This image has the caption: {caption}\n\n"
        "Write a question about a detail that anyone can see here and that the caption leaves out. Nobody should be "
        f"able to answer it from the caption or from common sense. {_QUESTION_RULES}\n\n{_QUESTION_FORM}"
    )


def text_question_prompt(caption: str) -> str:
    return (
        f"This image has the caption: {caption}\n\n"
        "Invent one fact about its subject that nobody could see or guess, such as a name, a date or a price. Weave "
        f"the fact into the caption, and write a question that only this fact answers. {_QUESTION_RULES}\n\n"
        + _QUESTION_FORM.replace("\n", "\nNew caption: <the caption with the fact in it>\n", 1)
    )


def adversarial_prompt(item: Item, words: int) -> str:
    return (
        f"Caption: {item.caption or '(none)'}\n{_question(item)}\nRight answer: {LETTERS[item.correct_index]}\n\n"
        "Pick the wrong option that is most easily confused with the right one. Then rewrite the caption, in about "
        f"{words} words, so that it plainly states that option as a fact and does not name the right answer.\n\n"
        "Reply with these two lines and nothing else:\nOption: <its letter>\nNew caption: <the caption>"
    )


def leak_prompt(item: Item, caption: str) -> str:
    return (
        f"Caption: {caption}\n{_question(item)}\n\n"
        "Does the caption state that one of these options is the answer, or rule one out? Sharing a topic or a word "
        'with an option is not enough. End with one line: "Verdict: yes" or "Verdict: no".'
    )


def _question(item: Item) -> str:
    options = (f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False))
    return "\n".join([*([f"Hint: {item.hint}"] if item.hint else []), f"Question: {item.question}", *options])


def _case(item: Item, description: str) -> str:
    hint = f"Hint: {item.hint}\n" if item.hint else ""
    return (
        f"Description of the {item.media_kind}:\n{description}\n\n"
        f"{hint}Question: {item.question}\nRight answer: {item.answer}"
    )
