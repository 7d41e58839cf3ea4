"""Answers questions in several layouts at once, so that the prompts on one image share their beginning."""

from collections.abc import Sequence

import torch

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.journals import journal_for
from mogr.evaluation.scoring import map_windows
from mogr.evaluation.transfer.questions import LaidOutQuery
from mogr.models.backbone import Backbone
from mogr.models.likelihood import option_log_likelihoods
from mogr.runs.journal import Journal


def pick_options(backbone: Backbone, queries: Sequence[LaidOutQuery], task: str, journal: Journal) -> list[int]:
    """Return the index of the option that the model picks for each query.

    Args:
        backbone: The model.
        queries: The items, each with its condition and its layout.
        task: The label of the progress bar.
        journal: Where this model's picks are kept for a rerun.
    """

    def work(window: list[tuple[Item, LaidOutQuery]]) -> list[int]:
        return [int(scores.argmax()) for scores in option_scores(backbone, [query for _, query in window])]

    asked, layouts = [(query.item, query.condition) for query in queries], [query.layout for query in queries]
    by_item = [(query.item, query) for query in queries]
    return map_windows(work, by_item, task, journal_for(asked, journal, layouts), backbone.lockstep)


@torch.no_grad()
def option_scores(backbone: Backbone, queries: Sequence[LaidOutQuery]) -> list[torch.Tensor]:
    """Return, for each query, its labels' logits or, if the answer is in words, its options' log-likelihoods."""
    prompts = backbone.prompts([query[:2] for query in queries], layouts=[query.layout for query in queries])
    scores: dict[int, list[float]] = {}
    if in_words := [at for at, query in enumerate(queries) if query.layout.in_words]:
        found = option_log_likelihoods(
            backbone, [queries[at].item for at in in_words], [prompts[at] for at in in_words]
        )
        scores |= zip(in_words, found.log_likelihoods, strict=True)
    if labelled := [at for at in range(len(queries)) if at not in scores]:
        tokens = sorted({token for at in labelled for token in prompts[at].letter_ids})
        logits = backbone.head.precise(backbone.last_states([prompts[at] for at in labelled]), tokens).tolist()
        for at, row in zip(labelled, logits, strict=True):
            scores[at] = [row[tokens.index(token)] for token in prompts[at].letter_ids]
    ordered = [torch.tensor(scores[at]) for at in range(len(queries))]
    if not torch.cat(ordered).isfinite().all():
        raise MogrError("the model's logits in the transfer checks are not finite: try --dtype float32 or a smaller w")
    return ordered
