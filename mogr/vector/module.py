"""The vector's loss and optimiser step."""

from contextlib import suppress
from typing import Any, cast

import lightning
import torch
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.fitting import decayed
from mogr.models.adapter import Adapter
from mogr.progress import console
from mogr.ranks import ranks
from mogr.vector.data_module import Step
from mogr.vector.settings import TrainingSettings

LOSSES = ("cross_entropy", "kl", "logit_distance")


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

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.vector, lr=cast(float, self.settings.learning_rate), fused=True)

    def on_train_start(self) -> None:
        self.backbone.decoder.train()
        if self.settings.gradient_checkpointing:
            self._checkpoint_gradients()

    def training_step(self, step: Step, _index: int) -> None:
        losses = self._backward_within_memory(step)
        ranks().add_up(losses, *(cast(Tensor, weight.grad) for weight in self.vector))
        if not nn.utils.clip_grad_norm_(self.vector, self.settings.max_grad_norm).isfinite():
            raise MogrError(f"training diverged at step {self.global_step + 1}: try a lower --learning-rate")
        optimizer: Any = self.optimizers()
        rate = cast(float, self.settings.learning_rate)
        optimizer.param_groups[0]["lr"] = decayed(rate, self.global_step, self.trainer.max_steps, self.settings.decay)
        optimizer.step()
        self.log_dict({"loss": losses.sum(), **dict(zip(LOSSES, losses, strict=True))}, batch_size=step.size)

    def losses(self, step: Step, indices: list[int], states: Tensor, targets: Tensor) -> Tensor:
        """These items' share of each of the step's weighted `LOSSES`. The first two are over the whole vocabulary."""
        tuned, base = self.backbone.log_probabilities(states), self.backbone.log_probabilities(step.anchors[indices])
        cross_entropy = nn.functional.nll_loss(tuned, step.answers[indices], reduction="none")
        kl = (base.exp() * (base - tuned)).sum(-1)
        counts = [len(step.prompts[index].letter_ids) for index in indices]
        shifts = self.backbone.letter_logits(states, max(counts)) - self.backbone.letter_logits(targets, max(counts))
        distance = torch.stack([logit_distance(shift[:count]) for shift, count in zip(shifts, counts, strict=True)])
        return (torch.stack([cross_entropy, kl, distance], 1) * step.weights[indices]).sum(0) / step.size

    def _backward_within_memory(self, step: Step) -> Tensor:
        while True:
            with suppress(torch.OutOfMemoryError):
                return self._backward(step)
            if self.backbone.decoder.is_activation_checkpointing:
                self.backbone.halve_batches(step.prompts)
            else:
                console.print("The device ran out of memory, so gradient checkpointing is now on.")
                self._checkpoint_gradients()

    def _backward(self, step: Step) -> Tensor:
        for weight in self.vector:  # Not None, since a process may have no item in this step.
            weight.grad = torch.zeros_like(weight)
        torch.manual_seed(hash((self.settings.seed, self.global_step)) + ranks().rank)  # A rerun repeats the dropout.
        total = torch.zeros(len(LOSSES), device=self.backbone.device)
        targets = self._logit_targets(step)
        with self.backbone.in_step():
            for batch in self.backbone.batches(step.prompts, max_tokens=max(1, self.backbone.batch_tokens // 2)):
                losses = self.losses(step, batch.indices, self.backbone.forward(batch), targets[batch.indices])
                self.manual_backward(losses.sum())
                total += losses.detach()
        return total

    def _logit_targets(self, step: Step) -> Tensor:
        """[items, d]: the base model's states or, for an item with a twin, the tuned model's as it is now."""
        if step.twins is None:
            return step.anchors
        targets = step.anchors.clone()
        self.backbone.decoder.eval()
        with self.backbone.in_step():
            if step.twins:
                targets[list(step.twins)] = self.backbone.last_states(list(step.twins.values()))
        self.backbone.decoder.train()
        return targets

    def _checkpoint_gradients(self) -> None:
        # The reentrant kind gives no gradients behind frozen inputs.
        self.backbone.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.backbone.decoder.disable_input_require_grads()  # This kind has no use for that hook.
