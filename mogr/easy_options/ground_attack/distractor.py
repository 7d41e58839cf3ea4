"""The distractor, an LLM that writes candidates for wrong options from an image's description."""

from collections.abc import Mapping, Sequence

from mogr.data.item import Item
from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.duplicate_filter import DuplicateFilter
from mogr.easy_options.ground_attack.prompts import TEMPERATURE, distractor_prompt
from mogr.models.chat import Chat, Request
from mogr.models.chat_replies import read_list


def write_candidates(
    candidates: Sequence[Candidates],
    descriptions: Mapping[str, str],
    llm: Chat,
    duplicates: DuplicateFilter,
    settings: SelectionSettings,
) -> None:
    """Have the LLM write candidates, and ask again for the items that the filter leaves with too few.

    Args:
        candidates: Each item's candidates so far. They are changed in place.
        descriptions: The description of each item's image, by uid. An item without one gets no candidates.
        llm: The chat model that writes the candidates.
        duplicates: The filter that every new candidate must pass.
        settings: They say how many candidates to ask for, and how many are enough.
    """

    def request(each: Candidates, attempt: int) -> Request:
        text = distractor_prompt(each.item, descriptions[each.item.uid], settings.count, each.texts)
        return Request(text, None, settings.reply_tokens, TEMPERATURE, settings.seed + attempt)

    def enough(item: Item) -> int:
        return max(min(settings.enough, settings.count), settings.m or len(item.options) - 1)

    for attempt in range(settings.rounds):
        short = [each for each in candidates if each.item.uid in descriptions and len(each.texts) < enough(each.item)]
        replies = llm.ask([request(each, attempt) for each in short], "Candidates")
        proposed = [read_list(reply.text, cut_off=reply.status == "cut off")[: settings.count] for reply in replies]
        duplicates.add(short, proposed)
