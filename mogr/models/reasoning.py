"""Tells a reasoning model's thinking from its answer."""

import re
from collections.abc import Sequence
from typing import Any

MAX_CHARACTERS = 200_000
_OPENS = r"<(?:think|thinking|reasoning)>|\[think\]|<\|channel>|◁think▷"
_CLOSES = r"</(?:think|thinking|reasoning)>|\[/think\]|<channel\|>|◁/think▷"
_REASONING = re.compile(rf"\A.*(?:{_CLOSES})|(?:{_OPENS}).*", re.DOTALL | re.I)


def without_reasoning(reply: str) -> str:
    """Return the reply without a reasoning model's thinking, whether or not its closing tag was written."""
    return _REASONING.sub("", reply[:MAX_CHARACTERS]).strip()


def decode_reply(tokenizer: Any, tokens: Sequence[int], prompt: str) -> str:
    """Return a reply's text without special tokens, except for the tags that set its thinking apart.

    Args:
        tokenizer: The model's tokenizer.
        tokens: What the model wrote.
        prompt: The text that it went on from. If that ends by opening the thinking, the reply gets the tag too.
    """
    hidden = {
        index
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special and not re.fullmatch(f"{_OPENS}|{_CLOSES}", token.content, re.I)
    }
    opened = re.search(rf"(?:{_OPENS})\s*\Z", prompt[-80:], re.I)
    return (opened[0] if opened else "") + tokenizer.decode([token for token in tokens if token not in hidden])
