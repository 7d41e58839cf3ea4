"""The one path through a model that scoring, training and tracing all take."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.batching import Batch, collate, fill_batches, shared_rows, single_rows
from mogr.models.conditions import REQUEST, view
from mogr.models.encoder import Encoder
from mogr.models.features import FeatureCache
from mogr.models.prompt import Prompt
from mogr.models.template import Template
from mogr.progress import console

TESTED_ARCHITECTURES = {
    "idefics3",
    "internvl",
    "llava",
    "llava_next",
    "llava_onevision",
    "qwen2_5_vl",
    "qwen2_vl",
    "smolvlm",
}

Result = TypeVar("Result")
Query = tuple[Item, str]
"""An item under a condition."""


class Backbone:
    """A frozen transformers image-text-to-text model. `load_backbone` makes one."""

    def __init__(
        self, model: Any, template: Template, *, name: str, revision: str, cache: FeatureCache, batch_tokens: int
    ) -> None:
        self.model = model.eval().requires_grad_(False)
        self.template = template
        self.name = name
        self.revision = revision
        self.batch_tokens = batch_tokens
        self.encoder = Encoder(model, template, revision, cache)
        self.decoder: Any = model.get_decoder()
        self.head: nn.Linear = model.get_output_embeddings()
        self.width = self.head.in_features
        config = model.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", 2**31)
        # The mask of a shared row would override a sliding window.
        self.can_share = model.config.model_type in TESTED_ARCHITECTURES and not getattr(config, "sliding_window", None)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart, whatever their folder or dtype, by the signs of a sample of the decoder's weights."""
        signs = hashlib.sha256()
        for name, weight in self.decoder.named_parameters():
            if "lora_" not in name:
                signs.update(weight.flatten()[:16384].signbit().cpu().numpy().tobytes())
        return signs.hexdigest()

    def prompts(self, queries: Sequence[Query], open_request: str | None = None) -> list[Prompt]:
        """Render and tokenize, encoding any media that the cache lacks.

        An `open_request` replaces the request for a letter, and leaves the model to begin its own reply.
        """
        views = [view(item, condition, open_request or REQUEST) for item, condition in queries]
        features = self.encoder.features(item for (item, _), seen in zip(queries, views, strict=True) if seen.media)
        prompts = []
        for (item, condition), seen in zip(queries, views, strict=True):
            text = self.template.render(seen, prefixed=not open_request)
            media = features[seen.media] if seen.media else None
            ids = torch.tensor(self.template.token_ids(text, media.expansions if media else ()))
            if len(ids) > self.context_length:
                raise item.error(
                    f"its {condition} prompt has {len(ids):,} tokens, past the context length of "
                    f"{self.context_length:,}" + (": try fewer --frames" if media and item.video else "")
                )
            is_media = torch.isin(ids, self.encoder.media_token_ids)
            prompts.append(Prompt(text, ids, is_media, media, self.template.letter_ids(len(item.options))))
        return prompts

    def check(self, queries: Sequence[Query]) -> None:
        """Raise now for long texts that will not fit, rather than hours into a run."""
        self.template.letter_ids(max((len(item.options) for item, _ in queries), default=0))
        for item, condition in queries:
            seen = view(item, condition)
            if len((seen.before + seen.after).encode()) > self.context_length // 4:
                tokens = len(self.template.token_ids(self.template.render(seen)))
                if tokens > self.context_length // 4:
                    self.prompts([(item, condition)])

    def batches(self, prompts: Sequence[Prompt], *, max_tokens: int = 0, share: bool = True) -> Iterator[Batch]:
        """Decoder inputs that cover the prompts. Without `share`, each prompt has a row to itself."""
        max_tokens = max_tokens or self.batch_tokens
        rows = shared_rows(prompts, self.width, max_tokens) if share and self.can_share else single_rows(prompts)
        for group in fill_batches(rows, max_tokens):
            yield collate(group, self.model.get_input_embeddings())

    def forward(self, batch: Batch) -> Tensor:
        """[prompts, d]: the normed state at each prompt's last token."""
        return self.decoder(**batch.inputs, use_cache=False).last_hidden_state[batch.last]

    def in_step(self) -> AbstractContextManager[None]:
        """Surrounds work of which each process has its own amount. Only a sharded backbone needs it."""
        return nullcontext()

    def map_batches(
        self, work: Callable[[Batch], Iterable[Result]], prompts: Sequence[Prompt], *, share: bool = True
    ) -> list[Result]:
        """Apply `work`, which gives a result for each prompt of a batch. If memory runs out, batches get smaller."""
        found: dict[int, Result] = {}
        while left := [index for index in range(len(prompts)) if index not in found]:
            try:
                for batch in self.batches([prompts[index] for index in left], share=share):
                    places = [left[index] for index in batch.indices]
                    found |= zip(places, work(batch._replace(indices=places)), strict=True)
            except torch.OutOfMemoryError:
                self.halve_batches([prompts[index] for index in left])
        return [found[index] for index in range(len(prompts))]

    def halve_batches(self, prompts: Sequence[Prompt]) -> None:
        """After running out of memory on these."""
        if self.batch_tokens == 1 or max(map(len, prompts)) > 4 * self.batch_tokens:
            raise MogrError("the device has too little memory for a single prompt") from None
        self.batch_tokens //= 2
        console.print(f"The device ran out of memory, so batches now hold {self.batch_tokens:,} tokens.")

    @torch.no_grad()
    def last_states(self, prompts: Sequence[Prompt]) -> Tensor:
        """[prompts, d], in the order given."""
        return torch.stack(self.map_batches(self.forward, prompts))

    def letter_logits(self, states: Tensor, count: int) -> Tensor:
        """[..., d] to [..., count]. In float32, since bfloat16 logits tie, and a tie goes to A."""
        ids = self.template.letter_ids(count)
        bias = None if self.head.bias is None else self.head.bias[ids].float()
        return nn.functional.linear(states.float(), self.head.weight[ids].float(), bias)

    def log_probabilities(self, states: Tensor) -> Tensor:
        """[..., d] to [..., vocabulary]."""
        return self.head(states).float().log_softmax(-1)

    def letter_mass(self, states: Tensor, prompts: Sequence[Prompt]) -> list[float]:
        """For each prompt, the probability that the next token is one of its letters."""
        counts = [len(prompt.letter_ids) for prompt in prompts]
        letters = self.log_probabilities(states)[:, self.template.letter_ids(max(counts))].exp().tolist()
        return [sum(row[:count]) for row, count in zip(letters, counts, strict=True)]
