"""What chat models are asked."""

from collections.abc import Sequence

from mogr.data.item import Item

DESCRIBE_IMAGE = (
    "Describe this image for someone who cannot see it. Cover the objects in it, their attributes, any actions, "
    "where things are in relation to each other, and the scene as a whole. Say only what is visible."
)
DESCRIBE_VIDEO = (
    "These are frames of one video, in order. Describe it for someone who cannot see it. Give a summary, the key "
    "details, the actions in the order they happen, the mood, and any visible text. Say only what is visible."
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


def _case(item: Item, description: str) -> str:
    hint = f"Hint: {item.hint}\n" if item.hint else ""
    return (
        f"Description of the {item.media_kind}:\n{description}\n\n"
        f"{hint}Question: {item.question}\nRight answer: {item.answer}"
    )
