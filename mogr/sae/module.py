"""The Lightning module that trains a Top-K sparse autoencoder."""

import copy
import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from sae_lens import TopKSAE, TopKSAEConfig
from torch import Tensor
from torch.nn.functional import mse_loss

from mogr.errors import MogrError
from mogr.progress import console
from mogr.runs.processes import process_group
from mogr.runs.trainer import decayed
from mogr.sae import sparse
from mogr.sae.auxiliary import auxiliary_loss
from mogr.sae.config import DictionarySettings, SaeTrainSettings
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.examining import examine_saes
from mogr.sae.initialisation import initialise_sae
from mogr.sae.quality import QualityMeter
from mogr.sae.results import SaeMetrics
from mogr.sae.saving import measure_and_save

RATE_SCALE = 0.75
"""The default learning rate is this number divided by the square root of steps × width."""
DECAY_SHARE = 0.2
"""The learning rate falls to zero over this share of the steps."""
STEPS_BETWEEN_CHECKS = 25
"""How often the weights are checked for divergence. Each check makes the CPU wait for the GPU."""


class SaeModule(lightning.LightningModule):
    """Trains a Top-K sparse autoencoder (SAE) on batches of residuals, in any `lightning.Trainer`.

    The module takes residuals as they are, with shape [rows, width]. It centres and scales them itself, so that one
    learning rate suits any layer. The learning rate falls to zero over the last fifth of the Trainer's steps, so give
    the Trainer `max_steps` or `max_epochs`.

    Training logs `train/loss`, `train/fvu` and `train/dead`, and validation logs `val/fvu` and `val/alive`. FVU is the
    fraction of variance unexplained, and the other two are shares of the features.

    By default the gradients are derived by hand, which is several times faster than autograd. To train with another
    loss, override `loss` in a subclass, which then uses autograd. So does a Trainer with several devices, gradient
    accumulation or a precision other than 32 bits.

    Args:
        width: The number of dimensions of a residual, which `SaeDataModule.width` gives.
        k: How many features may be active for one row.
        expansion: The number of features, as a multiple of `width`.
        learning_rate: The learning rate before it decays. By default it is 0.75 / sqrt(steps × width).
        aux_weight: The weight of the auxiliary loss that revives dead features. 0.03 is usual, and 0 turns it off.
        dead_after: A feature counts as dead after this many batches without firing.
        autograd: Whether to use autograd even where the hand-derived gradients would do.
    """

    mean: Tensor
    scale: Tensor
    """The number by which centred residuals are divided. It is 0 until the module is initialised."""
    idle_steps: Tensor
    """For each feature, the number of batches since it last fired."""

    def __init__(
        self,
        width: int,
        *,
        k: int = DictionarySettings.k,
        expansion: int = DictionarySettings.expansion,
        learning_rate: float | None = DictionarySettings.learning_rate,
        aux_weight: float = DictionarySettings.aux_weight,
        dead_after: int = DictionarySettings.dead_after,
        autograd: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.settings = DictionarySettings(
            k=k, expansion=expansion, learning_rate=learning_rate, aux_weight=aux_weight, dead_after=dead_after
        )
        features = expansion * width
        if k > features:
            raise MogrError(f"k is {k}, and there are only {features} features: raise --expansion")
        self.sae = sparse.feature_major(TopKSAE(TopKSAEConfig(d_in=width, d_sae=features, k=k)))
        self.autograd = autograd
        self.peak_learning_rate = learning_rate
        self.steps_trained = 0
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(()))
        self.register_buffer("idle_steps", torch.zeros(features, dtype=torch.long))

    def loss(self, x: Tensor, reconstruction: Tensor, latents: Tensor) -> Tensor:
        """Return the loss of one batch, which is the mean squared error plus the weighted auxiliary loss.

        Override this method to train with another loss.

        Args:
            x: The centred and scaled residuals, with shape [rows, width].
            reconstruction: The SAE's reconstruction of `x`, with the same shape.
            latents: The activation of every feature, with shape [rows, features]. At most k in a row are not zero.
        """
        return mse_loss(reconstruction, x) + self._weighted_auxiliary_loss(x, (x - reconstruction).detach())

    def initialise(self, batches: Iterable[Tensor], seed: int = 0) -> None:
        """Choose the centring, the scaling and the first weights from the first few training batches.

        With a `SaeDataModule` this happens by itself. Call it before fitting on a data loader of your own.

        Args:
            batches: Batches of residuals, each with shape [rows, width].
            seed: Seeds the noise that is added to the first weights.
        """
        self.mean, self.scale = initialise_sae(self.sae, batches, seed)

    def standardise(self, residuals: Tensor) -> Tensor:
        """Return the residuals centred and scaled, as `self.sae` takes them during training."""
        return (residuals - self.mean).div_(self.scale)

    def trained_sae(self) -> TopKSAE:
        """Return a copy of the SAE that takes residuals as they are, with no centring or scaling."""
        sae = copy.deepcopy(self.sae)
        # Scaling both biases scales every activation alike, so the same features win and the decoder keeps its norm.
        sae.b_enc.data *= self.scale
        sae.b_dec.data = sae.b_dec.data * self.scale + self.mean
        return sae

    def save(self, folder: str | Path, data: SaeDataModule, *, load_model: bool = True) -> SaeMetrics:
        """Measure the SAE as `mogr sae train` does, write it to a folder with its page, and return the measurements.

        SAELens, `mogr intervene --sae` and `mogr sae release` all open that folder.

        Args:
            folder: Where to write the SAE, such as `my-saes/layer13`. An SAE that is already there is replaced.
            data: The data module that the SAE was trained on.
            load_model: Whether to load the model, for the loss recovered and the tokens that the features promote.
        """
        folder = Path(folder).expanduser()
        metrics, _ = measure_and_save(self.trained_sae(), data, folder, self.recipe())
        if data.writes:
            source = str(data.activations.folder)
            settings = SaeTrainSettings(**asdict(data.settings), activations=source, load_model=load_model)
            (metrics,), notes = examine_saes([folder], settings)
            for note in notes:
                console.print(note)
        return metrics

    def recipe(self) -> dict[str, Any]:
        """Return the training settings that are stored with the SAE."""
        recipe: dict[str, Any] = {"steps": self.steps_trained, "learning_rate": self.peak_learning_rate}
        recipe |= {name: getattr(self.settings, name) for name in ("k", "expansion", "aux_weight", "dead_after")}
        if self._overrides("loss"):
            recipe["loss"] = self.loss.__qualname__
        return recipe

    @property
    def dead(self) -> Tensor:
        """A mask over the features, which is true for those that have not fired for `dead_after` batches."""
        return self.idle_steps >= self.settings.dead_after

    @property
    def uses_autograd(self) -> bool:
        """Whether the gradients come from autograd. The hand-derived ones know only the default loss and Trainer."""
        if self.autograd or self._overrides("loss") or self._overrides("training_step"):
            return True
        trainer = self.trainer
        return trainer.world_size > 1 or trainer.accumulate_grad_batches > 1 or trainer.precision != "32-true"

    def setup(self, stage: str) -> None:
        """Initialise the module from the Trainer's `SaeDataModule`, unless that has been done."""
        if self.scale:
            return
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, SaeDataModule):
            raise MogrError("without a SaeDataModule, call the module's initialise(batches) before you fit it")
        self.initialise(data.training_batches(), data.settings.seed)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return AdamW without weight decay, and a scheduler that lowers its rate to zero over the last steps."""
        steps = self._total_steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise MogrError("the learning rate depends on the number of steps, so give the Trainer max_steps")
        self.peak_learning_rate = self.settings.learning_rate or RATE_SCALE / math.sqrt(steps * self.sae.cfg.d_in)
        optimizer = torch.optim.AdamW(self.parameters(), self.peak_learning_rate, weight_decay=0, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: decayed(1.0, step, steps, DECAY_SHARE))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: Tensor, batch_idx: int) -> Tensor:
        """Return this process's part of the batch's loss, and log the batch's measurements."""
        x, processes = self.standardise(batch), process_group()
        # Under `mogr sae train --devices`, every process is given the whole batch and works on a part of its rows.
        own = x.tensor_split(processes.count)[processes.rank]
        step = self._step_by_autograd if self.uses_autograd else self._step_by_hand
        loss, squared_error = step(own, len(own) / len(x))
        whole_loss = loss.detach().clone()
        processes.all_reduce(whole_loss, squared_error)
        fvu = squared_error / (x - x.mean(0)).norm() ** 2
        self.log_dict({"train/loss": whole_loss, "train/fvu": fvu, "train/dead": self.dead.float().mean()})
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Run autograd, unless the training step has already written the gradients by hand."""
        if self.uses_autograd:
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        """Clear the gradients for autograd. The hand-derived ones overwrite those of the last step instead."""
        if self.uses_autograd:
            super().optimizer_zero_grad(*args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Sum the gradients over mogr's processes, and remove the part that would change a decoder row's length."""
        process_group().all_reduce(*(weights.grad for weights in self.parameters() if weights.grad is not None))
        directions: Any = self.sae.W_dec
        for rows, gradients in zip(directions.detach().split(256), directions.grad.split(256), strict=True):
            gradients.addcmul_(rows, (rows * gradients).sum(1, keepdim=True), value=-1)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Take the optimiser's step, and bring the decoder's rows back to unit length."""
        super().optimizer_step(*args, **kwargs)
        directions = self.sae.W_dec.data
        directions /= directions.norm(dim=1, keepdim=True)
        self.steps_trained += 1
        steps_left = self._total_steps - self.global_step - 1
        if steps_left % STEPS_BETWEEN_CHECKS == 0 and not directions.sum().isfinite():
            raise MogrError(f"training diverged by step {self.steps_trained}: try a lower --learning-rate")

    def on_validation_epoch_start(self) -> None:
        """Start a new measurement of the held-out rows."""
        self._meter = QualityMeter(self.sae)

    def validation_step(self, batch: Tensor, batch_idx: int) -> None:
        """Add a batch of held-out rows to the measurement."""
        with torch.autocast(self.device.type, enabled=False):
            self._meter.update(self.standardise(batch))

    def on_validation_epoch_end(self) -> None:
        """Log the held-out FVU and alive fraction. Neither is a mean over batches, so both are computed only now."""
        quality = self._meter.compute()
        self.log("val/alive", quality.alive, sync_dist=True)
        if quality.fvu is not None:
            self.log("val/fvu", quality.fvu, prog_bar=True, sync_dist=True)

    def get_extra_state(self) -> Tensor:
        """Put the steps and the learning rate into the state dict, so that a reloaded module can still `save` them."""
        return torch.tensor([self.steps_trained, self.peak_learning_rate or 0], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore what `get_extra_state` returned."""
        self.steps_trained, self.peak_learning_rate = int(state[0]), float(state[1]) or None

    def _step_by_autograd(self, x: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Return the loss, weighted by these rows' share of the batch, and their squared error."""
        latents = self.sae.encode(x)
        reconstruction = self.sae.decode(latents)
        self._count_idle_steps(latents.detach().sum(0))
        return share * self.loss(x, reconstruction, latents), (x - reconstruction.detach()).norm() ** 2

    def _step_by_hand(self, x: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Return the same as `_step_by_autograd`, and write that loss's gradients into the parameters."""
        reconstruction, activations, top = sparse.reconstruct(self.sae, x)
        error = x - reconstruction
        self._count_idle_steps(top.total(activations))
        sparse.backward(self.sae, x, activations, top, error * (-2 * share / x.numel()))
        auxiliary = share * self._weighted_auxiliary_loss(x, error)
        if auxiliary.requires_grad:
            auxiliary.backward()
        squared_error = error.norm() ** 2
        return share * squared_error / x.numel() + auxiliary.detach(), squared_error

    def _count_idle_steps(self, usage: Tensor) -> None:
        process_group().all_reduce(usage)
        usage = self.trainer.strategy.reduce(usage, reduce_op="sum")
        self.idle_steps.add_(1).masked_fill_(usage > 0, 0)

    def _weighted_auxiliary_loss(self, x: Tensor, error: Tensor) -> Tensor:
        if self.settings.aux_weight:
            return self.settings.aux_weight * auxiliary_loss(self.sae, x, error, self.dead)
        return x.new_zeros(())

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(SaeModule, method)
