"""Free-text descriptions of images, and how far an adapter moves their next-token probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.evaluation.journals import journal_for
from mogr.evaluation.scoring import map_windows
from mogr.evaluation.transfer.results import DescriptionPair, Drift
from mogr.models.adapter import Adapter
from mogr.models.batching import Batch
from mogr.models.conditions import Query
from mogr.models.generation import Continuation, generate
from mogr.models.layouts import Layout
from mogr.models.likelihood import reply_states
from mogr.models.prompt import Prompt
from mogr.runs.journal import Journal

DESCRIPTION_TOKENS = 32
EXAMPLES = 3


@dataclass
class Describer:
    """Has a model describe the images of some items.

    Args:
        adapter: The adapter, already in its backbone.
        items: The items whose images or videos are described.
        layout: The request for a description.
        journal: Where the results are kept for a rerun. It must belong to this adapter alone.
    """

    adapter: Adapter
    items: Sequence[Item]
    layout: Layout
    journal: Journal

    def drift(self, w: float) -> Drift | None:
        """Return the drift at strength `w`, on what the base model writes."""
        replies = {item.uid: written.text for item, written in zip(self.items, self._by_base, strict=True)}
        queries = _queries([item for item in self.items if replies[item.uid].strip()])

        def work(window: list[Query]) -> list[float]:
            written = [replies[item.uid] for item, _ in window]
            return divergences(self.adapter, w, self.adapter.backbone.continued(self._prompts(window), written))

        journal = journal_for(queries, self.journal / f"drift w={w}", [self.layout])
        return Drift.of(map_windows(work, queries, f"Drift, w = {w:g}", journal, self.adapter.backbone.lockstep))

    def examples(self, w: float) -> list[DescriptionPair]:
        """Return the first few descriptions by the base model, beside those at strength `w`."""
        tuned = self._written(w, self.items[:EXAMPLES]) if w else self._by_base[:EXAMPLES]
        return [
            DescriptionPair(item.uid, *(each.text.strip() + ("…" if each.cut_off else "") for each in both))
            for item, *both in zip(self.items, self._by_base, tuned, strict=False)
        ]

    @cached_property
    def _by_base(self) -> list[Continuation]:
        return self._written(0.0, self.items)

    def _written(self, w: float, items: Sequence[Item]) -> list[Continuation]:
        backbone, queries = self.adapter.backbone, _queries(items)

        def work(window: list[Query]) -> list[Continuation]:
            return generate(backbone, self._prompts(window), DESCRIPTION_TOKENS)

        journal = journal_for(queries, self.journal / f"descriptions w={w}", [self.layout])
        with self.adapter.at(w):
            rows = map_windows(work, queries, f"Describing, w = {w:g}", journal, backbone.lockstep)
        return [Continuation(*row) for row in rows]

    def _prompts(self, queries: Sequence[Query]) -> list[Prompt]:
        return self.adapter.backbone.prompts(queries, layouts=[self.layout] * len(queries))


@torch.no_grad()
def divergences(adapter: Adapter, w: float, prompts: Sequence[Prompt]) -> list[float]:
    """Return the mean over each prompt's reply tokens of KL(base ‖ tuned at strength `w`), in nats."""
    backbone = adapter.backbone

    def by_prompt(batch: Batch) -> Sequence[Tensor]:
        return reply_states(backbone, batch)[0].split([prompt.reply_length for prompt in batch.prompts])

    states = {}
    for strength in dict.fromkeys((0.0, w)):
        with adapter.at(strength):
            states[strength] = backbone.map_batches(by_prompt, prompts)

    def log_probabilities(strength: float, index: int) -> Tensor:
        with adapter.at(strength):  # An adapter from elsewhere may change the output layer too.
            return backbone.log_probabilities(states[strength][index])

    means = []
    for index in range(len(prompts)):  # One at a time, since a token's probabilities take up to a megabyte.
        base, tuned = log_probabilities(0.0, index), log_probabilities(w, index)
        means.append(torch.nn.functional.kl_div(tuned, base, reduction="batchmean", log_target=True))
    return torch.stack(means).clamp(min=0).tolist()


def _queries(items: Sequence[Item]) -> list[Query]:
    return [(replace(item, question="", hint=None), "v") for item in items]
