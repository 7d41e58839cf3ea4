"""The judge, an LLM that drops the candidates which are right answers too."""

from collections.abc import Mapping, Sequence

from mogr.easy_options.config import SelectionSettings
from mogr.easy_options.ground_attack.candidates import JUDGED_RIGHT, Candidates
from mogr.easy_options.ground_attack.prompts import judge_prompt
from mogr.easy_options.heuristics import wrong_options
from mogr.models.chat import Chat, Request
from mogr.models.chat_replies import read_verdict


def judge(
    candidates: Sequence[Candidates],
    to_judge: Sequence[Sequence[str]],
    descriptions: Mapping[str, str],
    llm: Chat,
    settings: SelectionSettings,
) -> None:
    """Drop the candidates that the LLM finds right. Where its reply is unreadable, they stay and count as unjudged.

    Args:
        candidates: Each item's candidates. They are changed in place.
        to_judge: For each item, the candidates to ask about. Its original wrong options are passed over.
        descriptions: The description of each item's image, by uid.
        llm: The chat model that judges.
        settings: They give the longest reply.
    """
    asked, requests = [], []
    for each, texts in zip(candidates, to_judge, strict=True):
        item = each.item
        new = [text for text in texts if text not in wrong_options(item)]
        if new and item.uid in descriptions:
            asked.append((each, new))
            requests.append(Request(judge_prompt(item, descriptions[item.uid], new), None, settings.reply_tokens))
        else:
            each.unjudged += len(new)
    for (each, new), reply in zip(asked, llm.ask(requests, "Judging"), strict=True):
        right = read_verdict(reply.text, len(new)) if reply.status == "whole" else None
        if right is None:
            each.unjudged += len(new)
        else:
            each.drop([new[index] for index in sorted(right)], JUDGED_RIGHT)
