import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

import mogr
from mogr.models import checks, onednn, source
from mogr.models.image_settings import trained_image_settings
from mogr.models.presets import PRESETS, find_preset, same_model
from mogr.models.template import Template
from tests.plain import gap, logits, picture, plain_logits, question


def test_presets_answer_to_names_and_hub_ids():
    for name, preset in PRESETS.items():
        assert find_preset(name.upper()) == find_preset(preset.hub_id) == preset
    assert sum(preset.large for preset in PRESETS.values()) == 12


def test_the_qwen_preset_takes_the_same_path(shrunk, open_shrunk, monkeypatch):
    asked, folder = [], str(shrunk("published/qwen2.5-vl-3b"))
    monkeypatch.setattr(source, "cached_file", lambda name, *_, **__: asked.append(name) or "snapshots/abc/config.json")
    for loader in (source.AutoConfig, source.AutoProcessor, source.AutoModelForImageTextToText):
        real = loader.from_pretrained
        monkeypatch.setattr(loader, "from_pretrained", lambda _, real=real, **options: real(folder, **options))
    backbone = mogr.load_backbone(model="qwen2.5-vl-3b", device="cpu", answer_prefix="")
    assert asked == [backbone.name] == ["Qwen/Qwen2.5-VL-3B-Instruct"] and backbone.revision == "abc"
    assert backbone.template.processor.image_processor.size.longest_edge == 1024 * 1024
    assert mogr.score(backbone, [question()]) == mogr.score(open_shrunk("published/qwen2.5-vl-3b"), [question()])
    with pytest.raises(mogr.MogrError, match="does not answer with a letter"):  # A preset is checked as well.
        mogr.load_backbone(model="qwen2.5-vl-3b", device="cpu")


def test_the_answer_prefix_is_found_by_trial(smolvlm, monkeypatch):
    monkeypatch.setattr(smolvlm, "template", Template(smolvlm.template.processor, "Nonsense", frames=8))
    checks.adopt_answer_prefix(smolvlm)
    assert smolvlm.template.answer_prefix == "Answer:"


def test_a_model_that_writes_no_letter_is_refused(tiny_model):
    with pytest.raises(mogr.MogrError, match=r"does not answer with a letter.*--answer-prefix"):
        mogr.load_backbone(model=tiny_model)


def test_a_given_prefix_is_kept_and_its_letter_mass_is_reported_at_load(tiny_model, capsys):
    mogr.load_backbone(model=tiny_model, answer_prefix="So:", device="cpu")
    printed = capsys.readouterr().err
    assert "runs on cpu in float32, through the fast path" in printed
    assert "image splitting off, 64 tokens for a 512 × 512 image" in printed
    assert "After the answer prefix 'So:', only 0.0% of" in printed


def test_a_preset_architecture_is_held_to_its_own_forward_too(tiny_model):
    def scale_logits_of_images(_module, _inputs, keywords, output):
        output.logits *= 2 if "pixel_values" in keywords else 1

    backbone = mogr.load_backbone(model=tiny_model, answer_prefix="")
    backbone.model.register_forward_hook(scale_logits_of_images, with_kwargs=True)
    with pytest.raises(mogr.MogrError, match="do not give its logits"):
        checks.choose_encoder(backbone)


def test_a_model_whose_batches_differ_is_run_one_prompt_at_a_time(shrunk):
    def mix_rows(_module, _inputs, output):
        return output + (output.mean(0) - output)

    backbone = mogr.load_backbone(model=shrunk("gemma-3-4b"), answer_prefix="")
    items = [question(), question("b", question="Which two?")]
    expected = logits(mogr.score(backbone, items))
    backbone.decoder.layers[0].register_forward_hook(mix_rows)
    checks.choose_encoder(backbone)
    assert backbone.encoder.description.endswith("one prompt at a time")
    assert gap(logits(mogr.score(backbone, items)), expected) < 1e-5


def test_only_a_preset_or_a_copy_of_one_turns_image_splitting_off(tiny_model, smolvlm, tmp_path):
    def splits(folder):
        return source.find_source(str(folder)).processor().image_processor.do_image_splitting

    assert not splits(tiny_model)
    assert splits(shutil.copytree(tiny_model, tmp_path / "my-idefics"))
    (tmp_path / "renamed").symlink_to(Path(cached_file(smolvlm.name, "config.json")).parent)
    assert not splits(tmp_path / "renamed")
    assert not splits(shutil.copytree(tmp_path / "renamed", tmp_path / "copied"))


def test_mirrors_and_quantized_copies_are_the_same_model():
    for mirror in (
        "unsloth/Qwen2.5-VL-3B-Instruct-unsloth-bnb-4bit",
        "/models/qwen2.5-vl-3b",
        "a/Qwen2.5-VL-3B-Instruct",
    ):
        assert same_model("Qwen/Qwen2.5-VL-3B-Instruct", mirror)
    assert not same_model("qwen2.5-vl-3b", "Qwen/Qwen2.5-VL-7B-Instruct")


@pytest.mark.parametrize("name", ["qwen2.5-vl-3b", "qwen3-vl-4b", "qwen3.5-0.8b"])
def test_max_pixels_works_as_in_qwens_own_processor(shrunk, name):
    folder, image = shrunk(f"published/{name}"), picture(1500, 1200).load()
    for given, pixels in ((None, 1024**2), ({"max_pixels": 200_704}, 200_704), ({"max_pixels": 4_000_000}, 4_000_000)):
        ours = source.find_source(str(folder)).processor(given).image_processor(image)
        theirs = AutoProcessor.from_pretrained(folder, max_pixels=pixels).image_processor(image)
        assert ours["image_grid_thw"].tolist() == theirs["image_grid_thw"].tolist()
        assert (
            0.9 < ours["image_grid_thw"].prod() * (14 if "2.5" in name else 16) ** 2 / min(pixels, 1500 * 1200) < 1.02
        )


@pytest.mark.parametrize(
    ("name", "settings"), [("internvl3-8b", {"crop_to_patches": False}), ("gemma-3-4b", {"do_pan_and_scan": True})]
)
def test_a_setting_that_the_processor_would_override_takes_effect(shrunk, open_shrunk, name, settings):
    changed = mogr.load_backbone(model=shrunk(name), answer_prefix="", image_settings=settings)
    item = question(image=picture(1200, 400))
    (usual,), (prompt,) = (each.prompts([(item, "v")]) for each in (open_shrunk(name), changed))
    assert prompt.is_media.sum() != usual.is_media.sum()
    (row,) = mogr.score(changed, [item], ["v"])
    stock = AutoModelForImageTextToText.from_pretrained(shrunk(name)), AutoProcessor.from_pretrained(shrunk(name))
    assert gap(row.logits, plain_logits(*stock, row, item.image, **settings)) < 1e-5


@pytest.mark.parametrize(
    ("name", "settings"),
    [("internvl3-8b", {"crop_to_patches": False, "max_patches": 4}), ("gemma-3-4b", {"pan_and_scan_max_num_crops": 2})],
)
def test_a_setting_without_effect_is_an_error(shrunk, name, settings):
    with pytest.raises(mogr.MogrError, match=rf"{[*settings][-1]} = \d has no effect"):
        mogr.load_backbone(model=shrunk(name), answer_prefix="", image_settings=settings)


def test_an_adapter_of_the_first_release_gets_the_images_that_it_was_trained_on():
    unsplit = {
        "image_settings": None,
        "image_processing": {"size": {"longest_edge": 1456}, "do_image_splitting": False},
    }
    assert trained_image_settings(unsplit) == {"do_image_splitting": False}
    ignored = {"image_settings": {"crop_to_patches": False}}
    assert trained_image_settings(ignored) is None
    assert trained_image_settings(ignored | {"image_setting": "tiling off"}) == {"crop_to_patches": False}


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
