"""The public modules, in a Trainer that mogr did not set up."""

import csv
from dataclasses import replace

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import mogr
from mogr.data.splits import question_keys
from mogr.models.adapter import StoredAdapter
from mogr.vector.config import TrainingSettings
from mogr.vector.data_module import VectorDataModule
from mogr.vector.module import VectorModule
from mogr.vector.training import train
from tests.plain import mixed_items, picture, plain_inputs, question

QUICK = {"rank": 2, "epochs": 2, "batch_size": 2, "learning_rate": 1e-2}
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
BARE = QUIET | {"logger": False, "enable_checkpointing": False}
VALIDATION = [question(f"v{number}", image=picture(20, 20, number), correct_index=number % 3) for number in range(3)]


@pytest.fixture
def modules(tiny):
    """Makes a module and its data module, and takes the adapter of the one before out of the shared backbone."""
    made = []

    def make(val_items=VALIDATION, **settings):
        if made:
            made.pop().adapter.remove()
        made.append(VectorModule(tiny, **QUICK | settings))
        return made[0], VectorDataModule(made[0], mixed_items(), val_items)

    yield make
    tiny.decoder.eval()
    made.pop().adapter.remove()


def test_a_users_trainer_with_its_callbacks_and_logger_trains_what_train_vector_does(tiny, modules, tmp_path):
    expected = train(tiny, mixed_items(), TrainingSettings(**QUICK))
    module, data = modules()
    best = ModelCheckpoint(tmp_path / "best", monitor="val_loss")
    callbacks = [EarlyStopping("val_loss", patience=5), LearningRateMonitor(), best]
    trainer = lightning.Trainer(max_epochs=2, callbacks=callbacks, logger=CSVLogger(tmp_path, name=""), **QUIET)
    trainer.validate(module, data, verbose=False)
    trainer.fit(module, data)

    module.save_adapter(tmp_path / "adapter")
    saved = StoredAdapter.read(tmp_path / "adapter")
    assert saved.digest == expected.digest and set(saved.metadata["questions"]) == set(question_keys(mixed_items()))
    assert not tiny.decoder.training
    with pytest.raises(mogr.MogrError, match="already holds files"):
        module.save_adapter(tmp_path)

    rows = list(csv.DictReader((tmp_path / "version_0/metrics.csv").read_text().splitlines()))
    for name in ("lr-AdamW", "learning_rate"):
        assert [float(row[name]) for row in rows if row[name]] == pytest.approx([0.01, 0.01, 0.01, 0.005])
    _, *losses = (float(row["val_loss"]) for row in rows if row["val_loss"])
    assert len(losses) == 2 and best.best_model_score == pytest.approx(min(losses))
    (again,) = trainer.validate(module, data, ckpt_path="best", verbose=False)
    assert again["val_loss"] == pytest.approx(min(losses))

    weights = torch.load(best.best_model_path, weights_only=True)["state_dict"]
    assert sum(map(torch.numel, weights.values())) == sum(map(torch.numel, expected.weights.values()))


def test_a_checkpoint_loads_with_its_settings(tiny, tmp_path):
    expected = train(tiny, mixed_items(), TrainingSettings(**QUICK), checkpoint=tmp_path / "last.ckpt")
    module = VectorModule.load_from_checkpoint(tmp_path / "last.ckpt", backbone=tiny)
    found = module.stored_adapter()
    module.adapter.remove()
    assert (found.digest, found.metadata) == (expected.digest, expected.metadata)


def test_early_stopping_ends_a_run_that_learns_nothing(modules):
    trainer = lightning.Trainer(max_epochs=9, callbacks=[EarlyStopping("val_loss", patience=2)], **BARE)
    trainer.fit(*modules(learning_rate=0))
    assert trainer.global_step == 6  # Past the two epochs that were planned, they are repeated.


def test_a_users_checkpoint_resumes_its_own_steps_and_no_others(modules, tmp_path):
    module, data = modules()
    every_epoch = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    lightning.Trainer(max_epochs=2, callbacks=[every_epoch], logger=False, **QUIET).fit(module, data)
    expected = module.stored_adapter().digest
    module, data = modules()
    lightning.Trainer(max_epochs=2, **BARE).fit(module, data, ckpt_path=tmp_path / "epoch=0.ckpt")
    assert module.stored_adapter().digest == expected
    with pytest.raises(mogr.MogrError, match="other training items or settings"):
        lightning.Trainer(max_epochs=2, **BARE).fit(*modules(seed=1), ckpt_path=tmp_path / "epoch=0.ckpt")


def test_validation_logs_what_scoring_measures(tiny, modules):
    drafts = [
        question(
            str(n),
            image=picture(20, 20, n // 2),
            options=tuple("abcdefghijklmnopqrstuvwxyz")[: 26 - n % 3],
            caption=f"{n * 7919} ! " * (30 if n % 2 else 1),
            label="text" if n % 5 == 4 else "vision",
        )
        for n in range(18)  # More than one batch.
    ]
    alone = [mogr.score(tiny, [item], [item.label[0]])[0].predicted for item in drafts]
    items = [replace(item, correct_index=alone[n] if n > 2 else int(not alone[n])) for n, item in enumerate(drafts)]
    both, losses = mogr.score(tiny, items, ["vt"]), []
    for item, row in zip(items, both, strict=True):
        with torch.no_grad():
            logits = tiny.model(
                **plain_inputs(tiny.template.processor, row.prompt, images=[[item.image.load()]])
            ).logits
        losses.append(-float(logits[0, -1].log_softmax(-1)[row.token_ids[item.correct_index]]))
    distracted = sum(not row.correct for row in both[3:])
    assert 0 < distracted < 15

    (logged,) = lightning.Trainer(**BARE).validate(*modules([*items, question(caption=None)]), verbose=False)
    expected = {"val_loss": sum(losses) / 18, "val_accuracy": 15 / 18, "val_distraction": distracted / 15}
    assert logged == pytest.approx(expected, rel=1e-4)


def test_what_would_train_or_validate_something_else_is_refused(modules):
    with pytest.raises(mogr.MogrError, match="add_captions"):
        modules([question(caption=None)])
    with pytest.raises(mogr.MogrError, match="dtype="):
        lightning.Trainer(max_epochs=1, precision="bf16-mixed", **BARE).fit(*modules())
