"""The ways of keeping a GPU busy, on the pretend one, against the CPU's one image and one window at a time."""

import importlib
import threading

import pytest
import torch

import mogr
from mogr.evaluation import scoring
from mogr.models.fast_path import EmbeddingEncoder
from mogr.models.gpu_kernels import PACKED_ATTENTION, PLAIN_RMS_NORMS, FusedRMSNorm, packed_attention
from tests.architectures import FAMILIES
from tests.plain import TOLERANCE, gap, logits, picture, question
from tests.pretend_device import pretend_device

SIZES = [(60, 60), (130, 100), (150, 170), (130, 100), (90, 140), (60, 60)]
ITEMS = [question(str(at), image=picture(*size, at), origin=f"line {at}") for at, size in enumerate(SIZES)]


@pytest.fixture
def load(shrunk):
    return lambda name: mogr.load_backbone(model=shrunk(name), answer_prefix="", dtype="float32", cache_gb=0)


def record_passes(encoder, monkeypatch, fail=lambda inputs: None):
    sizes, encode = [], encoder.encode

    def recorded(inputs, copies=1):
        fail(inputs)
        sizes.append(len(inputs))
        return encode(inputs, copies)

    monkeypatch.setattr(encoder, "encode", recorded)
    return sizes


@pytest.mark.parametrize("name", [*FAMILIES, "molmo2", "llama4"])
def test_images_in_a_batch_give_the_logits_of_one_at_a_time(load, open_shrunk, monkeypatch, name):
    expected = mogr.score(open_shrunk(name), ITEMS, ["v"])
    with pretend_device():
        backbone = load(name)
        sizes = record_passes(backbone.encoder, monkeypatch)
        assert gap(logits(mogr.score(backbone, ITEMS, ["v"])), logits(expected)) < TOLERANCE
    assert sum(sizes) == len(ITEMS) and max(sizes) > 1
    if name.startswith("qwen"):
        assert backbone.model.config.vision_config._attn_implementation == PACKED_ATTENTION
        assert backbone.decoder.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(("error", "largest"), [(torch.OutOfMemoryError, 2), (ValueError, 1)])
def test_a_batch_that_fails_is_encoded_in_smaller_ones(load, open_shrunk, monkeypatch, error, largest):
    def fail(inputs):
        if len(inputs) > 2:
            raise error

    expected = mogr.score(open_shrunk("qwen2.5-vl-3b"), ITEMS, ["v"])
    with pretend_device():
        backbone = load("qwen2.5-vl-3b")
        sizes = record_passes(backbone.encoder, monkeypatch, fail)
        assert gap(logits(mogr.score(backbone, ITEMS, ["v"])), logits(expected)) < TOLERANCE
    assert sum(sizes) == len(ITEMS) and max(sizes) == largest


def test_an_image_that_fails_among_others_is_named(load, monkeypatch):
    def fail(inputs):
        if any(each["image_grid_thw"].tolist() == [[1, 10, 6]] for each in inputs):
            raise torch.OutOfMemoryError

    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 3)
    with pretend_device():
        backbone = load("qwen2.5-vl-3b")
        broken = question(image=mogr.Image("broken", lambda: b"no picture"), origin="line 9")
        with pytest.raises(mogr.MogrError, match=r"line 9.*corrupt"):
            mogr.score(backbone, [*ITEMS, broken], ["v"])
        assert mogr.score(backbone, [*ITEMS, broken], ["t"])
        record_passes(backbone.encoder, monkeypatch, fail)
        with pytest.raises(mogr.MogrError, match=r"line 4.*too little memory to encode"):
            mogr.score(backbone, ITEMS, ["v"])


def test_a_tower_that_mixes_up_its_images_is_not_given_batches(load, monkeypatch):
    encode = EmbeddingEncoder.encode
    monkeypatch.setattr(EmbeddingEncoder, "encode", lambda *arguments: encode(*arguments)[::-1])
    with pretend_device():
        assert load("llava-1.5-7b").encoder.tower_tokens == 0


def test_the_next_window_is_decoded_while_this_one_runs_and_no_image_twice(load, open_shrunk, monkeypatch):
    expected, decode = mogr.score(open_shrunk("qwen2.5-vl-3b"), ITEMS, ["v"]), mogr.Image.load
    decoded, last_decoded = [], threading.Event()

    def recorded(image):
        decoded.append(image)
        if image == ITEMS[-1].image:
            last_decoded.set()
        return decode(image)

    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 3)
    with pretend_device():
        backbone, in_time = load("qwen2.5-vl-3b"), []
        monkeypatch.setattr(mogr.Image, "load", recorded)
        backbone.decoder.register_forward_hook(lambda *_: in_time.append(last_decoded.wait(10)))
        assert gap(logits(mogr.score(backbone, ITEMS, ["v"])), logits(expected)) < TOLERANCE
    assert in_time == [True, True] and len(decoded) == len(ITEMS)


@pytest.mark.parametrize("windows", [1, 5, 60])
def test_packed_attention_equals_a_call_for_each_window(windows):
    torch.manual_seed(windows)
    lengths = torch.randint(1, 5, (windows,))
    parts = torch.randn(3, 1, 2, int(lengths.sum()), 8)
    bounds = torch.cat([torch.zeros(1), lengths.cumsum(0)]).int()
    found, _ = packed_attention(None, *parts, scaling=0.3, cu_seq_lens_q=bounds)
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = torch.cat([attend(*window, scale=0.3) for window in parts.split(lengths.tolist(), dim=3)], dim=2)
    assert gap(found, expected.transpose(1, 2)) < 1e-6


@pytest.mark.parametrize("name", sorted(PLAIN_RMS_NORMS))
def test_a_fused_norm_equals_the_class_that_it_replaces(name):
    family = {"Qwen2VL": "qwen2_vl", "Qwen3VLText": "qwen3_vl"}.get(stem := name.removesuffix("RMSNorm"), stem.lower())
    kind = getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)
    for dtype in (torch.float32, torch.bfloat16):
        norm, states = kind(16, eps=0.1).to(dtype), torch.randn(2, 5, 16, dtype=dtype)
        torch.nn.init.normal_(norm.weight)
        expected = norm(states)
        norm.__class__ = FusedRMSNorm
        torch.testing.assert_close(norm(states), expected)
