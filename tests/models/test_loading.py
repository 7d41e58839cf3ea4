import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import mogr
from mogr.models import load, onednn, source
from mogr.models.presets import PRESETS, find_preset
from mogr.models.template import Template
from tests.architectures import randomise, shrink
from tests.plain import gap, question


def test_presets_answer_to_names_and_hub_ids():
    for name, preset in PRESETS.items():
        assert find_preset(name.upper()) == find_preset(preset.hub_id) == preset
    assert sum(preset.large for preset in PRESETS.values()) == 7


def test_the_qwen_preset_takes_the_same_path(shrunk, open_shrunk, monkeypatch):
    asked, folder = [], str(shrunk("qwen2.5-vl-3b"))
    monkeypatch.setattr(source, "cached_file", lambda name, *_, **__: asked.append(name) or "snapshots/abc/config.json")
    for loader in (source.AutoConfig, source.AutoProcessor, source.AutoModelForImageTextToText):
        real = loader.from_pretrained
        monkeypatch.setattr(loader, "from_pretrained", lambda _, real=real, **options: real(folder, **options))
    backbone = mogr.load_backbone(model="qwen2.5-vl-3b", device="cpu")
    assert asked == [backbone.name] == ["Qwen/Qwen2.5-VL-3B-Instruct"] and backbone.revision == "abc"
    assert backbone.template.processor.image_processor.size.longest_edge == 1024 * 1024
    assert mogr.score(backbone, [question()]) == mogr.score(open_shrunk("qwen2.5-vl-3b"), [question()])


def test_the_answer_prefix_is_found_by_trial(smolvlm, monkeypatch):
    monkeypatch.setattr(smolvlm, "template", Template(smolvlm.template.processor, "Nonsense", frames=8))
    load.adopt_answer_prefix(smolvlm)
    assert smolvlm.template.answer_prefix == "Answer:"


def test_a_model_that_writes_no_letter_is_refused(tiny_model):
    with pytest.raises(mogr.MogrError, match=r"does not answer with a letter.*--answer-prefix"):
        mogr.load_backbone(model=tiny_model)


def test_an_untested_architecture_is_checked_against_its_own_forward(tiny):
    def scale_logits(_module, _inputs, output):
        output.logits *= 2

    load.require_exact_path(tiny)
    with tiny.model.register_forward_hook(scale_logits), pytest.raises(mogr.MogrError, match="do not give its logits"):
        load.require_exact_path(tiny)


def test_a_model_that_feeds_images_into_later_layers_is_refused(shrunk, tmp_path):
    folder = shutil.copytree(shrunk("qwen2.5-vl-3b"), tmp_path / "deepstack")
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 4, 4]}
    vision = {"patch_size": 14, "deepstack_visual_indexes": [0]}
    config = AutoConfig.for_model("qwen3_vl", text_config={"rope_parameters": rope}, vision_config=vision)
    randomise(AutoModelForImageTextToText.from_config(shrink(config))).save_pretrained(folder)
    with pytest.raises(mogr.MogrError, match=r"cannot run .*deepstack_visual_embeds"):
        mogr.load_backbone(model=folder, answer_prefix="")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "qwen9"}, "unknown model 'qwen9'.*qwen2.5-vl-3b"),
        ({"model": "./no/such/folder"}, "unknown model"),
        ({"device": "abacus"}, "cannot use the device abacus"),
        ({"dtype": "int4"}, "dtype must be one of"),
        ({"image_settings": {"sharpen": True}}, "no image setting is called sharpen"),
    ],
)
def test_bad_settings_name_their_cause(tiny_model, settings, message):
    with pytest.raises(mogr.MogrError, match=message):
        mogr.load_backbone(**{"model": tiny_model} | settings)


def test_pickled_weights_are_not_loaded(tiny, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(tiny.model.state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(mogr.MogrError, match=r"cannot load the model.*safetensors"):
        mogr.load_backbone(model=folder, answer_prefix="")


@pytest.mark.parametrize("bias", [False, True])
def test_onednn_layers_equal_torchs_forward_and_backward(bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(33, 17, bias=bias).requires_grad_(False), torch.randn(5, 2, 33, requires_grad=True)

    def both():
        output = layer(x.transpose(0, 1))
        return output.detach(), torch.autograd.grad(output.square().sum(), x)[0]

    expected = both()
    onednn.speed_up(layer)
    assert isinstance(layer, onednn.OneDnnLinear) == onednn.AVAILABLE
    assert max(map(gap, both(), expected)) < 1e-5
