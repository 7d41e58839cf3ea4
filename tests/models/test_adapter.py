import copy
from dataclasses import replace

import pytest
import torch
from peft import EvaConfig, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

import mogr
from mogr.diagnostics.random_models import random_adapter
from mogr.models.adapter import StoredAdapter
from tests.architectures import LAYERS
from tests.plain import gap, logits, plain_logits, question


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
    projections = []
    for layer in backbone.decoder.layers:
        if hasattr(layer, "linear_attn"):
            projections += [layer.linear_attn.in_proj_qkv, layer.linear_attn.out_proj]
        else:  # Gemma 4's last layer reuses the keys and values of the one before.
            names = "qo" if getattr(layer.self_attn, "is_kv_shared_layer", False) else "qkvo"
            projections += [getattr(layer.self_attn, f"{name}_proj") for name in names]
    expected = {half["default"].weight for projection in projections for half in (projection.lora_A, projection.lora_B)}
    own = set(adapter.parameters())
    adapter.remove()
    architecture = backbone.model.config.model_type
    assert trainable == expected == own and len(expected) == {"qwen3_5": 16, "gemma4": 20}.get(architecture, LAYERS * 8)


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
    head = StoredAdapter.read(foreign_adapter(tiny_model, tmp_path / "head", target_modules=["lm_head"]))
    head.weights["base_model.model.lm_head.base_layer.weight"] += 0.1
    with pytest.raises(mogr.MogrError, match=r"cannot be scaled by w: it replaces .*lm_head"):
        mogr.Adapter.load(tiny, head)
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
    stored.config.base_model_name_or_path = "mirror/Model-B-bnb-4bit"
    mogr.Adapter.load(renamed, stored).remove()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("smolvlm-256m", {"target_modules": ["q_proj", "fc1"]}),
        ("smolvlm-256m", {"target_modules": ["lm_head", "embed_tokens"]}),
        ("qwen3-vl-4b", {"target_modules": "all-linear", "lora_bias": True}),
        ("gemma-3-4b", {"target_modules": ["v_proj"]}),
        ("granite", {"target_modules": ["lm_head", "linear_1"]}),
    ],
)
def test_a_lora_on_any_part_of_the_model_scores_as_in_peft_at_any_strength(open_shrunk, tmp_path, name, options):
    backbone = open_shrunk(name)
    base = mogr.score(backbone, [question()], ["vt"])  # The cache now holds the base model's features.
    folder = foreign_adapter(backbone.name, tmp_path / "adapter", **options)
    adapter = mogr.Adapter.load(backbone, folder)
    rows = {1: mogr.score(backbone, [question()], ["vt"])}
    for w in (0.5, 0):
        with adapter.at(w):
            rows[w] = mogr.score(backbone, [question()], ["vt"])
    adapter.remove()
    assert rows[0] == base == mogr.score(backbone, [question()], ["vt"])
    for w, source in ((1, folder), (0.5, mogr.export(adapter=folder, w=0.5, out=tmp_path / "half").out)):
        model = PeftModel.from_pretrained(stock(backbone.name), source)
        expected = plain_logits(model, backbone.template.processor, rows[w][0], question().image)
        assert gap(rows[w][0].logits, expected) < 1e-4 < 1e-3 < gap(expected, base[0].logits)


def test_a_lora_that_eva_initialised_is_scored(tiny, tiny_model, tmp_path):
    plain = StoredAdapter.read(foreign_adapter(tiny_model, tmp_path, rank_pattern={"layers.1.self_attn.q_proj": 2}))
    eva = replace(plain, config=replace(plain.config, init_lora_weights="eva", eva_config=EvaConfig()))
    eva.write(tmp_path)
    scores = []
    for source in (plain, tmp_path):
        adapter = mogr.Adapter.load(tiny, source)
        scores.append(mogr.score(tiny, [question()]))
        adapter.remove()
    assert scores[0] == scores[1] != mogr.score(tiny, [question()])


def test_an_adapter_follows_its_model_to_another_dtype(tiny, tiny_model):
    half = mogr.load_backbone(model=tiny_model, answer_prefix="", dtype="bfloat16")
    adapter = mogr.Adapter.load(half, stored := random_adapter(tiny))
    assert adapter.stored().digest == stored.digest
