"""The vector's loss and optimiser step."""

from typing import Any, cast

import lightning
import torch
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.models.adapter import Adapter
from mogr.models.batching import Batch
from mogr.models.memory import LESS_MEMORY, within_memory
from mogr.progress import console
from mogr.runs.processes import process_group
from mogr.runs.trainer import decayed
from mogr.vector.config import TrainingSettings
from mogr.vector.data_module import Step

LOSSES = ("cross_entropy", "kl", "logit_distance")
FLOAT16_LOSS_SCALE = 1024.0
"""Small gradients would round to zero in float16, so the loss is scaled up, and the gradients back down."""


def logit_distance(shift: Tensor) -> Tensor:
    """KL hardly sees a caption that narrows a sure answer's margin. This does, so every item teaches something."""
    return nn.functional.huber_loss(shift, shift.mean().expand_as(shift))


class VectorModule(lightning.LightningModule):
    """Its only parameters are the adapter's, so Lightning neither saves nor moves the frozen model."""

    def __init__(self, adapter: Adapter, settings: TrainingSettings) -> None:
        super().__init__()
        self.backbone = adapter.backbone
        self.settings = settings
        self.vector = nn.ParameterList(adapter.parameters())
        self.automatic_optimization = False  # A step takes as many passes as its tokens need.
        self.pass_tokens = self._usual_pass_tokens = max(1, self.backbone.batch_tokens // 2)
        self.loss_scale = FLOAT16_LOSS_SCALE if self.backbone.model.dtype == torch.float16 else 1.0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.vector, lr=cast(float, self.settings.learning_rate), fused=True)

    def on_train_start(self) -> None:
        self.backbone.decoder.train()
        if self.settings.gradient_checkpointing:
            self._checkpoint_gradients()

    def training_step(self, step: Step, _index: int) -> None:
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
        rate = cast(float, self.settings.learning_rate)
        optimizer.param_groups[0]["lr"] = decayed(rate, self.global_step, self.trainer.max_steps, self.settings.decay)
        optimizer.step()
        self.log_dict({"loss": losses.sum(), **dict(zip(LOSSES, losses, strict=True))}, batch_size=step.size)

    def losses(self, step: Step, batch: Batch, targets: Tensor) -> Tensor:
        """The batch's share of each of the step's weighted `LOSSES`. The first two are over the whole vocabulary."""
        indices = batch.indices
        states, ending = self._states(step, batch)
        tuned, base = self.backbone.log_probabilities(states), self.backbone.log_probabilities(step.anchors[indices])
        cross_entropy = nn.functional.nll_loss(tuned, step.answers[indices], reduction="none")
        cross_entropy = torch.cat([cross_entropy[:, None], ending], dim=1).mean(1)
        kl = (base.exp() * (base - tuned)).sum(-1)
        counts = [len(step.prompts[index].letter_ids) for index in indices]
        shifts = self.backbone.letter_logits(states, max(counts)) - self.backbone.letter_logits(targets, max(counts))
        distance = torch.stack([logit_distance(shift[:count]) for shift, count in zip(shifts, counts, strict=True)])
        return (torch.stack([cross_entropy, kl, distance], 1) * step.weights[indices]).sum(0) / step.size

    def _states(self, step: Step, batch: Batch) -> tuple[Tensor, Tensor]:
        """The states that predict the letter, [items, d], and the cross-entropy of each token that ends the turn."""
        if not (length := step.prompts[0].reply_length):
            states = self.backbone.forward(batch)
            return states, states.new_empty(len(states), 0)
        rows, columns = batch.last
        before_each = columns[:, None] + torch.arange(-length, 0, device=columns.device)
        states = self.backbone.forward(batch._replace(last=(rows[:, None], before_each)))
        ending = torch.stack([step.prompts[index].ids[-length:][1:] for index in batch.indices]).to(states.device)
        return states[:, 0], -self.backbone.log_probabilities(states[:, 1:]).gather(-1, ending[..., None])[..., 0]

    def _use_less_memory(self, step: Step) -> None:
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

    def _backward(self, step: Step) -> Tensor:
        for weight in self.vector:  # Not None, since a process may have no item in this step.
            weight.grad = torch.zeros_like(weight)
        torch.manual_seed(
            hash((self.settings.seed, self.global_step)) + process_group().rank
        )  # A rerun repeats the dropout.
        total = torch.zeros(len(LOSSES), device=self.backbone.device)
        targets = self._logit_targets(step)
        with self.backbone.lockstep():
            for batch in self.backbone.batches(step.prompts, max_tokens=self.pass_tokens):
                losses = self.losses(step, batch, targets[batch.indices])
                self.manual_backward(self.loss_scale * losses.sum())
                total += losses.detach()
        if self.loss_scale != 1:
            for weight in self.vector:
                cast(Tensor, weight.grad).div_(self.loss_scale)
        return total

    def _logit_targets(self, step: Step) -> Tensor:
        """[items, d]: the base model's states or, for an item with a twin, the tuned model's as it is now."""
        if step.twins is None:
            return step.anchors
        targets = step.anchors.clone()
        self.backbone.decoder.eval()
        with self.backbone.lockstep():
            if step.twins:
                targets[list(step.twins)] = self.backbone.last_states(list(step.twins.values()))
        self.backbone.decoder.train()
        return targets

    def _checkpoint_gradients(self) -> None:
        # The reentrant kind gives no gradients behind frozen inputs.
        self.backbone.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.backbone.decoder.disable_input_require_grads()  # This kind has no use for that hook.
