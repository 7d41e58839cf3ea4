"""The likelihood of a given reply: for answers in words, and for training on a reply of any length."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mogr.data.item import Item
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import require_writable
from mogr.models.devices import to_device
from mogr.models.head import ROWS_A_PASS
from mogr.models.prompt import Prompt

NO_TOKEN = -100
"""The target that torch's losses ignore."""
LEAST_SHARE = 1e-6
"""The least that is left of an option's probability when longer options that begin with it are taken out."""

Tokens = tuple[int, ...]


class OptionScores(NamedTuple):
    """The scores of answers in words. Both fields have a list for each prompt, with an entry for each option."""

    log_likelihoods: list[list[float]]
    first_tokens: list[list[int]]
    """The first token of each option as it is written."""


def reply_states(backbone: Backbone, batch: Batch) -> tuple[Tensor, Tensor]:
    """Run the decoder on prompts that `Backbone.continued` made, and return what predicts their replies.

    Returns:
        The normed state before each reply token, [reply tokens, d], and those tokens, [reply tokens]. The prompts
        follow one another in the batch's order. One without a reply has its last state there, and `NO_TOKEN`.
    """
    rows: list[int] = []
    columns: list[int] = []
    ids: list[int] = []
    for prompt, row, own in zip(batch.prompts, batch.rows, batch.columns, strict=True):
        tokens, start = _reply(prompt) or (NO_TOKEN,), len(prompt) - prompt.reply_length - 1
        rows += [row] * len(tokens)
        columns += own[start : start + len(tokens)].tolist()
        ids += tokens
    indices = to_device(torch.tensor([rows, columns, ids], dtype=torch.long), backbone.device)
    return backbone.forward(batch._replace(last=(indices[0], indices[1]))), indices[2]


def reply_log_likelihoods(backbone: Backbone, batch: Batch) -> Tensor:
    """Return the float32 log-probability of each reply token, [prompts, longest reply], with zeros after a reply.

    It keeps gradients, so a row's negative sum is the cross-entropy of that prompt's reply.
    """
    states, ids = reply_states(backbone, batch)
    tokens = sorted({token for prompt in batch.prompts for token in _reply(prompt)})
    places = to_device(torch.tensor(tokens, dtype=torch.long), states.device)
    found = []
    for some_states, some_ids in zip(states.split(ROWS_A_PASS), ids.split(ROWS_A_PASS), strict=True):
        # The replies' own logits are worked out in float32, since in bfloat16 two options would often tie.
        logits = backbone.head(some_states).float().index_copy(1, places, backbone.head.precise(some_states, tokens))
        found.append(-nn.functional.cross_entropy(logits, some_ids, reduction="none"))
    each_reply = torch.cat(found).split([max(1, prompt.reply_length) for prompt in batch.prompts])
    return nn.utils.rnn.pad_sequence(list(each_reply), batch_first=True)


def spellings(option: str) -> list[str]:
    """Return the ways in which a reply may write an option: as it is, and with either case of its first letter."""
    text = option.strip()
    return list(dict.fromkeys([text, text[:1].upper() + text[1:], text[:1].lower() + text[1:]]))


@torch.no_grad()
def option_log_likelihoods(backbone: Backbone, items: Sequence[Item], prompts: Sequence[Prompt]) -> OptionScores:
    """Return, for each option, the log-probability that the reply begins with it and with no longer option.

    The probabilities of an option's spellings are added up, and none is divided by its length. The options of a
    prompt share its tokens in one row, on the families that allow that.
    """
    replies: list[Prompt] = []
    places: list[dict[Tokens, int]] = []  # For each prompt, where each distinct reply to it is in `replies`.
    options: list[list[list[Tokens]]] = []  # [prompt][option][spelling]
    for item, prompt in zip(items, prompts, strict=True):
        continued = [backbone.continued([prompt] * len(forms), forms) for forms in _own_spellings(item)]
        options.append([list(dict.fromkeys(map(_reply, forms))) for forms in continued])
        distinct = {_reply(each): each for forms in continued for each in forms}
        places.append({tokens: len(replies) + at for at, tokens in enumerate(distinct)})
        replies += distinct.values()
    totals = torch.stack(backbone.map_batches(lambda batch: reply_log_likelihoods(backbone, batch).sum(1), replies))
    found, scores = totals.tolist(), []
    for own_places, own_options in zip(places, options, strict=True):
        exclusive = _without_longer({tokens: found[at] for tokens, at in own_places.items()})
        scores.append([_log_sum([exclusive[tokens] for tokens in forms]) for forms in own_options])
    return OptionScores(scores, [[forms[0][0] for forms in own] for own in options])


def _own_spellings(item: Item) -> list[list[str]]:
    """Where two options differ only by their capital, as in "Polish" and "polish", neither takes the other's form."""
    require_writable(item)
    written = [option.strip() for option in item.options]
    return [[form for form in spellings(text) if form == text or form not in written] for text in written]


def _reply(prompt: Prompt) -> Tokens:
    return tuple(prompt.ids[len(prompt) - prompt.reply_length :].tolist())


def _without_longer(log_probabilities: Mapping[Tokens, float]) -> dict[Tokens, float]:
    """Take from each reply the probability of the longer ones that begin with it, or "red" would beat "red wine"."""
    left: dict[Tokens, float] = {}
    for tokens in sorted(log_probabilities, key=len, reverse=True):
        whole = log_probabilities[tokens]
        taken = sum(math.exp(value - whole) for longer, value in left.items() if longer[: len(tokens)] == tokens)
        left[tokens] = whole + math.log(max(1 - taken, LEAST_SHARE))
    return left


def _log_sum(values: Sequence[float]) -> float:
    top = max(values)
    return top + math.log(sum(math.exp(value - top) for value in values))
