"""An SAE's loss and optimiser step."""

import math
from typing import Any

import lightning
import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.errors import MogrError
from mogr.runs.processes import process_group
from mogr.runs.trainer import decayed
from mogr.sae.config import DictionarySettings
from mogr.sae.quality import measure_quality
from mogr.sae.sparse import backward, feature_major, reconstruct

RATE_SCALE = 0.75
DECAY_SHARE = 0.2
"""The learning rate falls to zero over this share of the steps."""
HELD_OUT_CHECKS = 20


class SaeModule(lightning.LightningModule):
    """Trains `sae` in place, on rows of about unit variance. `held_out` is a few such rows, for the curve."""

    idle_steps: Tensor
    curves: Tensor

    def __init__(self, sae: TopKSAE, settings: DictionarySettings, steps: int, held_out: Tensor | None = None) -> None:
        super().__init__()
        self.sae = feature_major(sae)
        self.settings = settings
        self.steps = steps
        self.learning_rate = settings.learning_rate or RATE_SCALE / math.sqrt(steps * sae.cfg.d_in)
        self.held_out = held_out
        self.automatic_optimization = False  # The gradients are written by hand.
        self.register_buffer("idle_steps", torch.zeros(sae.cfg.d_sae, dtype=torch.long))
        # A row a step: the batch's FVU, the share of dead features, and now and then the held-out FVU.
        self.register_buffer("curves", torch.full((steps, 3), torch.nan))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0, fused=True)

    def training_step(self, x: Tensor, _index: int) -> None:
        self.set_gradients(x)
        optimizer: Any = self.optimizers()
        optimizer.param_groups[0]["lr"] = decayed(self.learning_rate, self.global_step, self.steps, DECAY_SHARE)
        directions: Any = self.sae.W_dec
        for rows, gradients in zip(directions.detach().split(256), directions.grad.split(256), strict=True):
            gradients.addcmul_(rows, (rows * gradients).sum(1, keepdim=True), value=-1)  # Only turn them.
        optimizer.step()
        directions.data /= directions.data.norm(dim=1, keepdim=True)

    def set_gradients(self, x: Tensor) -> None:
        """Those of the mean squared error, plus the auxiliary loss. Each process takes a part of the rows."""
        team = process_group()
        own = x.tensor_split(team.count)[team.rank]
        reconstruction, activations, choice = reconstruct(self.sae, own)
        error = own - reconstruction
        usage, squared_error = choice.total(activations), error.norm() ** 2
        team.all_reduce(usage, squared_error)
        self.idle_steps.add_(1).masked_fill_(usage > 0, 0)
        dead = self.idle_steps >= self.settings.dead_after
        fvu = squared_error / (x - x.mean(0)).norm() ** 2
        self.curves[self.global_step, :2] = torch.stack([fvu, dead.float().mean()])
        backward(self.sae, own, activations, choice, error * (-2 / x.numel()))
        if self.settings.aux_weight and dead.any():
            (self.settings.aux_weight * len(own) / len(x) * auxiliary_loss(self.sae, own, error, dead)).backward()
        team.all_reduce(*(parameter.grad for parameter in self.parameters() if parameter.grad is not None))

    def on_train_batch_end(self, *_: Any) -> None:
        if (self.steps - self.global_step) % max(10, self.steps // HELD_OUT_CHECKS):
            return
        if not self.sae.W_dec.sum().isfinite():
            raise MogrError(f"training diverged by step {self.global_step}: try a lower --learning-rate")
        if self.held_out is not None and (fvu := measure_quality(self.sae, [self.held_out]).fvu) is not None:
            self.curves[self.global_step - 1, 2] = fvu


def auxiliary_loss(sae: TopKSAE, x: Tensor, error: Tensor, dead: Tensor) -> Tensor:
    """How badly the top d / 2 dead features explain `error` (Gao et al. 2024, appendix A.2).

    `error` has b_dec in it already. There is no ReLU, which would leave a feature that is always negative dead.
    """
    usual = max(1, x.shape[1] // 2)
    k = min(usual, int(dead.sum()))
    scores = (x - sae.b_dec) @ sae.W_enc.T[dead].T + sae.b_enc[dead]
    codes = torch.zeros_like(scores).scatter(1, *reversed(scores.topk(k, sorted=False)))
    return k / usual * torch.nn.functional.mse_loss(codes @ sae.W_dec[dead], error)
