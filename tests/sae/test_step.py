import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning import LightningDataModule
from sae_lens import TopKSAE, TopKSAEConfig
from torch.nn.functional import mse_loss, normalize
from torch.testing import assert_close

from mogr.runs.trainer import fit
from mogr.sae import sparse
from mogr.sae.auxiliary import auxiliary_loss
from mogr.sae.module import SaeModule
from mogr.sae.quality import measure_quality


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 400), st.integers(1, 40), st.sampled_from([3, 10**6]))
def test_top_k_equals_torch_even_with_ties(width, k, levels):
    k = min(k, width)
    scores = torch.randint(levels, (7, width), generator=torch.Generator().manual_seed(width)).float()
    values, indices = sparse.top_k(scores, k)
    assert torch.equal(values.sort(descending=True).values, scores.topk(k).values)
    assert torch.equal(scores.gather(1, indices), values) and all(len(set(row)) == k for row in indices.tolist())


def test_outputs_and_gradients_equal_dense_autograd(sae, monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK", 500)
    x, dense = torch.randn(600, 12), copy.deepcopy(sae)
    reconstruction, activations, top = sparse.reconstruct(sparse.feature_major(sae), x)
    assert (activations == 0).any() and (activations > 0).any()
    assert_close(torch.zeros(600, 96).scatter(1, top.features, activations), dense.encode(x))
    assert_close(reconstruction, dense(x), atol=1e-4, rtol=1e-5)
    for _ in range(2):  # A second call must replace the gradients, not add to them.
        sparse.backward(sae, x, activations, top, 2 * (reconstruction - x) / x.numel())
    mse_loss(dense(x), x).backward()
    for fast, slow in zip(sae.parameters(), dense.parameters(), strict=True):
        assert slow.grad.abs().max() > 0.1
        assert_close(fast.grad, slow.grad, atol=1e-5, rtol=1e-4)


def test_the_forward_pass_stays_on_its_device(sae):
    x = torch.randn(8, 12, device="meta")
    reconstruction = sparse.reconstruct(sae.to("meta"), x)[0]
    assert (reconstruction.device.type, reconstruction.shape) == ("meta", x.shape)


@pytest.mark.parametrize("dead_count", [4, 20])
def test_auxiliary_loss_by_hand_counts_the_decoder_bias_once(sae, dead_count):
    x, dead = torch.randn(9, 12), torch.arange(96) < dead_count
    error, total, k = (x - sae(x)).detach(), 0, min(6, dead_count)
    for row, missed in zip(x, error, strict=True):
        scores = {at: (row - sae.b_dec) @ sae.W_enc[:, at] + sae.b_enc[at] for at in range(dead_count)}
        guess = sum(scores[at] * sae.W_dec[at] for at in sorted(scores, key=scores.get)[-k:])
        total += (guess - missed).square().sum()
    assert_close(auxiliary_loss(sae, x, error, dead), k / 6 * total / x.numel())


def module_of(sae, **settings):
    """It has the SAE's weights, and neither centres nor scales its rows."""
    module = SaeModule(12, k=5, expansion=8, **settings)
    module.sae.load_state_dict(sae.state_dict())
    module.scale.fill_(1)
    return module


def train_on(module, batches):
    data = LightningDataModule()
    data.train_dataloader = lambda: iter(batches)
    fit(module, data, steps=len(batches), device=torch.device("cpu"))


def loss_and_gradients(module, x):
    found = {}
    module.on_after_backward = lambda: found.update({name: w.grad.clone() for name, w in module.sae.named_parameters()})
    train_on(module, [x])
    return found | {"loss": module.trainer.callback_metrics["train/loss"]}


@pytest.mark.parametrize("aux_weight", [0, 0.5])
def test_only_the_auxiliary_loss_gives_dead_features_a_gradient(sae, aux_weight):
    sae.b_enc.data[:3] = -1000
    module = module_of(sae, aux_weight=aux_weight, dead_after=2)
    module.idle_steps[:3] = 1
    assert loss_and_gradients(module, torch.randn(64, 12))["W_enc"][:, :3].any(0).tolist() == [bool(aux_weight)] * 3


@pytest.mark.parametrize("aux_weight", [0, 0.5])
def test_the_hand_derived_gradients_equal_the_autograd_paths(sae, aux_weight, monkeypatch):
    sae.b_enc.data[:20] = -25
    x = torch.randn(64, 12)
    fast, slow = (module_of(sae, aux_weight=aux_weight, dead_after=1, autograd=flag) for flag in (False, True))
    with monkeypatch.context() as patch:
        patch.setattr(TopKSAE, "encode", lambda *_: pytest.fail("the fast path made a dense pass"))
        by_hand = loss_and_gradients(fast, x)
    monkeypatch.setattr(sparse, "backward", lambda *_: pytest.fail("the autograd path used hand-derived gradients"))
    by_autograd = loss_and_gradients(slow, x)
    assert fast.dead.any() and fast.dead.equal(slow.dead)
    assert by_hand["W_dec"][fast.dead].any() == bool(aux_weight)
    assert len(by_autograd) == 5 and all(found.abs().max() > 0.1 for found in by_autograd.values())
    assert_close(by_hand, by_autograd, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("autograd", [False, True])
def test_optimiser_steps_equal_plain_adam_on_saelens(sae, autograd):
    sae.W_dec.data = normalize(sae.W_dec.data)
    batches, dense = list(torch.randn(10, 64, 12)), copy.deepcopy(sae)
    module = module_of(sae, learning_rate=0.01, autograd=autograd)
    train_on(module, batches)
    optimizer = torch.optim.Adam(dense.parameters())
    for rate, x in zip([0.01] * 9 + [0.005], batches, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        mse_loss(dense(x), x).backward()
        dense.W_dec.grad -= (dense.W_dec.grad * dense.W_dec.data).sum(1, keepdim=True) * dense.W_dec.data
        optimizer.step()
        dense.W_dec.data = normalize(dense.W_dec.data)
    assert_close(module.sae.state_dict(), dense.state_dict(), atol=1e-4, rtol=1e-4)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(1, 50), st.sampled_from([0, 1000]))
def test_fvu_is_centred_in_each_dimension_however_the_rows_are_batched(size, offset):
    torch.manual_seed(size)
    sae, x = TopKSAE(TopKSAEConfig(d_in=6, d_sae=90, k=2)), torch.randn(50, 6) + offset * torch.arange(6)
    sae.b_dec.data = x.mean(0)
    quality, fires = measure_quality(sae, x.split(size)), sae.encode(x) > 0
    assert quality.fvu == pytest.approx(((sae(x) - x).square().sum() / x.double().var(0).sum() / 49).item(), rel=1e-3)
    assert quality.alive == pytest.approx(fires.any(0).sum().item() / 90)
    assert_close(quality.density, fires.float().mean(0))
    assert measure_quality(sae, [x[:1]]).fvu is None
