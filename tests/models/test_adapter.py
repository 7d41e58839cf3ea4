import copy
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

import mogr
from mogr.models.adapter import StoredAdapter
from tests.architectures import LAYERS
from tests.plain import gap, logits, plain_logits, question, random_adapter


def stock(folder):
    return AutoModelForImageTextToText.from_pretrained(folder)


def foreign_adapter(model_folder, folder, **options):
    torch.manual_seed(0)
    options = {"target_modules": r".*text_model.*\.q_proj", "init_lora_weights": False} | options
    get_peft_model(stock(model_folder), LoraConfig(r=4, lora_alpha=6, **options)).save_pretrained(folder)
    return folder


def test_only_the_decoders_attention_is_trainable(backbone):
    adapter = mogr.Adapter.new(backbone, rank=2, alpha=2, dropout=0)
    trainable = {weight for weight in backbone.model.parameters() if weight.requires_grad}
    projections = [getattr(layer.self_attn, f"{name}_proj") for layer in backbone.decoder.layers for name in "qkvo"]
    expected = {half["default"].weight for projection in projections for half in (projection.lora_A, projection.lora_B)}
    own = set(adapter.parameters())
    adapter.remove()
    assert trainable == expected == own and len(expected) == LAYERS * 8


@pytest.mark.parametrize("rslora", [False, True])
def test_an_export_changes_the_weights_by_w_times_the_original(tiny_model, tmp_path, rslora):
    def change(folder):
        merged = PeftModel.from_pretrained(stock(tiny_model), folder).merge_and_unload()
        after, before = (model.get_decoder().layers[1].self_attn.q_proj.weight for model in (merged, stock(tiny_model)))
        return (after - before).detach()

    original = change(source := foreign_adapter(tiny_model, tmp_path / "source", use_rslora=rslora))
    assert original.abs().max() > 0.01
    for w in (-1, 0, 0.5, 1, 2):
        assert gap(change(mogr.export(adapter=source, w=w, out=tmp_path / f"w{w}").out), w * original) < 1e-6


def test_strength_in_place_equals_the_scaled_adapter_and_leaves_no_trace(tiny):
    base, stored = logits(mogr.score(tiny, [question()])), random_adapter(tiny, std=0.2)
    adapter, at = mogr.Adapter.load(tiny, stored), {}
    for w in (-1, 0, 0.5, 1):
        with adapter.at(w):
            at[w] = logits(mogr.score(tiny, [question()]))
    assert torch.equal(logits(mogr.score(tiny, [question()])), at[1])
    adapter.remove()
    assert torch.equal(at[0], base) and gap(at[1], base) > 0.01
    for w in (-1, 0.5):
        adapter = mogr.Adapter.load(tiny, stored.scaled(w))
        assert gap(logits(mogr.score(tiny, [question()])), at[w]) < 1e-5
        adapter.remove()
    assert torch.equal(logits(mogr.score(tiny, [question()])), base)


def test_a_merged_bfloat16_model_keeps_a_small_vector(tiny_model, tmp_path):
    stock(tiny_model).bfloat16().save_pretrained(tmp_path / "base")
    AutoProcessor.from_pretrained(tiny_model).save_pretrained(tmp_path / "base")
    backbone = mogr.load_backbone(model=tmp_path / "base", answer_prefix="So:", dtype="float32")
    (base,) = mogr.score(backbone, [question()], ["vt"])
    random_adapter(backbone).write(tmp_path / "adapter")
    with mogr.Adapter.load(backbone, tmp_path / "adapter").at(0.05):
        (unmerged,) = mogr.score(backbone, [question()], ["vt"])
    out = mogr.export(adapter=tmp_path / "adapter", w=0.05, merge=True, out=tmp_path / "merged").out
    merged = plain_logits(stock(out), AutoProcessor.from_pretrained(out), unmerged, question().image)
    assert gap(merged, unmerged.logits) < 1e-5 < 1e-4 < gap(merged, base.logits)
    assert gap(mogr.score(mogr.load_backbone(model=out), [question()], ["vt"])[0].logits, merged) < 1e-5
    assert mogr.export(adapter=tmp_path / "adapter", w=1, merge=True, out=out, overwrite=True).w == 1


def test_adapters_that_do_not_fit_are_refused(tiny, tiny_model, shrunk, tmp_path):
    stored = random_adapter(tiny)
    renamed = {name.replace("text_model", "decoder"): value for name, value in stored.weights.items()}
    with pytest.raises(mogr.MogrError, match="tensors do not match"):
        mogr.Adapter.load(tiny, replace(stored, weights=renamed))
    with pytest.raises(mogr.MogrError, match="made for another model"):  # The same shapes, other weights.
        mogr.Adapter.load(mogr.load_backbone(model=shrunk("smolvlm-256m", seed=1), answer_prefix=""), stored)
    with pytest.raises(mogr.MogrError, match="outside the language model"):
        mogr.Adapter.load(tiny, foreign_adapter(tiny_model, tmp_path / "vision", target_modules=["q_proj"]))
    with pytest.raises(mogr.MogrError, match="cannot be scaled by w"):
        StoredAdapter.read(foreign_adapter(tiny_model, tmp_path / "dora", use_dora=True))
    with pytest.raises(mogr.MogrError, match="not an adapter folder"):
        StoredAdapter.read(tmp_path)
    assert not any("lora" in name for name, _ in tiny.model.named_parameters())


def test_a_foreign_adapter_is_matched_by_hub_id(tiny, tiny_model, tmp_path):
    stored, renamed = StoredAdapter.read(foreign_adapter(tiny_model, tmp_path)), copy.copy(tiny)
    stored.config.base_model_name_or_path, renamed.name = "team/model-a", "team/model-b"
    with pytest.raises(mogr.MogrError, match="team/model-a"):
        mogr.Adapter.load(renamed, stored)


def test_an_adapter_follows_its_model_to_another_dtype(tiny, tiny_model):
    half = mogr.load_backbone(model=tiny_model, answer_prefix="", dtype="bfloat16")
    adapter = mogr.Adapter.load(half, stored := random_adapter(tiny))
    assert adapter.stored().digest == stored.digest
