"""The captioner, a VLM that describes each image or video for the stages that cannot see it."""

from collections.abc import Sequence

from mogr.data.item import Item
from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.ground_attack.prompts import TEMPERATURE, describe_prompt
from mogr.models.chat import Chat, Request
from mogr.models.chat_replies import is_refusal
from mogr.models.reasoning import without_reasoning


def describe(items: Sequence[Item], captioner: Chat, settings: SelectionSettings) -> dict[str, str]:
    """Return a description for each item, by uid. An item for which the captioner writes none is left out.

    Args:
        items: Questions that have an image or a video.
        captioner: A chat model that can see images.
        settings: They give the longest description, and how often to ask again after a refusal.
    """
    descriptions: dict[str, str] = {}
    for attempt in range(settings.rounds):
        left = [item for item in items if item.uid not in descriptions]
        sampling = (settings.caption_tokens, TEMPERATURE if attempt else 0.0, attempt)
        requests = [Request(describe_prompt(item), item.media, *sampling) for item in left]
        for item, reply in zip(left, captioner.ask(requests, "Descriptions"), strict=True):
            if (text := without_reasoning(reply.text)) and not is_refusal(text):
                descriptions[item.uid] = text
    return descriptions
