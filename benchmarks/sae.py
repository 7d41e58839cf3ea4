"""An SAE's whole training step beside sparsify's and SAELens's, and the held-out FVU that each reaches."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import lightning
import numpy as np
import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer
from torch import Tensor

import mogr
from benchmarks.roofline import rate as machine_rate
from benchmarks.timing import Cost, Timing
from mogr.models.devices import pick_device
from mogr.report.cells import Number
from mogr.report.page import Report, Table
from mogr.runs.trainer import fit
from mogr.sae.config import DictionarySettings
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.module import SaeModule

DEVICE = pick_device()
PAPER = DictionarySettings()
WARM_STEPS, TIMED_STEPS = 2, 3
LAYER, FIT_STEPS, FIT_BATCH = 13, 100, 1024
RATES = (None, 1e-3, 3e-3, 3e-2)
"""Each trainer's own default, and others for it to do better with."""

Reconstruct = Callable[[Tensor], Tensor]


class Feed(lightning.LightningDataModule):
    """Gives every trainer the same batches, and notes when each one is asked for."""

    def __init__(self, batches: list[Tensor]) -> None:
        super().__init__()
        self.batches, self.width = batches, batches[0].shape[1]
        self.times: list[float] = []

    def train_dataloader(self) -> Iterator[Tensor]:
        for batch in self.batches:
            on_device = batch.to(DEVICE)
            on_device[0, 0].item()  # Waits for the device to finish the last step.
            self.times.append(time.perf_counter())
            yield on_device


def train_mogr(feed: Feed, rate: float | None = None) -> Reconstruct:
    module = SaeModule(feed.width, learning_rate=rate)
    module.initialise(feed.batches)
    fit(module, feed, steps=len(feed.batches), device=DEVICE)
    return module.trained_sae()


def train_sparsify(feed: Feed, rate: float | None = None) -> Reconstruct:
    """The step of sparsify's trainer, with its default optimiser. The trainer itself insists on a language model."""
    os.environ["SPARSIFY_DISABLE_TRITON"] = str(int(DEVICE.type != "cuda"))
    from schedulefree import ScheduleFreeWrapper
    from sparsify import SparseCoder, SparseCoderConfig
    from sparsify.sign_sgd import SignSGD

    sae = SparseCoder(feed.width, SparseCoderConfig(expansion_factor=PAPER.expansion, k=PAPER.k), DEVICE)
    sae.b_dec.data = feed.batches[0].mean(0).to(DEVICE)
    signum = SignSGD(sae.parameters(), rate or 5e-3 / (sae.num_latents / 2**14) ** 0.5)
    optimizer = ScheduleFreeWrapper(signum, momentum=0.95)
    optimizer.train()
    for batch in feed.train_dataloader():
        sae.set_decoder_norm_to_unit_norm()
        sae(batch).fvu.backward()
        sae.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        optimizer.zero_grad()
    optimizer.eval()
    return lambda x: sae(x).sae_out


def train_saelens(feed: Feed, rate: float | None = None) -> Reconstruct:
    """Without its auxiliary loss, like the others, and with mogr's decay of the learning rate."""
    steps, size = len(feed.batches), len(feed.batches[0])
    shape = {"d_in": feed.width, "d_sae": PAPER.expansion * feed.width, "k": PAPER.k, "device": str(DEVICE)}
    sae = TopKTrainingSAE(TopKTrainingSAEConfig(**shape, aux_loss_coefficient=0, use_sparse_activations=True))
    config = SAETrainerConfig(steps * size, size, rate or 3e-4, 0, lr_decay_steps=steps // 5, device=str(DEVICE))
    trainer = SAETrainer(config, sae, feed.train_dataloader())
    for batch in trainer.data_provider:
        trainer.step(batch)
    return sae


TRAINERS = {"mogr": train_mogr, "sparsify": train_sparsify, "SAELens": train_saelens}
BASELINES = ("sparsify", "SAELens")


def step_seconds(train: Callable[[Feed], Reconstruct], width: int) -> float:
    feed = Feed([torch.randn(PAPER.batch_size, width) for _ in range(WARM_STEPS + TIMED_STEPS + 1)])
    train(feed)
    return median(np.diff(feed.times)[WARM_STEPS:].tolist())


def held_out_fvu(train: Callable[[Feed, float | None], Reconstruct], data: SaeDataModule, rate: float | None) -> float:
    batches = list(islice(data.training_batches(), FIT_STEPS))
    mean = batches[0].mean(0)
    scale = (batches[0] - mean).square().mean().sqrt()
    torch.manual_seed(0)
    reconstruct = train(Feed([(batch - mean) / scale for batch in batches]), rate)
    x = ((torch.cat(list(data.held_out_batches())) - mean) / scale).to(DEVICE)
    with torch.no_grad():
        return float((reconstruct(x) - x).square().sum() / (x - x.mean(0)).square().sum())


def speed() -> list[Timing]:
    timings = []
    for width in (576, 2048):
        seconds = {name: step_seconds(train, width) for name, train in TRAINERS.items()}
        job = f"a step of {PAPER.batch_size:,} rows, d_model {width:,}"
        encoder = 2 * PAPER.batch_size * width * PAPER.expansion * width  # The one product that must be dense.
        own = Cost(seconds["mogr"], encoder / machine_rate(torch.float32))
        timings += [Timing(job, own, baseline, seconds[baseline]) for baseline in BASELINES]
    return timings


def fit_table(shared: Path) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        mogr.sae_collect(data=shared / "data/coco/photos.jsonl", layers=[LAYER], positions="all", out=folder)
        data = SaeDataModule(folder, LAYER, batch_size=FIT_BATCH)
        fvus = [
            [name, *(Number(held_out_fvu(train, data, rate), ".3f") for rate in RATES)]
            for name, train in TRAINERS.items()
        ]
    title = f"Held-out FVU after {FIT_STEPS} steps of {FIT_BATCH:,} rows, SmolVLM-256M layer {LAYER}"
    return Table(title, ["trainer", *(f"rate {rate or 'by default'}" for rate in RATES)], fvus)


def run(shared: Path) -> list[Timing]:
    Report("", [fit_table(shared)]).print()
    return speed()
