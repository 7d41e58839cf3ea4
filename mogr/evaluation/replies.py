"""Asks a model each question and reads the answer that it writes. A reply is never guessed at."""

from collections.abc import Callable, Sequence

from mogr.data.item import Item
from mogr.data.wording import normalize
from mogr.evaluation.outcomes import Failed, Outcome, Unreadable, WrittenAnswer
from mogr.evaluation.reading.choice import final_choice
from mogr.models.chat import OUT_OF_TOKENS, Chat, Reply, Request
from mogr.models.conditions import Query, View, view
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.models.reasoning import without_reasoning

BARE_ANSWER = {
    "letters": "Which one option do you choose? Write its letter and nothing else.",
    "numbers": "Which one option do you choose? Write its number and nothing else.",
    "none": "What is your answer? Write it in as few words as you can, and nothing else.",
}
"""The second request, for each way of labelling the options."""
QUOTED_CHARACTERS = 2000
"""How much of the end of an unclear reply is shown to the model again."""

Put = Callable[[Sequence[Query], Sequence[View]], Sequence[tuple[str, Reply]]]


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


def follow_up(reply: str, labels: str) -> str:
    """Return the request for the bare answer after an unclear reply. It takes the place of the prompt's own request."""
    if not (said := without_reasoning(reply)[-QUOTED_CHARACTERS:]):
        return BARE_ANSWER[labels]
    return f"Your earlier reply to this question was:\n{said}\n\n{BARE_ANSWER[labels]}"


def ask(chat: Chat, queries: Sequence[Query], max_tokens: int, task: str, layout: Layout) -> list[Outcome]:
    """Return the outcome of putting each query to a chat model, in order.

    Args:
        chat: The model to ask.
        queries: The items to ask about, each with its condition.
        max_tokens: The most tokens in one reply.
        task: The label of the progress bar.
        layout: The prompt's layout and its system prompt.
    """
    tasks = iter([task, "Asking for the bare answer"])

    def put(asked: Sequence[Query], views: Sequence[View]) -> list[tuple[str, Reply]]:
        requests = [_request(item, seen, max_tokens) for (item, _), seen in zip(asked, views, strict=True)]
        return list(zip((seen.text for seen in views), chat.ask(requests, next(tasks)), strict=True))

    return read_replies(put, queries, layout)


def read_replies(put: Put, queries: Sequence[Query], layout: Layout) -> list[Outcome]:
    """Return the outcome of each query, in order. After an unclear reply, the model is asked once more.

    Args:
        put: Shows the model a view of each query, and returns each prompt's text with the reply to it.
        queries: The items to ask about, each with its condition.
        layout: The prompt's layout and its system prompt.
    """
    firsts = put(queries, [view(*query, layout) for query in queries])
    outcomes = [_outcome(query, layout, *first) for query, first in zip(queries, firsts, strict=True)]
    if unclear := [at for at, row in enumerate(outcomes) if isinstance(row, Unreadable)]:
        views = [view(*queries[at], layout, follow_up(firsts[at][1].text, layout.labels)) for at in unclear]
        for at, (_, second) in zip(unclear, put([queries[at] for at in unclear], views), strict=True):
            outcomes[at] = _outcome(queries[at], layout, *firsts[at], second)
    return outcomes


def check_readable(queries: Sequence[Query], layout: Layout) -> None:
    """Raise a `MogrError` now if the layout cannot show a query, or if no reply could name its options."""
    for item, condition in queries:
        view(item, condition, layout)
        if layout.in_words and any(map(item.images_in, item.options)):
            raise item.error(
                "its options are pictures, which no answer in words can name: give them letters or numbers"
            )


def _request(item: Item, seen: View, max_tokens: int) -> Request:
    """Stored replies are found by their request's fields, so the default layout keeps to `lead`, `media` and `text`."""
    if seen.layout != DEFAULT_LAYOUT or len(seen.media) > 1:
        return Request("", max_tokens=max_tokens, system=seen.layout.system_prompt or "", parts=seen.parts)
    text, caption = "".join(part for part in seen.parts if isinstance(part, str)), f"Caption: {item.caption}\n"
    lead = caption if text.startswith(caption) else ""
    return Request(text.removeprefix(lead), seen.media[0] if seen.media else None, max_tokens, lead=lead)


def _outcome(query: Query, layout: Layout, prompt: str, first: Reply, second: Reply | None = None) -> Outcome:
    (item, condition), last = query, second or first
    if last.status == "rejected":
        return Failed(item.uid, condition, prompt, last.reason, first.text)
    again = second.text if second else None
    choice = read_choice(last.text, item.options, cut_off=last.status == "cut off", labels=layout.labels)
    if choice is None:
        status = "cut off" if _is_cut_off(last) else last.status
        return Unreadable(item.uid, condition, prompt, reply=first.text, status=status, second_reply=again)
    right = item.is_right(choice)
    return WrittenAnswer(
        item.uid, condition, prompt, [], [], choice, right, None, first.text, again, _is_cut_off(first)
    )


def _is_cut_off(reply: Reply) -> bool:
    return reply.status == "cut off" or reply.reason == OUT_OF_TOKENS
