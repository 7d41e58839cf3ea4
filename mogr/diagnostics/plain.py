"""Scoring and training as one would write them with stock transformers and peft, on mogr's prompts and images."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

from mogr.data.image import Image
from mogr.data.item import Item
from mogr.models.backbone import Backbone
from mogr.models.conditions import Query, view
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import Example


class PlainModel:
    """A second copy of a backbone's model, which runs from pixels and caches nothing."""

    def __init__(self, backbone: Backbone) -> None:
        self.template = backbone.template
        self.model = backbone.source.model(backbone.model.dtype, backbone.device)

    def inputs(self, queries: Sequence[Query]) -> Any:
        """Return the processor's output for a batch, padded on the left."""
        views = [view(*query) for query in queries]
        images = [[each.load() for each in seen.media if isinstance(each, Image)] for seen in views if seen.media]
        return self.template.processor(
            text=[self.template.render(seen) for seen in views],
            images=images or None,
            padding=True,
            padding_side="left",
            add_special_tokens=False,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)

    def last_logits(self, queries: Sequence[Query]) -> Tensor:
        """[queries, vocabulary]."""
        return self.model(**self.inputs(queries), logits_to_keep=1, use_cache=False).logits[:, -1].float()

    @torch.no_grad()
    def score(self, items: Sequence[Item], conditions: Sequence[str], batch_size: int) -> Tensor:
        """[items × conditions, 4] letter logits."""
        columns = [
            torch.cat([self.last_logits([(item, condition) for item in part]) for part in parts(items, batch_size)])
            for condition in conditions
        ]
        return torch.stack(columns, dim=1).flatten(0, 1)[:, self.template.letter_ids(4)].cpu()

    def add_lora(self, settings: TrainingSettings) -> None:
        """Put an untrained LoRA on the language model's attention, and make its optimiser."""
        targets = r".*(text|language)_model.*\.[qkvo]_proj"
        config = LoraConfig(
            r=settings.rank, lora_alpha=settings.alpha, lora_dropout=settings.dropout, target_modules=targets
        )
        self.model = get_peft_model(self.model, config).train()
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, lr=cast(float, settings.learning_rate))

    def train(self, steps: Sequence[Sequence[Example]], batch_size: int) -> None:
        """Take the steps of recipe `paper`, in passes of `batch_size` items."""
        for step in steps:
            self.optimizer.zero_grad()
            for examples in parts(step, batch_size):
                (self._loss(examples) / len(step)).backward()
            torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
            self.optimizer.step()

    def _loss(self, examples: Sequence[Example]) -> Tensor:
        tuned = self.last_logits([example.query for example in examples]).log_softmax(-1)
        letters = self.template.letter_ids(4)
        losses = [
            -each.answer_weight * tuned[at, letters[each.query[0].correct_index]] for at, each in enumerate(examples)
        ]
        if regularised := [at for at, example in enumerate(examples) if example.reference]:
            with torch.no_grad(), self.model.disable_adapter():
                base = self.last_logits([examples[at].query for at in regularised]).log_softmax(-1)
            divergences = (base.exp() * (base - tuned[regularised])).sum(-1)
            losses += [examples[at].kl_weight * kl for at, kl in zip(regularised, divergences, strict=True)]
        return torch.stack(losses).sum()


def parts(things: Sequence[Any], size: int) -> list[Sequence[Any]]:
    """Cut a sequence into parts of `size`."""
    return [things[start : start + size] for start in range(0, len(things), size)]
