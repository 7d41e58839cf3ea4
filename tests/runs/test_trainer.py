from pathlib import Path

import lightning
import pytest
import torch

from mogr.runs.processes import ProcessGroup, in_process_group
from mogr.runs.trainer import fit

CPU = torch.device("cpu")


class Counter(lightning.LightningModule):
    """Its weight counts its steps."""

    def __init__(self, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.automatic_optimization = False
        self.fails_at, self.trained, self.validated = fails_at, [], []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)

    def training_step(self, batch, _index):
        if self.global_step == self.fails_at:
            raise InterruptedError
        self.trained.append(batch)
        self.weight.grad = -torch.ones(())
        self.optimizers().step()

    def validation_step(self, _batch, _index):
        self.validated.append(self.global_step)


class Numbers(lightning.LightningDataModule):
    def train_dataloader(self):
        yield from range(self.trainer.global_step, 1000)

    def val_dataloader(self):
        return range(1)


@pytest.mark.parametrize(("steps", "validated"), [(1, [1]), (8, [2, 4, 6, 8]), (10, [3, 6, 9, 10])])
def test_a_run_is_validated_a_few_times_and_at_its_end(steps, validated):
    module = Counter()
    fit(module, Numbers(), steps=steps, device=CPU)
    assert module.validated == validated and module.weight == steps


@pytest.mark.parametrize(("seconds", "fails_at", "first"), [(0, 3, 3), (0, 4, 4), (3600, 4, 0), (3600, None, 10)])
def test_a_run_resumes_from_its_last_save_even_in_a_moved_folder(tmp_path, seconds, fails_at, first):
    (tmp_path / "here").mkdir()
    try:
        given = {"checkpoint": tmp_path / "here/state.ckpt", "checkpoint_seconds": seconds}
        fit(Counter(fails_at), Numbers(), steps=10, device=CPU, **given)
    except InterruptedError:
        assert fails_at
    moved, module = (tmp_path / "here").rename(tmp_path / "there"), Counter()
    fit(module, Numbers(), steps=10, device=CPU, checkpoint=moved / "state.ckpt")
    assert module.trained == list(range(first, 10)) and module.weight == 10
    assert list(tmp_path.glob("*/*")) == [moved / "state.ckpt"]


def test_only_rank_zero_saves(tmp_path):
    with in_process_group(ProcessGroup(rank=1, count=2)):
        fit(Counter(), Numbers(), steps=2, device=CPU, checkpoint=tmp_path / "state.ckpt", checkpoint_seconds=0)
    assert not list(tmp_path.iterdir())


def test_a_save_that_fails_leaves_the_one_before_it(tmp_path, monkeypatch):
    checkpoint = tmp_path / "state.ckpt"
    fit(Counter(), Numbers(), steps=2, device=CPU, checkpoint=checkpoint)
    before = checkpoint.read_bytes()

    def half_written(path, _content):
        path.write_text("half")
        raise OSError

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(OSError):
        fit(Counter(), Numbers(), steps=4, device=CPU, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == before and list(tmp_path.iterdir()) == [checkpoint]
