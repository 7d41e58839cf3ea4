import numpy as np
import pytest
import torch
from sae_lens import TopKSAE, TopKSAEConfig
from torch.testing import assert_close

from mogr import MogrError
from mogr.sae.ablation import Latents
from mogr.sae.stored import CONFIG, WEIGHTS, StoredSae, find_saes, write_sae

DISTRACTED = np.arange(40) % 2 == 0
FOLDS = [(np.arange(20, 40), np.arange(20)), (np.arange(20), np.arange(20, 40))]


def test_ablation_equals_decoding_without_the_features_and_keeping_the_error(sae):
    x = torch.randn(40, 12)
    edit, _ = Latents(sae, x, DISTRACTED, ~DISTRACTED).ablations(3, FOLDS, np.random.default_rng(0))
    latents = sae.encode(x).detach()
    fires, without = (latents > 0).numpy(), latents.clone()
    for fitted, held in FOLDS:
        gap = fires[fitted][DISTRACTED[fitted]].mean(0) - fires[fitted][~DISTRACTED[fitted]].mean(0)
        without[np.ix_(held, np.argsort(-gap, kind="stable")[:3])] = 0
    assert edit.removed.any() and edit.removed.tolist() == (without != latents).sum(1).tolist()
    assert_close(x + edit.shift, sae.decode(without) + x - sae(x), atol=1e-4, rtol=1e-4)


def test_features_are_chosen_without_the_items_that_lose_them():
    sae = TopKSAE(TopKSAEConfig(d_in=4, d_sae=4, k=4))
    sae.W_enc.data, sae.W_dec.data = torch.eye(4), torch.eye(4)
    # Feature 0 marks distraction in the first fold alone, 1 in the second; 2 always fires, and 3 never.
    x = torch.zeros(40, 4)
    x[:20:2, 0] = x[20::2, 1] = x[:, 2] = 1
    latents = Latents(sae, x, DISTRACTED, ~DISTRACTED)
    edit, control = latents.ablations(6, FOLDS, np.random.default_rng(0))
    assert [(each.number, each.distracted, each.robust) for each in latents.ranked(6)] == [(0, 0.5, 0), (1, 0.5, 0)]
    assert not edit.shift.any() and not control.shift.any()


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_control_removes_as_many_firing_features_from_each_item_and_others_where_it_can(count):
    sae = TopKSAE(TopKSAEConfig(d_in=16, d_sae=16, k=10))
    sae.W_enc.data, sae.W_dec.data = torch.eye(16), torch.eye(16)
    x = torch.randn(40, 16, generator=torch.Generator().manual_seed(count))
    x[DISTRACTED, :8] += 1
    latents = Latents(sae, x, DISTRACTED, ~DISTRACTED)
    edit, control = latents.ablations(count, FOLDS, np.random.default_rng(0))
    fires, edited, drawn = sae.encode(x) > 0, edit.shift != 0, control.shift != 0

    assert edit.removed.any() and len(set(edit.removed)) > 1
    assert drawn.sum(1).tolist() == control.removed.tolist() == edit.removed.tolist() == edited.sum(1).tolist()
    assert_close(control.shift, -x * (drawn & fires))
    assert (drawn & edited).sum(1).tolist() == (2 * edited.sum(1) - fires.sum(1)).clamp(min=0).tolist()
    assert not latents.ablations(count, FOLDS, np.random.default_rng(1))[1].shift.equal(control.shift)


@pytest.fixture
def moground(sae, tmp_path):
    (folder := tmp_path / "qwen/layer13").mkdir(parents=True)
    saved = {"state_dict": sae.state_dict(), "step": 9, "d_model": 12, "d_sae": 96, "k": 5, "layer": 13}
    torch.save(saved, folder / "sae.pt")
    return folder


def test_mogrounds_file_gives_the_papers_formula(sae, moground, tiny):
    assert find_saes(moground.parent) == find_saes(moground) == find_saes(moground / "sae.pt") == [moground]
    stored, x = StoredSae.read(moground), torch.randn(7, 12)
    values, features = ((x - sae.b_dec) @ sae.W_enc + sae.b_enc).topk(5)
    assert_close(stored.sae(x), (values.relu()[..., None] * sae.W_dec[features]).sum(1) + sae.b_dec)
    with pytest.raises(MogrError, match="reads 12 dimensions, and the model has 48"):
        stored.require_model(tiny)


@pytest.mark.parametrize(
    ("content", "message"), [({"k": np.ones(1)}, "unsafe"), ({"k": 1}, "cannot load"), ([], "cannot")]
)
def test_a_file_of_other_objects_is_refused(moground, content, message):
    torch.save(content, moground / "sae.pt")
    with pytest.raises(MogrError, match=message):
        StoredSae.read(moground)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (CONFIG, b'"hook_layer"', b'"other"', "no hook_layer"),
        (CONFIG, b'"topk"', b'"standard"', "not a plain Top-K"),
        (CONFIG, b'format_version": 1', b'format_version": 2', "newer mogr"),
        (CONFIG, b'"d_sae": 96', b'"d_sae": 9', "size mismatch"),
        (WEIGHTS, b"W_dec", b"", "cannot load"),
    ],
)
def test_a_damaged_folder_is_refused(sae, tmp_path, name, old, new, message):
    write_sae(sae, tmp_path, torch.zeros(96), hook_layer=4, positions="all")
    assert StoredSae.read(tmp_path).metadata["positions"] == "all"
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(MogrError, match=message):
        StoredSae.read(tmp_path)
