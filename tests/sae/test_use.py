import numpy as np
import pytest
import torch
from sae_lens import TopKSAE, TopKSAEConfig
from torch.nn.functional import normalize
from torch.testing import assert_close

from mogr import MogrError
from mogr.sae.ablation import Ablation, Latents, peak_activations
from mogr.sae.stored import CONFIG, WEIGHTS, StoredSae, find_saes, write_sae

DISTRACTED = np.arange(40) % 2 == 0
FOLDS = [(np.arange(20, 40), np.arange(20)), (np.arange(20), np.arange(20, 40))]


def latents_of(sae, x, without_caption=None):
    """`x` has the shape [items, tokens, d]."""
    given = (x, x if without_caption is None else without_caption)
    return Latents(*([peak_activations(sae, own) for own in each] for each in given), DISTRACTED, ~DISTRACTED)


def identity(width, k):
    sae = TopKSAE(TopKSAEConfig(d_in=width, d_sae=width, k=k))
    sae.W_enc.data, sae.W_dec.data = torch.eye(width), torch.eye(width)
    return sae


def shifts(sae, x, chosen, seed=0):
    found = Ablation(sae, chosen, [seed]).shifts(x.flatten(0, 1), np.arange(len(x)).repeat(x.shape[1]))
    return [shift.view_as(x) for shift in found]


@pytest.mark.parametrize("by_caption", [False, True])
@pytest.mark.parametrize("tokens", [1, 3])
def test_ablation_equals_decoding_without_the_features_and_keeping_the_error(sae, tokens, by_caption):
    x, bare = torch.randn(2, 40, tokens, 12)
    found, latents = latents_of(sae, x, bare), sae.encode(x).detach()
    chosen, without = found.chosen(3, FOLDS, by_caption=by_caption), latents.clone()
    fires, fires_bare = ((sae.encode(each) > 0).any(1).numpy() for each in (x, bare))
    for fitted, held in FOLDS:
        distracted, robust = fitted[DISTRACTED[fitted]], fitted[~DISTRACTED[fitted]]
        gap = fires[distracted].mean(0) - (fires_bare[distracted] if by_caption else fires[robust]).mean(0)
        without[np.ix_(held, range(tokens), np.argsort(-gap, kind="stable")[:3])] = 0
    assert found.firing(chosen).any() and found.firing(chosen).tolist() == (without != latents).any(1).sum(1).tolist()
    assert_close(x + shifts(sae, x, chosen)[0], sae.decode(without) + x - sae(x), atol=1e-4, rtol=1e-4)
    assert_close(torch.from_numpy(found.of(chosen[0, 0])), latents[..., chosen[0, 0]].amax(1))


def test_features_are_chosen_without_the_items_that_lose_them():
    # Feature 0 marks distraction in the first fold alone, 1 in the second; 2 always fires, and 3 never.
    sae, x = identity(4, 4), torch.zeros(40, 1, 4)
    x[:20:2, :, 0] = x[20::2, :, 1] = x[:, :, 2] = 1
    latents = latents_of(sae, x, x * torch.tensor([0, 0, 1, 1]))
    assert [(each.number, each.distracted, each.robust) for each in latents.ranked(6)] == [(0, 0.5, 0), (1, 0.5, 0)]
    assert [(each.number, each.with_caption) for each in latents.ranked_by_caption(6)] == [(0, 0.5), (1, 0.5)]
    for by_caption in (False, True):
        edit, control = shifts(sae, x, latents.chosen(6, FOLDS, by_caption=by_caption))
        assert not edit.any() and not control.any()


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_control_matches_each_tokens_count_and_length_with_other_features_where_it_can(count):
    sae, x = identity(16, 10), torch.randn(40, 2, 16, generator=torch.Generator().manual_seed(count))
    x[DISTRACTED, :, :8] += 1
    chosen = latents_of(sae, x).chosen(count, FOLDS, by_caption=False)
    edit, control = shifts(sae, x, chosen)
    fires, edited, drawn = sae.encode(x) > 0, edit != 0, control != 0

    assert len(edited.sum(2).unique()) > 1 and drawn.sum(2).equal(edited.sum(2))
    assert_close(control, normalize(-x * (drawn & fires), dim=2) * edit.norm(dim=2, keepdim=True))
    assert (drawn & edited).sum(2).equal((2 * edited.sum(2) - fires.sum(2)).clamp(min=0))
    assert not shifts(sae, x, chosen, seed=1)[1].equal(control)
    assert_close(Ablation(sae, chosen, [0]).shifts(x[7], [7, 7])[1], control[7])  # The batch makes no difference.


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
