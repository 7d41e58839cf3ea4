"""The one path through a model that scoring, training and tracing all take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.batching import Batch
from mogr.models.conditions import Query, View, require_writable, view
from mogr.models.encoder import Encoder
from mogr.models.fast_path import EmbeddingEncoder
from mogr.models.features import FeatureCache
from mogr.models.head import ROWS_A_PASS, OutputHead
from mogr.models.image_settings import describe_images, shaping_settings
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.models.memory import LESS_MEMORY, in_batches, within_memory
from mogr.models.preprocessing import ShownMedia
from mogr.models.prompt import Prompt
from mogr.models.source import ModelSource, weights_fingerprint
from mogr.models.spans import find_spans
from mogr.models.structure import find_decoder, find_output_layer
from mogr.models.template import Template
from mogr.progress import console

Result = TypeVar("Result")


class Backbone:
    """A frozen transformers image-text-to-text model. `mogr.load_backbone` makes one, and checks it.

    Args:
        model: The loaded transformers model.
        template: Its chat template, tokenizer and answer prefix.
        source: Where its files are.
        cache: The disk cache of image features.
        batch_tokens: The most tokens in one forward pass.
        image_settings: The changes that the user made to the image processor.
        quantize: "4bit" or "8bit", if the language model is quantized.
        layout: How questions are worded, unless a call says otherwise.
    """

    def __init__(
        self,
        model: Any,
        template: Template,
        source: ModelSource,
        *,
        cache: FeatureCache,
        batch_tokens: int,
        image_settings: dict[str, Any] | None = None,
        quantize: str | None = None,
        layout: Layout = DEFAULT_LAYOUT,
    ) -> None:
        self.model = model.eval().requires_grad_(False)
        self.template = template
        self.source = source
        self.name = source.name
        self.revision = source.revision
        self.batch_tokens = batch_tokens
        self.image_settings = image_settings
        self.quantize = quantize
        self.layout = layout
        self.encoder: Encoder = EmbeddingEncoder(model, template, source.revision, cache)
        self.decoder: Any = find_decoder(model)
        self.width: int = find_output_layer(model).in_features
        self.context_length: int = getattr(model.config.get_text_config(), "max_position_embeddings", 2**31)
        self.image_tokens = 0
        """How many tokens a 512 × 512 image takes, as the check at load found."""

    @property
    def device(self) -> torch.device:
        """The device that the model is on."""
        return find_output_layer(self.model).weight.device

    @cached_property
    def head(self) -> OutputHead:
        """The output layer, with any cap or scale that the model puts on its logits."""
        return OutputHead(self.model)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that tells models apart, whatever their folder, dtype or quantization."""
        return self.source.fingerprint if self.quantize else weights_fingerprint(self.decoder)

    @property
    def precision(self) -> str:
        """The dtype, and the quantization if there is one."""
        dtype = str(self.model.dtype).removeprefix("torch.")
        return f"{dtype} with {self.quantize} layers" if self.quantize else dtype

    @property
    def image_setting(self) -> str:
        """How the model sees an image, in words. Distraction depends strongly on it."""
        phrases = describe_images(self.template.processor, self.image_settings)
        tokens = "1 token" if self.image_tokens == 1 else f"{self.image_tokens:,} tokens"
        return ", ".join([*phrases, f"{tokens} for a 512 × 512 image"])

    @property
    def image_processing(self) -> dict[str, Any]:
        """The settings that give a stock processor the same images."""
        return shaping_settings(self.template.processor) | (self.image_settings or {})

    def refresh(self) -> None:
        """Catch up with any change to the weights. Only a model that the user loaded can have changed."""

    def prompts(
        self,
        queries: Sequence[Query],
        open_request: str | None = None,
        replies: Sequence[str] | None = None,
        *,
        layouts: Sequence[Layout] | None = None,
        reasoning: bool = False,
    ) -> list[Prompt]:
        """Render and tokenize the queries, and encode any media that the cache lacks.

        Args:
            queries: Pairs of an item and the condition to show it under.
            open_request: Words that replace the request for a letter. The model then begins its own reply.
            replies: For each query, an earlier reply of the model's. The prompt goes on with it, and with a second
                request for the bare letter.
            layouts: The layout of each query. By default all have the backbone's.
            reasoning: Whether the model begins its own reply, with its thinking switched on.
        """
        own = zip(queries, layouts or [self.layout] * len(queries), strict=True)
        views = [view(item, condition, layout, open_request) for (item, condition), layout in own]
        if replies:
            renderers = [partial(self.template.render, reply=reply) for reply in replies]
        else:
            prefixed = not (open_request or reasoning)
            renderers = [partial(self.template.render, prefixed=prefixed, thinking=reasoning)] * len(queries)
        return self._prompts(queries, views, renderers, labelled=not reasoning)

    def view_prompts(self, queries: Sequence[Query], views: Sequence[View], *, reasoning: bool = False) -> list[Prompt]:
        """Return prompts for user turns that the caller has written, one for each query. `reasoning` is as above."""
        render = partial(self.template.render, prefixed=not reasoning, thinking=reasoning)
        return self._prompts(queries, views, [render] * len(queries), labelled=not reasoning)

    def continued(self, prompts: Sequence[Prompt], replies: Sequence[str], *, end_turn: bool = False) -> list[Prompt]:
        """Return prompts that go on with the model's reply, to score it or to train on it.

        Args:
            prompts: What `prompts` returned.
            replies: For each prompt, the text of the reply. `reply_length` then counts its tokens.
            end_turn: Whether the tokens that end the model's turn follow the reply, and count as part of it.
        """
        return [
            self.encoder.continued(prompt, *self.template.continuation(prompt.text, reply, end_turn=end_turn))
            for prompt, reply in zip(prompts, replies, strict=True)
        ]

    def answered_prompts(self, queries: Sequence[Query], layouts: Sequence[Layout] | None = None) -> list[Prompt]:
        """Return prompts that go on with the right answer and the end of the model's turn, to be trained on."""
        layouts = layouts or [self.layout] * len(queries)
        answers = [
            item.answer if layout.in_words else layout.option_labels(len(item.options))[item.correct_index]
            for (item, _), layout in zip(queries, layouts, strict=True)
        ]
        return self.continued(self.prompts(queries, layouts=layouts), answers, end_turn=True)

    def _prompts(
        self,
        queries: Sequence[Query],
        views: Sequence[View],
        renderers: Sequence[Callable[[View], str]],
        *,
        labelled: bool,
    ) -> list[Prompt]:
        self.refresh()
        texts = [render(seen) for render, seen in zip(renderers, views, strict=True)]
        shown = [ShownMedia(item, seen.media) for (item, _), seen in zip(queries, views, strict=True)]
        tokenized, prompts = self.encoder.prompts(texts, shown), []
        for (item, condition), seen, render, prompt in zip(queries, views, renderers, tokenized, strict=True):
            if len(prompt) > self.context_length:
                advice = ": try fewer --frames" if item.video and condition != "t" else ""
                raise item.error(
                    f"its {condition} prompt has {len(prompt):,} tokens, past the context length of "
                    f"{self.context_length:,}{advice}"
                )
            labels = self._label_ids(item, seen.layout) if labelled else []
            finder = partial(find_spans, self.encoder, prompt, seen, render)
            prompts.append(replace(prompt, letter_ids=labels, view=seen, find_spans=finder))
        return prompts

    def _label_ids(self, item: Item, layout: Layout) -> list[int]:
        with item.error_context():
            return [] if layout.in_words else self.template.letter_ids(len(item.options), layout)

    def check(self, queries: Sequence[Query], layout: Layout | None = None) -> None:
        """Raise now, rather than hours into a run, if the layout cannot show a query or a text will not fit."""
        layout = layout or self.layout
        for item, condition in queries:
            self._label_ids(item, layout)
            if layout.in_words:
                require_writable(item)
            seen = view(item, condition, layout)
            if len(f"{layout.system_prompt}{seen.text}".encode(errors="replace")) > self.context_length // 4:
                tokens = len(self.template.token_ids(self.template.render(seen)))
                if tokens > self.context_length // 4:
                    self.prompts([(item, condition)], layouts=[layout])

    def batches(self, prompts: Sequence[Prompt], *, max_tokens: int = 0, share: bool = True) -> Iterator[Batch]:
        """Yield batches of decoder inputs that cover the prompts.

        Args:
            prompts: What `prompts` returned.
            max_tokens: The most tokens in a batch. By default it is `batch_tokens`.
            share: Whether prompts with a common beginning may be packed into one row.
        """
        return self.encoder.batches(prompts, max_tokens or self.batch_tokens, share=share)

    def forward(self, batch: Batch) -> Tensor:
        """Run the decoder, and return the normed state at each prompt's last token, [prompts, d]."""
        return self.decoder(**batch.inputs, use_cache=False).last_hidden_state[batch.last]

    def lockstep(self) -> AbstractContextManager[None]:
        """Return a context for work of which each process has its own amount. Only a sharded backbone needs it."""
        return nullcontext()

    def announcing_passes(self) -> AbstractContextManager[None]:
        """Return a context for work that runs the decoder without `forward`. Only a sharded backbone needs it."""
        return nullcontext()

    def map_batches(
        self, work: Callable[[Batch], Iterable[Result]], prompts: Sequence[Prompt], *, share: bool = True
    ) -> list[Result]:
        """Run the prompts in batches, which get smaller if memory runs out, and return the results in order.

        Args:
            work: A function that gives one result for each prompt of a batch.
            prompts: What `prompts` returned.
            share: Whether prompts with a common beginning may be packed into one row.
        """
        found: dict[int, Result] = {}

        def work_on_the_rest() -> None:
            left = [index for index in range(len(prompts)) if index not in found]
            for batch in self.batches([prompts[index] for index in left], share=share):
                places = [left[index] for index in batch.indices]
                found.update(zip(places, work(batch._replace(indices=places)), strict=True))

        def halve() -> None:
            longest = max(len(prompt) for index, prompt in enumerate(prompts) if index not in found)
            if self.batch_tokens < longest // 2 or self.batch_tokens == 1:
                raise MogrError(f"the device has too little memory for a prompt of {longest:,} tokens: {LESS_MEMORY}")
            self.batch_tokens //= 2
            console.print(f"The device ran out of memory, so batches now hold {self.batch_tokens:,} tokens.")

        within_memory(work_on_the_rest, halve)
        return [found[index] for index in range(len(prompts))]

    @torch.no_grad()
    def last_states(self, prompts: Sequence[Prompt]) -> Tensor:
        """Return the normed state at each prompt's last token, [prompts, d], in the order given."""
        return torch.stack(self.map_batches(self.forward, prompts))

    def letter_logits(self, states: Tensor, count: int, layout: Layout | None = None) -> Tensor:
        """Turn normed states, [..., d], into the float32 logits of the first `count` labels, [..., count]."""
        return self.head.precise(states, self.template.letter_ids(count, layout or self.layout))

    def log_probabilities(self, states: Tensor) -> Tensor:
        """Turn normed states, [..., d], into the next token's log-probabilities, [..., vocabulary]."""
        return self.head(states).float().log_softmax(-1)

    def letter_mass(self, states: Tensor, prompts: Sequence[Prompt]) -> list[float]:
        """Return, for each prompt and its state, the probability that the next token is one of its letters."""
        ids = list(dict.fromkeys(token for prompt in prompts for token in prompt.letter_ids))
        parts = in_batches(lambda rows: self.log_probabilities(states[rows])[:, ids], range(len(states)), ROWS_A_PASS)
        rows = torch.cat([part for _, part in parts]).exp().tolist()
        return [
            sum(row[ids.index(token)] for token in each.letter_ids) for row, each in zip(rows, prompts, strict=True)
        ]
