"""Feeds the planned steps to Lightning, with everything frozen computed once beforehand."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import lightning
import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.evaluation.scoring import encode_ahead, map_windows
from mogr.models.adapter import Adapter
from mogr.models.backbone import Query
from mogr.models.presets import trains_end_of_turn
from mogr.models.prompt import Prompt
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import Example, plan_steps


class Step(NamedTuple):
    """This process's items of an optimiser step."""

    size: int
    """How many all the processes have."""
    prompts: list[Prompt]
    answers: Tensor
    """[items]: the right letter's token."""
    anchors: Tensor
    """[items, d]: the base model's last state, which is far smaller to keep than its distribution."""
    weights: Tensor
    """[items, 3]: of the cross-entropy, the KL and the logit distance."""
    twins: dict[int, Prompt] | None
    """For each item that follows the tuned model itself: its prompt without the caption. None if no process has one."""


class VectorData(lightning.LightningDataModule):
    """All epochs are one pass over `steps`, which starts at the trainer's step."""

    def __init__(self, adapter: Adapter, items: Sequence[Item], settings: TrainingSettings) -> None:
        super().__init__()
        self.adapter = adapter
        self.backbone = adapter.backbone
        self.steps = plan_steps(items, settings)
        self.anchors: dict[Query, Tensor] = {}
        ends_turn = settings.recipe == "paper" and trains_end_of_turn(self.backbone.model.config.model_type)
        self._prompts = self.backbone.answered_prompts if ends_turn else self.backbone.prompts
        shown = [[(each.query[0].uid, each.query[0].caption, each.query[1]) for each in step] for step in self.steps]
        self.digest = hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]
        """Identifies the planned steps, so that work stored for other steps is never resumed."""

    def prepare(self, journal: Journal = NO_JOURNAL) -> None:
        """Fill the feature cache, so that bad input shows before training does, and compute the KL references."""
        examples = [example for step in self.steps for example in step]
        queries = list(dict.fromkeys(example.query for example in examples))
        self.backbone.check(queries)
        encode_ahead(self.backbone, queries, "Encoding training images")
        anchors = list(dict.fromkeys(example.anchor for example in examples if example.anchor))
        with self.adapter.at(0):
            states = map_windows(self._states, anchors, "Anchoring", journal / self.digest, self.backbone.lockstep)
        self.anchors = dict(zip(anchors, states, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"digest": self.digest}

    def can_resume(self, checkpoint: Path) -> bool:
        """Tell whether a checkpoint was written for these very steps."""
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        return saved.get(type(self).__qualname__) == self.state_dict()

    def train_dataloader(self) -> "_Steps":
        return _Steps(self)

    def transfer_batch_to_device(self, batch: Step, device: torch.device, dataloader_idx: int) -> Step:
        answers, anchors, weights = (tensor.to(device) for tensor in (batch.answers, batch.anchors, batch.weights))
        return batch._replace(answers=answers, anchors=anchors, weights=weights)

    def step(self, everyones: Sequence[Example]) -> Step:
        examples = process_group().shard(everyones)
        prompts = self._prompts([example.query for example in examples])
        indices = (example.query[0].correct_index for example in examples)
        unanchored = torch.zeros(self.backbone.width, dtype=self.backbone.model.dtype)
        anchors = [self.anchors[example.anchor] if example.anchor else unanchored for example in examples]
        return Step(
            len(everyones),
            prompts,
            torch.tensor([prompt.letter_ids[index] for prompt, index in zip(prompts, indices, strict=True)]),
            torch.stack(anchors) if anchors else torch.empty(0),
            torch.tensor([[example.answer_weight, example.kl_weight, example.logit_weight] for example in examples]),
            self._twins(examples) if any(example.follows_itself for example in everyones) else None,
        )

    def _twins(self, examples: Sequence[Example]) -> dict[int, Prompt]:
        queries = {at: each.anchor for at, each in enumerate(examples) if each.anchor and each.follows_itself}
        return dict(zip(queries, self.backbone.prompts(list(queries.values())), strict=True))

    def _states(self, queries: list[Query]) -> Tensor:
        return self.backbone.last_states(self.backbone.prompts(queries)).cpu()


class _Steps:
    def __init__(self, data: VectorData) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data.steps)

    def __iter__(self) -> Iterator[Step]:
        start = self.data.trainer.global_step if self.data.trainer else 0
        yield from map(self.data.step, self.data.steps[start:])

    # These two tell Lightning that the loader resumes mid-pass. The trainer's step is all the state it has.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
