"""The Lightning data module of the vector. It plans every step, and computes once what the frozen model gives."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import lightning
import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.scoring import distraction_queries, encode_ahead
from mogr.models.conditions import lacking
from mogr.models.devices import to_device
from mogr.models.presets import find_family
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group
from mogr.vector.batches import TrainingBatch, ValidationBatch
from mogr.vector.module import VectorModule
from mogr.vector.recipes import Example, find_recipe, plan_steps
from mogr.vector.targets import Targets

VALIDATION_BATCH_SIZE = 16


class VectorDataModule(lightning.LightningDataModule):
    """The training and validation batches for a `VectorModule`.

    The module's recipe shows each training item in a new way in each of the module's `epochs`. A Trainer that runs
    for longer than that goes through the same epochs again.

    Args:
        module: The module that will be trained. It gives the backbone, the recipe and the other settings.
        train_items: The items to train on. Include some text items, or the model may learn to ignore all text.
        val_items: The items to validate on. Only those with both a caption and an image or video are used, since the
            others cannot be distracted.
        journal: Where the base model's answers are kept for a resumed run. By default they are not kept.
    """

    def __init__(
        self,
        module: VectorModule,
        train_items: Sequence[Item],
        val_items: Sequence[Item] = (),
        *,
        journal: Journal = NO_JOURNAL,
    ) -> None:
        super().__init__()
        self.module, self.backbone, self.journal = module, module.backbone, journal
        self.train_items = train_items
        self.val_items = [item for item in val_items if not lacking(item, "vt")]
        if val_items and not self.val_items:
            raise MogrError("no validation item has both an image and a caption: mogr.add_captions supplies captions")
        self.steps = plan_steps(train_items, module.settings, self.backbone.layout)
        """The examples of every optimiser step, through all the epochs."""
        shown = [
            [(each.query[0].uid, each.query[0].caption, each.query[1], each.layout) for each in step]
            for step in self.steps
        ]
        self.digest = hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]
        """It identifies the planned steps, so that work stored for other steps is never resumed."""
        family = find_family(self.backbone.model.config)
        ends_turn = find_recipe(module.settings.recipe).trains_end_of_turn and family.trains_end_of_turn
        self.targets = Targets(self.backbone, ends_turn)

    def setup(self, stage: str) -> None:
        """Encode the training images, so that bad input shows before training starts, and compute the KL references."""
        self.backbone.check(distraction_queries(self.val_items))
        if stage != "fit":
            return
        if not self.steps:
            raise MogrError("there are no items to train on")
        examples = [example for step in self.steps for example in step]
        for example in examples:
            self.backbone.check([example.query], example.layout)
        on_each_picture = {example.query[0].media: example.query[0] for example in examples if example.query[0].media}
        encode_ahead(self.backbone, [(item, "v") for item in on_each_picture.values()], "Encoding training images")
        with self.module.adapter.at(0):
            self.targets.compute(examples, self.journal / self.digest)
        self.module.record_training_items(self.train_items)

    def train_dataloader(self) -> "_Loader":
        """Return one epoch's batches. They start at the Trainer's step, so a run resumes in the middle of an epoch."""
        return _Loader(self._training_batches, len(self.steps) // cast(int, self.module.settings.epochs))

    def val_dataloader(self) -> "_Loader":
        """Return the validation batches, which are the same every time."""
        return _Loader(self._validation_batches, math.ceil(len(self.val_items) / VALIDATION_BATCH_SIZE))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Move the batch's own tensors to the device. The backbone moves each prompt when it needs it."""
        tensors = {
            name: to_device(value, device) for name, value in batch._asdict().items() if isinstance(value, Tensor)
        }
        return batch._replace(**tensors)

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the data, which is the digest of the planned steps."""
        return {"digest": self.digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Refuse to go on training from a checkpoint of other steps."""
        if self.trainer and self.trainer.state.fn == "fit" and state_dict != self.state_dict():
            raise MogrError("the checkpoint is of a run with other training items or settings, so it cannot be resumed")

    def can_resume(self, checkpoint: Path) -> bool:
        """Return whether the checkpoint was written for these very steps."""
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        return saved.get(type(self).__qualname__) == self.state_dict()

    def _training_batches(self, count: int) -> Iterator[TrainingBatch]:
        start = self.trainer.global_step if self.trainer else 0
        for step in range(start, start + count):
            yield self._training_batch(self.steps[step % len(self.steps)])

    def _training_batch(self, step: Sequence[Example]) -> TrainingBatch:
        distils = any(example.self_distillation for example in step)
        return self.targets.batch(process_group().shard(step), len(step), self_distillation=distils)

    def _validation_batches(self, count: int) -> Iterator[ValidationBatch]:
        for start in range(0, count * VALIDATION_BATCH_SIZE, VALIDATION_BATCH_SIZE):
            items = process_group().shard(self.val_items[start : start + VALIDATION_BATCH_SIZE])
            yield ValidationBatch(items)


class _Loader:
    """A DataLoader has nothing to add here: the batches come from the backbone's cache, in this process."""

    def __init__(self, batches: Callable[[int], Iterator[Any]], count: int) -> None:
        self.batches, self.count = batches, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self.batches(self.count)

    # These two tell Lightning that the loader resumes within an epoch. The Trainer's step is all the state it has.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
