import json
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import mogr
from mogr.sae import dataset as rows_module
from mogr.sae.dataset import BUFFER_BATCHES, ActivationDataset
from mogr.sae.module import SaeModule
from mogr.sae.shards import MANIFEST
from mogr.sae.stored import StoredSae
from tests.pretend_device import PretendDevice, pretend_device


@pytest.fixture
def numbered(store, monkeypatch):
    """Row n holds n, and ten rows come from each image."""
    monkeypatch.setattr(rows_module, "BLOCK_ROWS", 16)
    return store(torch.arange(1600.0)[:, None], torch.arange(1600) // 10, shards=7)


def test_a_pass_has_each_training_row_once_and_no_held_out_image(numbered):
    rows = ActivationDataset(numbered, 3, held_out=0.1, seed=0)
    batches = list(islice(rows.training(30), 3 * BUFFER_BATCHES))
    trained, held = torch.cat(batches).flatten().int(), torch.cat(list(rows.held_out(50))).flatten().int()
    assert (rows.training_rows, len(held)) == (1440, 160)
    assert sorted([*trained.tolist(), *held.tolist()]) == list(range(1600))
    assert not set((trained // 10).tolist()) & set((held // 10).tolist())
    assert len(set((batches[0] // 229).flatten().tolist())) >= 5
    assert not torch.equal(held, torch.cat(list(ActivationDataset(numbered, 3, 0.1, seed=1).held_out(50))).flatten())


@pytest.mark.parametrize("step", [5, 16, 70, 130])
def test_batches_resume_at_any_step(numbered, step):
    rows = ActivationDataset(numbered, 3, 0.1, seed=0)
    assert_close(list(islice(rows.training(25, step), 20)), list(islice(rows.training(25), step, step + 20)))


def test_the_buffers_hold_the_passes_in_order_and_are_shuffled_by_the_seed(numbered):
    rows, size = ActivationDataset(numbered, 3, 0.1, seed=2), BUFFER_BATCHES * 25
    trains, starts, plain = ~rows.holds_out(np.arange(1600) // 10), np.cumsum([0, *numbered.shard_rows]), []
    for number in range(2):
        for shard, start, _ in np.random.default_rng([2, 0, number]).permutation(rows.blocks):
            block = range(starts[shard] + start, min(starts[shard] + start + 16, starts[shard + 1]))
            plain += [row for row in block if trains[row]]
    found = torch.cat(list(islice(rows.training(25), 6 * BUFFER_BATCHES))).view(6, size)
    for fill, buffer in enumerate(found):
        order = np.random.default_rng([2, 1, fill]).permutation(size)
        assert buffer.tolist() == np.array(plain[fill * size :])[order].tolist()


def test_other_threads_read_one_buffer_ahead_however_many_shards_there_are(store, monkeypatch):
    rows = ActivationDataset(store(torch.randn(60_000, 2).bfloat16(), shards=20), 3, 0.1, seed=0)
    plain, sizes, threads = rows._read, [], set()

    def read(blocks, *rest):
        sizes.extend(block.size for block in blocks)
        threads.add(threading.current_thread())
        plain(blocks, *rest)

    monkeypatch.setattr(rows, "_read", read)
    batches = rows.training(64)
    assert next(batches).dtype == torch.bfloat16
    batches.close()
    assert 0 <= sum(sizes) - 2 * BUFFER_BATCHES * 64 <= 2 * rows_module.BLOCK_ROWS
    assert threading.current_thread() not in threads


def test_a_step_on_a_gpu_does_not_make_the_cpu_wait_and_trains_the_same_sae(store, tmp_path, monkeypatch):
    given = {"activations": store(torch.randn(500, 8).bfloat16()).folder, "k": 2, "batch_size": 16, "steps": 100}
    mogr.sae_train(**given, device="cpu", out=tmp_path / "cpu")
    check, step, waits = PretendDevice.check, SaeModule.training_step, []

    def counting(self, name, *rest):
        if waits and name in ("item", "tolist", "nonzero", "__bool__", "__int__", "__float__"):
            waits[-1] += 1
        check(self, name, *rest)

    monkeypatch.setattr(PretendDevice, "check", counting)
    monkeypatch.setattr(SaeModule, "training_step", lambda *arguments: waits.append(0) or step(*arguments))
    with pretend_device():
        mogr.sae_train(**given, device="cuda", out=tmp_path / "gpu")
    assert len(waits) == 100 and [number for number, found in enumerate(waits, 1) if found] == [25, 50, 75, 100]
    trained = (StoredSae.read(tmp_path / name / "layer3").sae.state_dict() for name in ("cpu", "gpu"))
    assert_close(*trained, atol=1e-4, rtol=1e-4)


def test_a_planted_dictionary_is_recovered_whatever_its_scale_and_offset(store, tmp_path):
    torch.manual_seed(0)
    atoms, used = normalize(torch.randn(48, 32)), torch.rand(8000, 48).topk(3).indices
    x = 300 * ((0.5 + torch.rand(8000, 3, 1)) * atoms[used]).sum(1) + 1000 * torch.randn(32)
    recipe = {"k": 3, "expansion": 2, "batch_size": 256, "steps": 500, "learning_rate": 0.02, "aux_weight": 0.03}
    result = mogr.sae_train(activations=store(x).folder, out=tmp_path / "out", **recipe)
    sae = StoredSae.read(tmp_path / "out/layer3").sae
    assert (atoms @ sae.W_dec.T).amax(1).min() > 0.95
    assert_close(sae.W_dec.norm(dim=1), torch.ones(64))
    held = torch.cat(list(ActivationDataset(store(x), 3, 0.1, 0).held_out(10**6)))
    fvu = ((sae(held) - held).square().sum() / (held - held.mean(0)).square().sum()).item()
    assert fvu == pytest.approx(result.layers[3].fvu, rel=1e-3) and fvu < 0.15
    assert json.loads((tmp_path / "out/results.json").read_text())["layers"]["3"] == vars(result.layers[3])


def test_a_stopped_run_resumes_to_the_same_weights(store, tmp_path, monkeypatch):
    given = {"activations": store(torch.randn(500, 8)).folder, "k": 2, "batch_size": 16, "steps": 24}
    given |= {"aux_weight": 0.1, "dead_after": 2}
    mogr.sae_train(**given, out=tmp_path / "whole")
    plain, steps = SaeModule.training_step, []

    def stopping(self, *arguments):
        steps.append(self.global_step)
        if len(steps) == 20:
            raise KeyboardInterrupt
        return plain(self, *arguments)

    monkeypatch.setattr(SaeModule, "training_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        mogr.sae_train(**given, out=tmp_path / "stopped", checkpoint_seconds=0)
    mogr.sae_train(**given, out=tmp_path / "stopped")
    assert steps == [*range(20), *range(19, 24)]
    assert_close(*(StoredSae.read(tmp_path / name / "layer3").sae.state_dict() for name in ("whole", "stopped")))


@pytest.mark.parametrize(
    ("rows", "given", "message"),
    [
        (torch.ones(9, 8), {}, "all alike"),
        (torch.randn(1, 8), {}, "one image"),
        (torch.randn(9, 8), {"k": 65}, "only 64 features"),
        (torch.randn(9, 8), {"layers": "4"}, r"holds layers \[3\]"),
        (torch.randn(9, 8), {"learning_rate": 1e30, "steps": 10}, "diverged"),
    ],
)
def test_what_cannot_be_trained_is_refused(store, tmp_path, rows, given, message):
    with pytest.raises(mogr.MogrError, match=message):
        mogr.sae_train(activations=store(rows).folder, out=tmp_path / "out", **given)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("shard-00001.safetensors", lambda content: content[:-5], "cannot read .*shard-00001"),
        (MANIFEST, lambda content: content[:-5], "not a usable manifest"),
        (MANIFEST, lambda content: content.replace(b'"width": 8', b'"width": 9'), "does not hold"),
        (MANIFEST, lambda content: content.replace(b'version": 2', b'version": 3'), "newer mogr"),
    ],
)
def test_damaged_activations_are_named(store, tmp_path, name, damage, message):
    path = store(torch.randn(9, 8)).folder / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(mogr.MogrError, match=message):
        mogr.sae_train(activations=path.parent, out=tmp_path / "out")


def test_the_activations_cannot_be_overwritten_by_their_own_training(store):
    folder = store(torch.randn(9, 8)).folder
    with pytest.raises(mogr.MogrError, match="another --out"):
        mogr.sae_train(activations=folder, out=folder, overwrite=True)
