"""Turns a recipe's examples into prompts and targets, and computes once what the frozen model gives for them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mogr.data.item import Item
from mogr.evaluation.scoring import map_windows
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import Query, view
from mogr.models.generation import generate
from mogr.models.layouts import Layout
from mogr.models.likelihood import reply_states, spellings
from mogr.models.prompt import Prompt
from mogr.runs.journal import Journal
from mogr.vector.batches import TrainingBatch
from mogr.vector.recipes import Example

FREE_TEXT_TOKENS = 24


class Showing(NamedTuple):
    """How an item is put to the model, and the reply that the prompt goes on with, if it does."""

    condition: str
    layout: Layout
    reply: str = ""


Shown = tuple[Item, Showing]


class Targets:
    """The prompts, right tokens and KL references of a run's examples.

    Args:
        backbone: The model.
        ends_turn: Whether the cross-entropy also covers the tokens that end the model's turn.
    """

    def __init__(self, backbone: Backbone, ends_turn: bool) -> None:
        self.backbone, self.ends_turn = backbone, ends_turn
        self._free_text: dict[Shown, str] = {}
        self._references: dict[Shown, Tensor] = {}

    def layout(self, example: Example) -> Layout:
        """Return the example's own layout, or else the run's."""
        return example.layout or self.backbone.layout

    def compute(self, examples: Sequence[Example], journal: Journal) -> None:
        """Run the model, which must be the base model now, on the examples' references. `journal` keeps the results."""
        asked = list(dict.fromkeys(self._asked(each.query, each) for each in examples if each.free_text))
        written = map_windows(self._write, asked, "Writing free text", journal / "free-text", self.backbone.lockstep)
        self._free_text = dict(zip(asked, written, strict=True))
        # Each kind is stored apart, since the states of a window are padded to its longest reply.
        kinds: dict[str, dict[Shown, None]] = {}
        for example in examples:
            if example.reference:
                kind = "descriptions" if example.free_text else "words" if self.layout(example).in_words else "letters"
                kinds.setdefault(kind, {})[self._shown(example.reference, example)] = None
        for kind, references in kinds.items():
            task = f"Computing KL references for {kind}"
            states = map_windows(self._states, list(references), task, journal / kind, self.backbone.lockstep)
            self._references.update(zip(references, states, strict=True))

    def batch(self, examples: Sequence[Example], size: int, *, self_distillation: bool) -> TrainingBatch:
        """Return the batch of this process's examples.

        Args:
            examples: Its share of the step.
            size: The number of examples in the whole step.
            self_distillation: Whether any example of the whole step has it.
        """
        if self.ends_turn:
            prompts = self.backbone.answered_prompts([each.query for each in examples], [*map(self.layout, examples)])
        else:
            prompts = self._prompts([self._shown(each.query, each) for each in examples])
        weights: list[list[float]] = []
        positions, options, answers, references, caption_free = [], [], [], [], {}
        for example, prompt in zip(examples, prompts, strict=True):
            count = max(1, prompt.reply_length)
            reference = torch.zeros(count, self.backbone.width, dtype=self.backbone.model.dtype)
            anchored = 1 if self.ends_turn else count
            if example.reference:
                reference[:anchored] = self._references[self._shown(example.reference, example)][:anchored]
                if example.self_distillation:
                    caption_free[len(weights)] = self._asked(example.reference, example)
            positions.append(range(len(weights), len(weights) + count))
            references.append(reference)
            first_options, first_answers = self._first_tokens(example, prompt)
            later = [[token] for token in prompt.ids[len(prompt) - count + 1 :].tolist()]
            options += [first_options, *later]
            answers += [first_answers, *later]
            for at in range(count):
                kl_weight = example.kl_weight / anchored if at < anchored else 0.0
                weights.append([example.answer_weight / count, kl_weight, 0.0 if at else example.logit_weight])
        tokens = sorted({token for own in options for token in own})
        return TrainingBatch(
            size,
            prompts,
            positions,
            tokens,
            torch.tensor([[token in own for token in tokens] for own in options]),
            torch.tensor([[token in own for token in tokens] for own in answers]),
            torch.cat(references) if references else torch.empty(0),
            torch.tensor(weights),
            dict(zip(caption_free, self._prompts([*caption_free.values()]), strict=True))
            if self_distillation
            else None,
        )

    def _first_tokens(self, example: Example, prompt: Prompt) -> tuple[list[int], list[int]]:
        """The tokens that begin any option, and those that begin the right one."""
        item = example.query[0]
        if prompt.letter_ids:
            return prompt.letter_ids, [prompt.letter_ids[item.correct_index]]
        if example.free_text:
            return ([int(prompt.ids[-prompt.reply_length])],) * 2
        asked = self.backbone.template.render(view(*example.query, self.layout(example)))
        firsts = [
            [self.backbone.template.continuation(asked, form)[1][0] for form in spellings(option)]
            for option in item.options
        ]
        return [token for own in firsts for token in own], firsts[item.correct_index]

    def _asked(self, query: Query, example: Example) -> Shown:
        return query[0], Showing(query[1], self.layout(example))

    def _shown(self, query: Query, example: Example) -> Shown:
        item, showing = self._asked(query, example)
        if example.free_text:
            return item, showing._replace(reply=self._free_text[self._asked(example.query, example)])
        answer = item.answer.strip()
        return item, showing._replace(reply=answer[:1].upper() + answer[1:] if showing.layout.in_words else "")

    def _prompts(self, shown: Sequence[Shown]) -> list[Prompt]:
        queries = [(item, showing.condition) for item, showing in shown]
        prompts = self.backbone.prompts(queries, layouts=[showing.layout for _, showing in shown])
        return [
            self.backbone.continued([prompt], [showing.reply])[0] if showing.reply else prompt
            for prompt, (_, showing) in zip(prompts, shown, strict=True)
        ]

    def _write(self, shown: list[Shown]) -> list[str]:
        return [each.text.strip() for each in generate(self.backbone, self._prompts(shown), FREE_TEXT_TOKENS)]

    @torch.no_grad()
    def _states(self, shown: list[Shown]) -> Tensor:
        """[prompts, the most positions of any, d]."""

        def work(batch: Batch) -> Sequence[Tensor]:
            counts = [max(1, prompt.reply_length) for prompt in batch.prompts]
            return reply_states(self.backbone, batch)[0].cpu().split(counts)

        return nn.utils.rnn.pad_sequence(self.backbone.map_batches(work, self._prompts(shown)), batch_first=True)
