"""Asks a chat model each question and reads the letter that it writes. A reply is never guessed at."""

from collections.abc import Sequence

from mogr.data.image import Image, Images
from mogr.data.wording import normalize
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable, WrittenAnswer
from mogr.evaluation.reading.choice import final_choice
from mogr.models.chat import OUT_OF_TOKENS, Chat, Reply, Request
from mogr.models.conditions import Query, View, view
from mogr.models.reasoning import without_reasoning

BARE_LETTER = "Which one option do you choose? Write its letter and nothing else."
QUOTED_CHARACTERS = 2000
"""How much of the end of an unclear reply is shown to the model again."""


def read_choice(reply: str, options: Sequence[str], *, cut_off: bool = False, labels: str = "letters") -> int | None:
    """Return the index of the option that a reply gives as its answer, by its label or its whole text.

    The result is None if the reply picks no option, hedges between several, or takes its answer back. What the model
    only reports, such as the answer that the caption suggests, is not its answer.

    Args:
        reply: What the model wrote, with or without its reasoning.
        options: The texts of the question's options, in the order in which they were shown.
        cut_off: Whether the reply reached the token limit, and so might have gone on to another answer.
        labels: What the prompt put before the options: `letters`, `numbers` or `none`.
    """
    text = without_reasoning(reply)
    if labels == "none" and not cut_off and (said := normalize(text)):
        # A model that was not shown the options may write "Two." for "2", or "cat" for "a cat".
        alike = [index for index, option in enumerate(options) if normalize(option) == said]
        if len({options[index] for index in alike}) == 1 and not text.endswith("?"):
            return alike[0]
    return final_choice(text, options, cut_off=cut_off, labels=labels)


def follow_up(reply: str) -> str:
    """Return the request for the bare letter after an unclear reply. It takes the place of the prompt's last line."""
    if not (said := without_reasoning(reply)[-QUOTED_CHARACTERS:]):
        return BARE_LETTER
    return f"Your earlier reply to this question was:\n{said}\n\n{BARE_LETTER}"


def ask(chat: Chat, queries: Sequence[Query], max_tokens: int, task: str) -> list[Outcome]:
    """Return the outcome of each query, in order. After an unclear reply, the model is asked once more.

    Args:
        chat: The model to ask.
        queries: The items to ask about, each with its condition.
        max_tokens: The most tokens in one reply.
        task: The label of the progress bar.
    """

    def put(views: Sequence[View], task: str) -> list[Reply]:
        return chat.ask([_request(seen, max_tokens) for seen in views], task)

    firsts = put([view(*query) for query in queries], task)
    outcomes = [_outcome(query, reply) for query, reply in zip(queries, firsts, strict=True)]
    unclear = [at for at, row in enumerate(outcomes) if isinstance(row, Unreadable)]
    seconds = put(
        [view(*queries[at], request=follow_up(firsts[at].text)) for at in unclear], "Asking for the bare letter"
    )
    for at, second in zip(unclear, seconds, strict=True):
        outcomes[at] = _outcome(queries[at], firsts[at], second)
    return outcomes


def _request(seen: View, max_tokens: int) -> Request:
    first, *_ = seen.parts
    lead = first if seen.media and isinstance(first, str) else ""
    text = "".join(part for part in seen.parts if isinstance(part, str)).removeprefix(lead)
    images = tuple(part for part in seen.media if isinstance(part, Image))
    return Request(text, Images(images) if len(images) > 1 else next(iter(seen.media), None), max_tokens, lead=lead)


def _outcome(query: Query, first: Reply, second: Reply | None = None) -> Outcome:
    (item, condition), seen, last = query, view(*query), second or first
    prompt = seen.text
    if last.status == "rejected":
        return Failed(item.uid, condition, prompt, last.reason, first.text)
    again = second.text if second else None
    choice = read_choice(last.text, item.options, cut_off=last.status == "cut off")
    if choice is None:
        status = "cut off" if last.reason == OUT_OF_TOKENS else last.status
        return Unreadable(item.uid, condition, prompt, reply=first.text, status=status, second_reply=again)
    return WrittenAnswer(item.uid, condition, prompt, [], [], choice, item.is_right(choice), None, first.text, again)
