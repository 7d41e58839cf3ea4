"""A model that the user has loaded: it gives its own logits, is left as it was, and is never served stale features."""

import copy
import functools
import json

import peft
import pytest
import torch
import transformers
from kernels._internals.layer.layer import _replace_forward
from transformers import AutoModelForImageTextToText, AutoProcessor

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation import scoring
from mogr.models import digests
from mogr.models.chat import Request
from mogr.models.chat_config import ChatSettings
from mogr.models.chat_load import open_chat
from mogr.models.config import ModelSettings
from mogr.models.fast_path import EmbeddingEncoder
from mogr.models.quantization import keep_trainable, quantization_config
from tests.plain import gap, logits, mixed_items, plain_logits
from tests.pretend_device import pretend_device

ITEMS = mixed_items()[1:3]
NAME = "llava-1.5-7b"
LORA = {"r": 2, "init_lora_weights": False, "lora_dropout": 0.5}


@pytest.fixture
def model(shrunk):
    torch.manual_seed(0)
    return AutoModelForImageTextToText.from_pretrained(shrunk(NAME))


@pytest.fixture
def processor(shrunk):
    return AutoProcessor.from_pretrained(shrunk(NAME))


@pytest.fixture
def given(model, processor):
    return {"model": model, "processor": processor, "answer_prefix": ""}


@pytest.fixture
def encoded(monkeypatch):
    calls, encode = [], EmbeddingEncoder.encode
    monkeypatch.setattr(EmbeddingEncoder, "encode", lambda *each: calls.append(1) or encode(*each))
    return calls


def own_logits(model, processor, predictions):
    by_uid = {item.uid: item for item in ITEMS}
    return torch.cat([plain_logits(model.eval(), processor, row, by_uid[row.uid].image) for row in predictions])


def assert_own_logits(backbone, model, processor, tolerance=1e-4):
    predictions = mogr.score(backbone, ITEMS, ["vt"])
    assert gap(logits(predictions), own_logits(model, processor, predictions)) < tolerance
    return logits(predictions)


def state_of(model, processor):
    """All that a module holds, but for the addresses of its objects."""

    def shown(value):
        if isinstance(value, torch.Tensor):
            return type(value), value.requires_grad, value.grad is None, value.data.float().tolist()
        if isinstance(value, dict):
            return {name: shown(each) for name, each in value.items()}
        return id(value) if isinstance(value, torch.nn.Module) else repr(value)

    modules = {name: (type(module), shown(vars(module))) for name, module in model.named_modules()}
    attention = model.config._attn_implementation, model.config.text_config._attn_implementation
    tokenizer = processor.tokenizer
    return modules, attention, processor.to_dict(), tokenizer.padding_side, tokenizer.backend_tokenizer.to_str()


def with_peft_model(model):
    config = peft.LoraConfig(**LORA, target_modules=["q_proj", "linear_1", "lm_head", "embed_tokens"])
    return peft.get_peft_model(model, config, adapter_name="mine")


def with_injected_adapter(model):
    model.add_adapter(peft.LoraConfig(**LORA, target_modules=["v_proj"], use_dora=True))
    return model


def with_whole_modules(model):
    config = peft.LoraConfig(**LORA, target_modules=["q_proj"], modules_to_save=["lm_head", "multi_modal_projector"])
    model = peft.get_peft_model(model, config)
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            weight.data.mul_(1.5)
    return model


def test_every_family_gives_the_logits_of_its_folder(family, shrunk, backbone):
    model = AutoModelForImageTextToText.from_pretrained(shrunk(family), attn_implementation="eager").train()
    loaded = mogr.load_backbone(model=model, processor=backbone.template.processor, answer_prefix="")
    assert gap(logits(mogr.score(loaded, ITEMS, ["vt"])), logits(mogr.score(backbone, ITEMS, ["vt"]))) < 1e-5
    assert loaded.encoder.description == backbone.encoder.description and loaded.fingerprint == backbone.fingerprint
    assert {each.data_ptr() for each in loaded.model.parameters()} == {each.data_ptr() for each in model.parameters()}


@pytest.mark.parametrize("adapt", [with_peft_model, with_injected_adapter, with_whole_modules])
def test_the_users_adapter_applies_and_a_vector_adds_to_it(adapt, model, processor, open_shrunk):
    vector = random_adapter(open_shrunk(NAME), std=0.2)
    model = adapt(model).train()
    backbone = mogr.load_backbone(model=model, processor=processor, answer_prefix="")
    before = assert_own_logits(backbone, model, processor)
    assert gap(before, logits(mogr.score(open_shrunk(NAME), ITEMS, ["vt"]))) > 1e-2

    adapter = mogr.Adapter.load(backbone, vector)
    assert gap(logits(mogr.score(backbone, ITEMS, ["vt"])), before) > 1e-2
    assert adapter.stored().weights.keys() == vector.weights.keys()
    with adapter.at(0):
        assert_own_logits(backbone, model, processor)
    adapter.remove()
    assert_own_logits(backbone, model, processor)


def test_commands_leave_the_model_as_it_was(model, processor, tmp_path, monkeypatch):
    model.set_attn_implementation("eager")
    model.activation_checkpointing_enable()
    model = with_peft_model(model).train()
    before = state_of(model, processor)
    given = {"model": model, "processor": processor, "answer_prefix": "", "data": draw_pool(17)}

    trained = mogr.train_vector(**given, recipe="invariance", epochs=1, w_grid=[1], out=tmp_path / "vector")
    mogr.trace(**given, adapter=trained.out / "adapter", out=tmp_path / "trace")
    mogr.Tracer(model, processor=processor, answer_prefix="").residuals(ITEMS, "vt")
    settings = ModelSettings(model=model, processor=processor)
    chat = open_chat(settings.model, ChatSettings(), settings)
    assert len(chat.ask([Request("Describe it.", ITEMS[0].image, max_tokens=2)])) == 1
    monkeypatch.setattr(scoring, "predict_window", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mogr.evaluate(**given, adapter=trained.out / "adapter", out=tmp_path / "failed")
    assert state_of(model, processor) == before


def test_no_command_goes_back_to_the_models_files(given, model, tiny_matcher, tmp_path):
    model.name_or_path = ""  # As for a model that was built from a config.
    given |= {"data": draw_pool(17)}
    random_adapter(mogr.load_backbone(model=model, processor=given["processor"], answer_prefix="")).write(tmp_path)
    commands = {
        mogr.audit: {"matcher": tiny_matcher},
        mogr.intervene: {"limit": 6},
        mogr.sae_collect: {"layers": [1], "limit": 4},
        mogr.compare: {"adapter": tmp_path, "w": 1, "reply_tokens": 2},
    }
    for command, settings in commands.items():
        record = json.loads(
            (command(**given, **settings, out=tmp_path / command.__name__).out / "run.json").read_text()
        )
        assert record["settings"]["model"] == type(model).__name__


def test_a_bfloat16_model_stays_on_its_card(shrunk, processor):
    with pretend_device():
        options = {"dtype": "bfloat16", "device_map": "cuda", "use_kernels": False}
        model = with_peft_model(AutoModelForImageTextToText.from_pretrained(shrunk(NAME), **options))
        before = state_of(model, processor)
        backbone = mogr.load_backbone(model=model, processor=processor, answer_prefix="")
        found = mogr.score(backbone, ITEMS, ["vt"])
        assert backbone.device.type == "cuda" and state_of(model, processor) == before
    assert gap(logits(found), own_logits(model.float(), processor, found)) < 0.15


def test_hub_kernels_stay_on_the_users_model_alone(given, model):
    class Kernel(torch.nn.Module):
        def forward(self, x):
            raise AssertionError("a kernel for inference gives no gradients")

    norm, revision = model.get_decoder().norm, mogr.load_backbone(**given).revision
    _replace_forward(norm, Kernel, repo="a repository")  # As transformers does when it loads a model onto a GPU.
    model._use_kernels = True
    assert mogr.load_backbone(**given).revision == revision
    assert model.use_kernels and norm.forward.__func__ is Kernel.forward


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_quantized_model_is_run_as_it_is(bits, shrunk, model, processor, open_shrunk):
    config = quantization_config(bits, AutoModelForImageTextToText, model.config, torch.float32)
    model = AutoModelForImageTextToText.from_pretrained(shrunk(NAME), quantization_config=config, device_map="cpu")
    keep_trainable(model)
    model = peft.get_peft_model(model, peft.LoraConfig(**LORA, target_modules=["q_proj"]))
    before = state_of(model, processor)
    backbone = mogr.load_backbone(model=model, processor=processor, answer_prefix="")
    assert backbone.quantize == bits and backbone.fingerprint == open_shrunk(NAME).fingerprint
    mogr.Adapter.load(backbone, random_adapter(backbone)).remove()
    mogr.score(backbone, ITEMS, ["vt"])
    assert state_of(model, processor) == before

    digest = digests.modules_digest(model.named_modules())
    assert_own_logits(backbone, model, processor, 1e-3)
    assert digests.modules_digest(model.named_modules()) == digest


def test_a_backbone_follows_its_model_and_encodes_only_when_it_must(given, model, processor, encoded):
    backbone = mogr.load_backbone(**given)
    layer, decoder = model.model.multi_modal_projector.linear_2, model.get_decoder()
    changes = [
        (lambda: layer.weight.data.mul_(-1), len(ITEMS)),
        (lambda: setattr(layer.weight, "data", layer.weight.data.flip(0)), len(ITEMS)),
        (lambda: setattr(layer, "bias", torch.nn.Parameter(layer.bias + 1)), len(ITEMS)),
        (lambda: decoder.layers[0].mlp.up_proj.weight.data.mul_(2), 0),
    ]
    earlier = assert_own_logits(backbone, model, processor)
    for change, expected in changes:
        change()
        encoded.clear()
        now = assert_own_logits(backbone, model, processor)
        assert len(encoded) == expected and gap(now, earlier) > 1e-3
        earlier = now

    for change in (lambda: layer.register_forward_hook(lambda *_: None), model.bfloat16):
        backbone = mogr.load_backbone(**given)
        change()
        with pytest.raises(mogr.MogrError, match="have changed since"):
            mogr.score(backbone, ITEMS)


def test_a_tracer_follows_the_switching_of_adapters(model, processor):
    model = with_peft_model(model)
    model.add_adapter("other", peft.LoraConfig(**LORA, target_modules=["q_proj"]))
    tracer = mogr.Tracer(model, processor=processor, answer_prefix="")

    def traced():
        found = tracer.lens(ITEMS[:1], tracer.residuals(ITEMS[:1], "vt", [-1]))[0, 0]
        assert gap(found, assert_own_logits(tracer.backbone, model, processor)[: len(found)]) < 1e-4
        return found

    mine = traced()
    with model.disable_adapter():
        base = traced()
    model.set_adapter("other")
    other = traced()
    model.merge_adapter()
    assert gap(traced(), other) < 1e-4 and min(gap(mine, base), gap(mine, other), gap(base, other)) > 1e-3


def test_the_users_own_hook_applies_and_its_features_are_not_reused(given, model, processor):
    layer, scale = model.model.multi_modal_projector, [1.0]
    forward = layer.forward
    layer.forward = functools.wraps(forward)(lambda features: scale[0] * forward(features))
    backbone = mogr.load_backbone(**given)
    first = assert_own_logits(backbone, model, processor)
    scale[0] = -1.0
    assert gap(assert_own_logits(backbone, model, processor), first) > 1e-3


def test_a_run_resumes_only_on_the_same_weights_and_processor(given, model, processor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = mogr.evaluate(**given, data=ITEMS)
    settings = json.loads((result.out / "run.json").read_text())["settings"]
    assert result.out.name == f"evaluate-{NAME}-in-memory-list"
    assert (settings["model"], settings["processor"]) == (model.name_or_path, None)

    own_logits(model, processor, mogr.score(mogr.load_backbone(**given), ITEMS))  # Using it changes nothing.
    monkeypatch.setattr(scoring, "predict_window", None)
    assert mogr.evaluate(**given, data=ITEMS) == result
    other = copy.deepcopy(processor)
    other.image_processor.do_normalize = False
    with pytest.raises(mogr.MogrError, match="model revision has changed"):
        mogr.evaluate(**given | {"processor": other}, data=ITEMS)
    model.get_decoder().layers[-1].mlp.down_proj.weight.data[-1, -1] += 1e-3
    with pytest.raises(mogr.MogrError, match="model revision has changed"):
        mogr.evaluate(**given, data=ITEMS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_digest_sees_any_flipped_bit_and_any_swap(dtype, monkeypatch):
    monkeypatch.setattr(digests, "WORDS_A_SUM", 4)
    monkeypatch.setattr(digests, "_multipliers", digests._multipliers.__wrapped__)
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 3, dtype=dtype)
    seen = [digests.modules_digest([("", layer)])]
    for weight in layer.parameters():
        content = weight.data.view(-1).view(torch.uint8)
        for place in range(8 * len(content)):
            content[place // 8] ^= 1 << place % 8
            seen.append(digests.modules_digest([("", layer)]))
    layer.weight.data = layer.weight.data.flip(1)
    seen.append(digests.modules_digest([("", layer)]))
    assert len(set(seen)) == len(seen) and digests.modules_digest([("", copy.deepcopy(layer))]) == seen[-1]


def test_what_cannot_work_is_refused(given, model, processor, shrunk):
    language_model = transformers.AutoModelForCausalLM.from_config(model.config.text_config)
    prompt_tuned = peft.get_peft_model(
        language_model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    for change, message in [
        ({"model": 3}, "or a loaded transformers model, not an object of type int"),
        ({"model": None}, "not None"),
        ({"model": torch.nn.Linear(1, 1)}, "type Linear"),
        ({"model": model.model}, "gives no logits"),
        ({"model": language_model}, "is a language model"),
        ({"model": prompt_tuned}, "prompt tuning"),
        ({"model": copy.deepcopy(model).to("meta")}, "whole on one device"),
        ({"model": shrunk(NAME)}, "processor goes with a model that is loaded"),
        ({"processor": None}, "needs processor="),
        ({"processor": processor.image_processor}, "needs processor="),
        ({"dtype": "bfloat16"}, "dtype is float32"),
        ({"device": "cuda"}, "device is cpu"),
        ({"quantize": "4bit"}, "quantize does not apply"),
        ({"endpoint": "http://localhost:1/v1"}, "endpoint does not apply"),
        ({"devices": 2}, "cannot share a loaded model"),
    ]:
        with pytest.raises(mogr.MogrError, match=message):
            mogr.evaluate(**given | change, data=ITEMS)
    with pytest.raises(mogr.MogrError, match="save the model"):
        mogr.export(adapter="any", model=model)
    with pytest.raises(mogr.MogrError, match="models must hold names"):
        mogr.audit(models=[model])
