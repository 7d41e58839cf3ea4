"""The vector's loss and optimiser step."""

from typing import Any, cast

import lightning
import torch
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.models.adapter import Adapter
from mogr.progress import console
from mogr.vector.data_module import Step
from mogr.vector.settings import TrainingSettings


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
        if not nn.utils.clip_grad_norm_(self.vector, self.settings.max_grad_norm).isfinite():
            raise MogrError(f"training diverged at step {self.global_step + 1}: try a lower --learning-rate")
        optimizer: Any = self.optimizers()
        optimizer.step()
        self.log_dict({"loss": losses.sum(), "cross_entropy": losses[0], "kl": losses[1]}, batch_size=len(step.prompts))

    def losses(self, step: Step, indices: list[int], states: Tensor) -> Tensor:
        """These items' share of the step's weighted cross-entropy and KL, both over the whole vocabulary."""
        tuned = self.backbone.log_probabilities(states)
        base = self.backbone.log_probabilities(step.anchors[indices])
        cross_entropy = nn.functional.nll_loss(tuned, step.answers[indices], reduction="none")
        kl = (base.exp() * (base - tuned)).sum(-1)
        shares = [cross_entropy @ step.answer_weights[indices], kl @ step.kl_weights[indices]]
        return torch.stack(shares) / len(step.prompts)

    def _backward_within_memory(self, step: Step) -> Tensor:
        try:
            return self._backward(step)
        except torch.OutOfMemoryError:
            if self.backbone.decoder.is_activation_checkpointing:
                raise
        console.print("The device ran out of memory, so gradient checkpointing is now on.")
        self._checkpoint_gradients()
        return self._backward(step)

    def _backward(self, step: Step) -> Tensor:
        self.zero_grad()
        torch.manual_seed(hash((self.settings.seed, self.global_step)))  # A resumed run repeats the same dropout.
        total = torch.zeros(2, device=self.backbone.device)
        for batch in self.backbone.batches(step.prompts, max_tokens=max(1, self.backbone.batch_tokens // 2)):
            losses = self.losses(step, batch.indices, self.backbone.forward(batch))
            self.manual_backward(losses.sum())
            total += losses.detach()
        return total

    def _checkpoint_gradients(self) -> None:
        # The reentrant kind gives no gradients behind frozen inputs.
        self.backbone.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.backbone.decoder.disable_input_require_grads()  # This kind has no use for that hook.
