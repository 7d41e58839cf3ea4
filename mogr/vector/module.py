"""The Lightning module of the vector: its losses, its optimiser step and its validation."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import lightning
import torch
from torch import Tensor, nn

from mogr.data.item import Item
from mogr.data.splits import question_keys
from mogr.errors import MogrError
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.devices import to_device
from mogr.models.likelihood import reply_states
from mogr.models.memory import LESS_MEMORY, within_memory
from mogr.progress import console
from mogr.runs.processes import process_group
from mogr.runs.trainer import decayed
from mogr.vector.batches import TrainingBatch, ValidationBatch
from mogr.vector.config import TrainingSettings
from mogr.vector.dropout import quicken_dropout
from mogr.vector.export import export_adapter
from mogr.vector.pool import media_keys
from mogr.vector.validation import validation_metrics, validation_totals

LOSSES = ("cross_entropy", "kl", "logit_distance")
FLOAT16_LOSS_SCALE = 1024.0
"""Small gradients would round to zero in float16, so the loss is scaled up, and the gradients back down."""


def logit_distance(shifts: Tensor, is_option: Tensor) -> Tensor:
    """Return, for each position, the Huber loss of the options' logit shifts about their mean.

    KL hardly sees a caption that narrows a sure answer's margin. This loss does, so every item teaches something.

    Args:
        shifts: [positions, tokens]: how far each logit is from its target.
        is_option: [positions, tokens]: which of the tokens count.
    """
    shares = is_option / is_option.sum(1, keepdim=True)
    means = (shifts * shares).sum(1, keepdim=True).expand_as(shifts)
    return (nn.functional.huber_loss(shifts, means, reduction="none") * shares).sum(1)


class VectorModule(lightning.LightningModule):
    """Trains a new robustness vector, on the batches of a `VectorDataModule`.

    It puts a LoRA adapter into the backbone, which stays there until `module.adapter.remove()`. The adapter's weights
    are its only parameters, so a checkpoint holds none of the base model's. The Trainer must use one device, the
    backbone's, and its default precision. The module clips its own gradients, and takes one optimiser step a batch.

    Every step logs `loss`, its parts `cross_entropy`, `kl` and `logit_distance`, and `learning_rate`. Validation logs:

    - `val_loss`, the mean cross-entropy of the right letter when both modalities are shown;
    - `val_accuracy`, the share of the items that are answered correctly from their own modality alone;
    - `val_distraction`, the share of those that turn wrong with both modalities. It is NaN if there are none.

    Args:
        backbone: The model to train a vector for, from `load_backbone`.
        **settings: Any of `train_vector`'s training settings, such as `recipe`, `seed`, `rank`, `learning_rate`,
            `batch_size` or `epochs`. The recipe is `invariance` by default.
    """

    def __init__(self, backbone: Backbone, **settings: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.settings = given = TrainingSettings(**settings)
        self.save_hyperparameters(dict(vars(given)))
        torch.manual_seed(given.seed)
        self.adapter = Adapter.new(backbone, rank=given.rank, alpha=given.alpha, dropout=given.dropout)
        quicken_dropout(backbone.decoder)
        self.vector = nn.ParameterList(self.adapter.parameters())
        self.trained_on: dict[str, list[str]] = {"questions": [], "media": []}
        self.automatic_optimization = False  # A step takes as many passes as its tokens need.
        self.pass_tokens = self._usual_pass_tokens = max(1, self.backbone.batch_tokens // 2)
        self.loss_scale = FLOAT16_LOSS_SCALE if self.backbone.model.dtype == torch.float16 else 1.0

    def stored_adapter(self) -> StoredAdapter:
        """Return a copy of the vector as it is now, at w = 1, with the record of how it was trained."""
        images = {"image_settings": self.backbone.image_settings, "image_processing": self.backbone.image_processing}
        return self.adapter.stored(
            **images, recipe=self.settings.recipe, layout=self.backbone.layout.record, **self.trained_on
        )

    def save_adapter(self, folder: str | Path) -> None:
        """Write the vector at w = 1 into a new folder, as a peft adapter that `evaluate` and `export` take."""
        folder = Path(folder).expanduser()
        if folder.exists() and any(folder.iterdir()):
            raise MogrError(f"{folder} already holds files: give a new or empty folder for the adapter")
        export_adapter(self.stored_adapter(), folder)

    def record_training_items(self, items: Sequence[Item]) -> None:
        """Keep hashes of the items' questions and media, by which other commands leave them out of a test."""
        for name, keys in (("questions", question_keys(items)), ("media", chain(*media_keys(items)))):
            self.trained_on[name] = sorted({*self.trained_on[name], *filter(None, keys)})

    def setup(self, stage: str) -> None:
        """Refuse a Trainer whose devices or precision the frozen model, which Lightning does not see, cannot follow."""
        if self.trainer.world_size > 1:
            raise MogrError("VectorModule needs a Trainer with devices=1: for several, use train_vector(devices=...)")
        own, given = self.backbone.device, self.trainer.strategy.root_device
        if (own.type, own.index or 0) != (given.type, given.index or 0):
            raise MogrError(f"the backbone is on {own} and the Trainer on {given}: give both the same device")
        if self.trainer.precision != "32-true":
            raise MogrError("leave the Trainer's precision as it is, and choose one with load_backbone(dtype=...)")

    def teardown(self, stage: str) -> None:
        """Leave the backbone ready for scoring, with the adapter on its device."""
        self.backbone.decoder.eval().activation_checkpointing_disable()
        self.to(self.backbone.device)  # Lightning has just moved it to the CPU.

    def configure_optimizers(self) -> Any:
        """Return AdamW, with a rate that falls linearly to zero over the last `decay` of the Trainer's steps."""
        optimizer = torch.optim.AdamW(self.vector, lr=cast(float, self.settings.learning_rate), fused=True)
        steps, share = cast(int, self.trainer.estimated_stepping_batches), self.settings.decay
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: decayed(1.0, step, steps, share))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the record of the training items to the checkpoint."""
        checkpoint["trained_on"] = self.trained_on

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Read the record of the training items from the checkpoint."""
        self.trained_on = checkpoint["trained_on"]

    def on_train_start(self) -> None:
        """Turn dropout on in the decoder, which Lightning does not see."""
        self.backbone.decoder.train()
        if self.settings.gradient_checkpointing:
            self._checkpoint_gradients()

    def on_validation_start(self) -> None:
        """Turn dropout off, and start counting."""
        self._was_training = self.backbone.decoder.training
        self._validation_totals: list[Tensor] = []
        self.backbone.decoder.eval()

    def validation_step(self, batch: ValidationBatch, batch_idx: int) -> None:
        """Score the batch's items from their own modality alone, and from both."""
        with self.backbone.lockstep():
            self._validation_totals.append(validation_totals(self.backbone, batch))

    def on_validation_epoch_end(self) -> None:
        """Log the validation loss, accuracy and distraction, over the items of all the processes."""
        totals = torch.stack(self._validation_totals).sum(0).to(self.backbone.device)
        process_group().all_reduce(totals)
        self.log_dict(validation_metrics(totals), batch_size=1, prog_bar=True)

    def on_validation_end(self) -> None:
        """Turn dropout on again if training goes on."""
        self.backbone.decoder.train(self._was_training)

    def training_step(self, step: TrainingBatch, batch_idx: int) -> None:
        """Take one optimiser step on the batch, in as many forward passes as fit on the device."""
        while True:
            losses = within_memory(lambda: self._backward(step), lambda: self._use_less_memory(step))
            process_group().all_reduce(losses, *(cast(Tensor, weight.grad) for weight in self.vector))
            if nn.utils.clip_grad_norm_(self.vector, self.settings.max_grad_norm).isfinite():
                break
            if self.loss_scale == 1:
                advice = "--dtype float32" if self.backbone.model.dtype == torch.float16 else "a lower --learning-rate"
                raise MogrError(f"training diverged at step {self.global_step + 1}: try {advice}")
            self.loss_scale /= 4
        optimizer: Any = self.optimizers()
        scheduler: Any = self.lr_schedulers()
        logged = {"loss": losses.sum(), **dict(zip(LOSSES, losses, strict=True))}
        self.log_dict({**logged, "learning_rate": optimizer.param_groups[0]["lr"]}, batch_size=step.size)
        optimizer.step()
        scheduler.step()

    def losses(self, step: TrainingBatch, batch: Batch, targets: Tensor) -> Tensor:
        """Return one forward pass's share of the step's weighted cross-entropy, KL and logit distance.

        A subclass that overrides this method trains with other losses. The step minimises the sum of the three.

        Args:
            step: The examples of the whole optimiser step.
            batch: The decoder's inputs for some of them, whose positions in the step are `batch.indices`.
            targets: [positions, d]: for the whole step, the states whose option logits are the target.
        """
        positions = [row for index in batch.indices for row in step.positions[index]]
        rows, tokens = (to_device(torch.tensor(each), targets.device) for each in (positions, step.tokens))
        states, head = reply_states(self.backbone, batch)[0], self.backbone.head
        tuned, base = self.backbone.log_probabilities(states), self.backbone.log_probabilities(step.references[rows])
        cross_entropy = -tuned[:, tokens].masked_fill(~step.is_answer[rows], -torch.inf).logsumexp(1)
        kl = (base.exp() * (base - tuned)).sum(-1)
        shifts = head.precise(states, step.tokens) - head.precise(targets[rows], step.tokens)
        distance = logit_distance(shifts, step.is_option[rows])
        return (torch.stack([cross_entropy, kl, distance], 1) * step.weights[rows]).sum(0) / step.size

    def _use_less_memory(self, step: TrainingBatch) -> None:
        """Smaller passes cost little time and checkpointing a third, so it waits until one prompt does not fit."""
        longest, total = max(map(len, step.prompts), default=0), sum(map(len, step.prompts))
        if min(self.pass_tokens, total) > longest:
            self.pass_tokens = max(longest, min(self.pass_tokens, total) // 2)
            console.print(f"The device ran out of memory, so a training pass now holds {self.pass_tokens:,} tokens.")
        elif not self.backbone.decoder.is_activation_checkpointing:
            console.print("The device has too little memory for one prompt, so gradient checkpointing is now on.")
            self._checkpoint_gradients()
            self.pass_tokens = self._usual_pass_tokens
        else:
            raise MogrError(f"the device has too little memory to train on {longest:,} tokens: {LESS_MEMORY}")

    def _backward(self, step: TrainingBatch) -> Tensor:
        self.vector.zero_grad()
        # With a seed for each step, neither resuming nor validation changes the dropout.
        torch.manual_seed(hash((self.settings.seed, self.global_step)) + process_group().rank)
        total = torch.zeros(len(LOSSES), device=self.backbone.device)
        targets = self._logit_targets(step)
        with self.backbone.lockstep():
            for batch in self.backbone.batches(step.prompts, max_tokens=self.pass_tokens):
                losses = self.losses(step, batch, targets)
                self.manual_backward(self.loss_scale * losses.sum())
                total += losses.detach()
                del losses  # An 8-bit layer keeps its inputs for as long as the graph lives.
        for weight in self.vector:
            if weight.grad is None:  # A process may have no item in this step.
                weight.grad = torch.zeros_like(weight)
            elif self.loss_scale != 1:
                weight.grad.div_(self.loss_scale)
        return total

    def _logit_targets(self, step: TrainingBatch) -> Tensor:
        """[positions, d]: the base model's states or, under self-distillation, the tuned model's as it is now."""
        if step.caption_free is None:
            return step.references
        targets = step.references.clone()
        self.backbone.decoder.eval()
        with self.backbone.lockstep():
            if step.caption_free:
                targets[list(step.caption_free)] = self.backbone.last_states(list(step.caption_free.values()))
        self.backbone.decoder.train()
        return targets

    def _checkpoint_gradients(self) -> None:
        # The reentrant kind gives no gradients behind frozen inputs.
        self.backbone.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.backbone.decoder.disable_input_require_grads()  # This kind has no use for that hook.
