"""The SAE's modules in a Trainer of the user's own."""

import csv
import json
import subprocess
import sys

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.testing import assert_close
from torch.utils.data import DataLoader

import mogr
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.module import SaeModule
from mogr.sae.stored import StoredSae

SHAPE = {"k": 2, "expansion": 4, "aux_weight": 0.1, "dead_after": 2}


@pytest.fixture
def folder(store):
    """Each row mixes two of twelve directions, so there is something to learn."""
    torch.manual_seed(0)
    directions, used = torch.randn(12, 8), torch.rand(200, 12).topk(2).indices
    return store(3 * (torch.rand(200, 2, 1) * directions[used]).sum(1) + 5).folder


@pytest.fixture
def data(folder):
    """An epoch has five steps."""
    return SaeDataModule(folder, 3, batch_size=36, seed=1)


def trainer(**given):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", enable_checkpointing="callbacks" in given, **quiet | given)


def logged(path, name):
    return [float(row[name]) for row in csv.DictReader(path.read_text().splitlines()) if row[name]]


def test_a_users_trainer_logs_validates_and_trains_the_commands_sae(data, folder, tmp_path):
    module, best = SaeModule(data.width, **SHAPE), ModelCheckpoint(tmp_path / "best", monitor="val/fvu")
    callbacks, logger = [best, LearningRateMonitor()], CSVLogger(tmp_path, name="logs")
    trainer(max_epochs=4, callbacks=callbacks, logger=logger, log_every_n_steps=1).fit(module, data)
    metrics, log = module.save(tmp_path / "mine/layer3", data), tmp_path / "logs/version_0/metrics.csv"

    peak = 0.75 / (20 * 8) ** 0.5
    assert logged(log, "lr-AdamW") == pytest.approx([peak] * 17 + [0.75 * peak, 0.5 * peak, 0.25 * peak])
    assert [len(logged(log, f"train/{name}")) for name in ("loss", "fvu", "dead")] == [20] * 3
    fvus = logged(log, "val/fvu")
    assert len(fvus) == 4 and fvus[-1] == pytest.approx(metrics.fvu, rel=1e-4)
    assert logged(log, "val/alive")[-1] == pytest.approx(metrics.alive)
    losses = logged(log, "train/loss")
    assert sum(losses[-5:]) < sum(losses[:5])
    assert best.best_model_score == pytest.approx(min(fvus))

    result = mogr.sae_train(activations=folder, batch_size=36, seed=1, steps=20, out=tmp_path / "command", **SHAPE)
    assert result.layers[3] == metrics
    for name in ("sae_weights.safetensors", "cfg.json"):
        assert (tmp_path / "mine/layer3" / name).read_bytes() == (tmp_path / "command/layer3" / name).read_bytes()


@pytest.mark.parametrize("step", [5, 7])
def test_a_users_checkpoint_resumes_and_loads(data, tmp_path, step):
    whole, resumed = (SaeModule(data.width, **SHAPE) for _ in range(2))
    every_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer(max_steps=12, callbacks=[every_step]).fit(whole, data)
    trainer(max_steps=12).fit(resumed, data, ckpt_path=tmp_path / f"step={step}.ckpt")
    loaded = SaeModule.load_from_checkpoint(tmp_path / "step=12.ckpt", weights_only=True)
    for other in (resumed, loaded):
        assert_close(other.state_dict(), whole.state_dict(), atol=0, rtol=0)
        assert other.recipe() == whole.recipe()


class WithL1(SaeModule):
    def loss(self, x, reconstruction, latents):
        return super().loss(x, reconstruction, latents) + latents.sum(1).mean()


def test_a_subclass_trains_with_its_own_loss_and_records_it(data, tmp_path):
    x, activity = next(data.held_out_batches()), []
    for module in (SaeModule(data.width, **SHAPE), WithL1(data.width, **SHAPE)):
        trainer(max_steps=30).fit(module, data)
        module.save(tmp_path / "layer3", data)
        stored = StoredSae.read(tmp_path / "layer3")
        activity.append(stored.sae.encode(x).sum())
    assert activity[1] < activity[0] / 2 and stored.metadata["training"]["loss"] == "WithL1.loss"


def test_accumulating_two_half_batches_equals_one_whole_batch():
    rows, weights = torch.randn(128, 8, generator=torch.Generator().manual_seed(0)), []
    for parts in (1, 2):
        module = SaeModule(8, k=2, expansion=4)
        module.initialise([rows])
        loader = DataLoader(rows, batch_size=32 // parts)
        trainer(max_epochs=1, accumulate_grad_batches=parts, limit_val_batches=0).fit(module, loader)
        weights.append(module.sae.state_dict())
    assert_close(*weights, atol=1e-4, rtol=1e-4)


TWO_DEVICES = """
import lightning
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.module import SaeModule

data = SaeDataModule("activations", 3, batch_size=36, seed=1)
module = SaeModule(data.width, **{shape})
lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", max_steps=12).fit(module, data)
module.save("layer3", data)
"""


def test_two_devices_train_the_same_sae_as_one(data, tmp_path):
    subprocess.run([sys.executable, "-c", TWO_DEVICES.format(shape=SHAPE)], cwd=tmp_path, check=True, timeout=200)
    module = SaeModule(data.width, **SHAPE)
    trainer(max_steps=12).fit(module, data)
    stored = StoredSae.read(tmp_path / "layer3")
    assert_close(stored.sae.state_dict(), module.trained_sae().state_dict(), atol=1e-3, rtol=1e-3)
    assert module.recipe().items() <= stored.metadata["training"].items()


def test_mixed_precision_and_gradient_clipping_train(data):
    for given in ({"precision": "bf16-mixed"}, {"gradient_clip_val": 0.1}):
        module, own = SaeModule(data.width, learning_rate=0.01, **SHAPE), trainer(max_steps=40, **given)
        before = own.validate(module, data, verbose=False)[0]["val/fvu"]
        own.fit(module, data)
        assert own.callback_metrics["val/fvu"] < 0.9 * before


def test_what_a_trainer_cannot_do_is_explained(data, folder):
    with pytest.raises(mogr.MogrError, match="initialise"):
        trainer(max_steps=1).fit(SaeModule(8), DataLoader(torch.randn(9, 8)))
    with pytest.raises(mogr.MogrError, match="give the Trainer max_steps"):
        trainer(max_epochs=-1).fit(SaeModule(8), data)
    with pytest.raises(mogr.MogrError, match=r"shape \[rows, 9\]"):
        trainer(max_steps=1).fit(SaeModule(9), data)
    with pytest.raises(mogr.MogrError, match=r"holds layers \[3\], and not 4"):
        SaeDataModule(folder, 4)


def test_the_command_logs_each_layer_and_opens_with_its_finding(folder, tmp_path, capsys):
    given = {"activations": folder, "steps": 8, "k": 2, "out": tmp_path / "out"}
    metrics, log = mogr.sae_train(**given).layers[3], tmp_path / "out/logs/layer3/version_0/metrics.csv"
    assert len(logged(log, "train/loss")) == 8 and logged(log, "val/fvu")[-1] == pytest.approx(metrics.fvu, rel=1e-4)
    assert f"(FVU) is {metrics.fvu:.1%} at layer 3." in capsys.readouterr().out
    training, dead, held_out = json.loads((tmp_path / "out/.progress/layer3.json").read_text())["curves"]
    assert training == pytest.approx(logged(log, "train/fvu")) and dead == logged(log, "train/dead")
    assert held_out[1::2] == pytest.approx(logged(log, "val/fvu"))
    mogr.sae_train(**given, logger="none", overwrite=True)
    assert not list((tmp_path / "out").rglob("*.csv"))
