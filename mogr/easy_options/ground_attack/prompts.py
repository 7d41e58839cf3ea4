"""The prompts of the captioner and the distractor."""

from collections.abc import Sequence

from mogr.data.item import Item

TEMPERATURE = 0.7
"""For the distractor, and for a description that is asked for again."""
DESCRIBE_IMAGE = (
    "Describe this image for someone who cannot see it. Cover the objects in it, their attributes, any actions, "
    "where things are in relation to each other, and the scene as a whole. Say only what is visible."
)
DESCRIBE_IMAGES = (
    "Describe these {count} images for someone who cannot see them. Take them in order, under the headings <image 1> "
    "to <image {count}>, and then say how they differ. For each, cover the objects in it, their attributes, any "
    "actions, and where things are in relation to each other. Say only what is visible."
)
DESCRIBE_VIDEO = (
    "These are frames of one video, in order. Describe it for someone who cannot see it. Give a summary, the key "
    "details, the actions in the order they happen, the mood, and any visible text. Say only what is visible."
)


def describe_prompt(item: Item) -> str:
    """Return the prompt that asks for a description of the item's image, images or video."""
    if item.video:
        return DESCRIBE_VIDEO
    return DESCRIBE_IMAGE if item.image else DESCRIBE_IMAGES.format(count=len(item.images))


def distractor_prompt(item: Item, description: str, count: int, earlier: Sequence[str]) -> str:
    """Return the prompt that asks for wrong options.

    Args:
        item: The question and its right answer.
        description: The captioner's description of its image or video.
        count: How many options to ask for.
        earlier: The candidates that the item already has, which the model is told not to repeat.
    """
    avoid = f"\nDo not repeat these: {'; '.join(earlier)}" if earlier else ""
    return (
        f"{_context(item, description)}\n\n"
        f"Write {count} different wrong options for this multiple-choice question. Each one must\n"
        f"- mention things that really are in the {_shown(item)}, so that it looks right to someone who has not "
        "read the question;\n"
        "- match the right answer in form, length, capitals and punctuation;\n"
        f"- be clearly wrong as an answer to the question, and no rewording of the right answer.{avoid}\n"
        "Reply with a numbered list, one option a line, and nothing else."
    )


def _shown(item: Item) -> str:
    return "images" if len(item.images) > 1 else item.media_kind


def _context(item: Item, description: str) -> str:
    hint = f"Hint: {item.hint}\n" if item.hint else ""
    return (
        f"Description of the {_shown(item)}:\n{description}\n\n"
        f"{hint}Question: {item.question}\nRight answer: {item.answer}"
    )
