import json
import socket

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import mogr
from mogr.cli import COMMANDS
from mogr.diagnostics import command, numerics
from mogr.diagnostics.architectures import full_size_qwen
from mogr.models.presets import PRESETS
from tests.pretend_device import pretend_device


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"tried to reach {address}"))


def test_every_command_and_every_presets_architecture_pass_on_a_pretend_card(tmp_path):
    with pretend_device() as device:
        result = mogr.gpu_check(out=tmp_path / "check.json", full_size=False)
    written = json.loads((tmp_path / "check.json").read_text())
    checks = {check["name"]: check for check in written["checks"]}
    assert result.passed and written["passed"] and [path.name for path in tmp_path.iterdir()] == ["check.json"]
    assert {name.partition(" on ")[0] for name in checks} >= COMMANDS.keys() - {"gpu-check"}
    for preset in PRESETS.values():
        errors = checks[f"logits and gradients of {preset.architecture}"]["figures"]
        assert errors["float32"]["logits"] < 1e-5 and errors["float32"]["gradients"] < 1e-4
        assert errors["bfloat16"]["gradients"] > 1e-3
        assert checks[f"train-vector on {preset.architecture}"]["passed"]
    assert 0 < checks["training under the memory cap"]["figures"]["peak_gib"] < 1
    assert checks["speed beside plain loops"]["figures"]["training_empty_cache"]["ratio"] > 0
    assert set(device.attention) == {False}


def test_a_card_with_wrong_gradients_fails(shrunk, monkeypatch):
    attention = torch.nn.functional.scaled_dot_product_attention

    def faulty(query, *arguments, **keywords):
        output = attention(query, *arguments, **keywords)
        if output.is_cuda and output.requires_grad:
            output.register_hook(lambda gradient: gradient * (torch.nan if query.shape[2] == 64 else 0.5))
        return output

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", faulty)
    folder, device = shrunk("qwen2.5-vl-3b"), torch.device("cuda", 0)
    with pretend_device():
        with pytest.raises(mogr.MogrError, match=r"in float32 the logits are off by .* and the gradients by 0\.\d"):
            numerics.compare_with_cpu(folder, device)
        with pytest.raises(mogr.MogrError, match=r"not finite at the lengths \[64\]"):
            numerics.sweep_lengths(folder, device, [63, 64, 65])


def test_a_failure_is_recorded_and_the_other_checks_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_jobs", lambda *_: [("first", lambda: 1 / 0), ("second", lambda: {"figure": 2})])
    for _ in range(2):
        with pytest.raises(mogr.MogrError, match=r"1 of 2 checks failed \(first\)"):
            mogr.gpu_check(out=tmp_path / "check.json", device="cpu")
    written = json.loads((tmp_path / "check.json").read_text())
    first, second = written["checks"]
    assert not written["passed"] and "ZeroDivisionError" in first["error"] and second["figures"] == {"figure": 2}


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(mogr.MogrError, match="is in the way"):
        mogr.gpu_check(out=tmp_path / "mine.json", device="cpu")


def test_the_full_size_model_has_the_published_shapes(shared):
    def shapes(config):
        with torch.device("meta"):
            model = AutoModelForImageTextToText.from_config(config)
        return {name: weight.shape for name, weight in model.named_parameters()}

    ours, published = full_size_qwen()[0], AutoConfig.from_pretrained(shared / "backbones/qwen2.5-vl-3b")
    assert shapes(ours) == shapes(published)
    assert ours.text_config.rope_parameters["mrope_section"] == published.text_config.rope_parameters["mrope_section"]
    assert ours.vision_config.window_size == published.vision_config.window_size
