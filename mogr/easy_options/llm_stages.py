"""The stages that need a chat model: the captioner, the distractor and the judge."""

from collections.abc import Mapping, Sequence

from mogr.data.item import Item
from mogr.easy_options.candidates import Candidates, DuplicateFilter
from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.heuristics import wrong_options
from mogr.easy_options.prompts import DESCRIBE_IMAGE, DESCRIBE_VIDEO, distractor_prompt, judge_prompt
from mogr.models.chat import Chat, Request, without_reasoning
from mogr.models.chat_replies import is_refusal, read_list, read_verdict

TEMPERATURE = 0.7


def describe(items: Sequence[Item], captioner: Chat, settings: SelectionSettings) -> dict[str, str]:
    """Descriptions by uid. An item for which the captioner writes none is left out."""
    descriptions: dict[str, str] = {}
    for attempt in range(settings.rounds):
        left = [item for item in items if item.uid not in descriptions]
        manner = (settings.caption_tokens, TEMPERATURE if attempt else 0.0, attempt)
        requests = [Request(DESCRIBE_VIDEO if item.video else DESCRIBE_IMAGE, item.media, *manner) for item in left]
        for item, reply in zip(left, captioner.ask(requests, "Descriptions"), strict=True):
            if (text := without_reasoning(reply.text)) and not is_refusal(text):
                descriptions[item.uid] = text
    return descriptions


def write_candidates(
    shortlists: Sequence[Candidates],
    descriptions: Mapping[str, str],
    llm: Chat,
    sieve: DuplicateFilter,
    settings: SelectionSettings,
) -> None:
    """Fill the shortlists, asking again for those that the sieve and the judge leave too short."""

    def request(shortlist: Candidates, attempt: int) -> Request:
        item = shortlist.item
        text = distractor_prompt(item, descriptions[item.uid], settings.count, shortlist.candidates)
        return Request(text, None, settings.reply_tokens, TEMPERATURE, settings.seed + attempt)

    def enough(item: Item) -> int:
        return max(min(settings.enough, settings.count), settings.m or len(item.options) - 1)

    for attempt in range(settings.rounds):
        short = [
            each for each in shortlists if each.item.uid in descriptions and len(each.candidates) < enough(each.item)
        ]
        replies = llm.ask([request(shortlist, attempt) for shortlist in short], "Candidates")
        offers = [read_list(reply.text, cut_off=reply.status == "cut off")[: settings.count] for reply in replies]
        added = sieve.offer(short, offers)
        if settings.judge:
            judge(short, added, descriptions, llm, settings)


def judge(
    shortlists: Sequence[Candidates],
    candidates: Sequence[Sequence[str]],
    descriptions: Mapping[str, str],
    llm: Chat,
    settings: SelectionSettings,
) -> None:
    """Drop those of each shortlist's `candidates` that the llm finds right. No verdict is ever guessed."""
    cases, requests = [], []
    for shortlist, texts in zip(shortlists, candidates, strict=True):
        item = shortlist.item
        doubted = [text for text in texts if text not in wrong_options(item)]
        if doubted and item.uid in descriptions:
            cases.append((shortlist, doubted))
            requests.append(Request(judge_prompt(item, descriptions[item.uid], doubted), None, settings.reply_tokens))
        else:
            shortlist.unjudged += len(doubted)
    for (shortlist, doubted), reply in zip(cases, llm.ask(requests, "Verdicts"), strict=True):
        if (right := read_verdict(reply.text, len(doubted)) if reply.status == "whole" else None) is None:
            shortlist.unjudged += len(doubted)
        else:
            shortlist.drop([doubted[index] for index in sorted(right)], "judged a right answer")
