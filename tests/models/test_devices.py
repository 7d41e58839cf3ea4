"""What goes wrong only on a card, on the pretend one."""

import sys
from unittest import mock

import pytest
import torch

import mogr
from mogr.models import devices, quantization
from mogr.models.chat import Request
from mogr.models.chat_local import LocalChat
from mogr.vector.config import TrainingSettings
from mogr.vector.training import train
from tests.plain import gap, logits, mixed_items, picture, question
from tests.pretend_device import pretend_device


@pytest.fixture
def qwen(shrunk):
    folder = shrunk("qwen2.5-vl-3b")
    return lambda **settings: mogr.load_backbone(model=folder, answer_prefix="", **settings)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a program of that name on the path, beside a torch that sees no card."""

    def install(output, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    return install


def test_a_card_loads_offline_without_hub_kernels_and_says_how_it_runs(qwen, capsys):
    with pretend_device():
        backbone = qwen()
    assert not backbone.model.use_kernels
    assert "runs on cuda:0 (pretend) in bfloat16, through the fast path" in (printed := capsys.readouterr().err)
    assert "25 tokens for a 512 × 512 image" in printed


def test_cudnn_attention_is_off_in_mogrs_passes_and_in_no_others(qwen):
    with pretend_device() as device:
        backbone = qwen()
        train(backbone, mixed_items(), TrainingSettings(epochs=1))
        mogr.Tracer(backbone).residuals([question()], "vt")
        LocalChat(backbone.name).ask([Request("Describe it.", picture(60, 60), max_tokens=2)], "Writing")
        assert set(device.attention) == {False}
        torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 8, device="cuda"))
        assert device.attention[True] == 1


def test_a_card_that_torch_cannot_use_stops_the_run(nvidia_smi, monkeypatch):
    assert devices.pick_device().type == "cpu"
    nvidia_smi("NVIDIA A100, 470.57")
    with pytest.raises(mogr.MogrError, match=r"A100, driver 470.57.*cannot use.*pytorch.org.*--device cpu"):
        devices.pick_device()
    with pytest.raises(mogr.MogrError, match="A100"):
        mogr.evaluate(devices=2)
    assert devices.pick_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.pick_device().type == "cpu"


def test_a_driver_without_a_card_is_no_card(nvidia_smi):
    nvidia_smi("No devices were found", status=6)
    assert devices.pick_device().type == "cpu"
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", status=18)
    with pytest.raises(mogr.MogrError, match="version mismatch"):
        devices.pick_device()


def test_a_card_without_native_bfloat16_gets_float32_and_is_told_so(qwen, capsys):
    with pretend_device(major=7):
        assert qwen().model.dtype == torch.float32
        assert "has no native bfloat16" in capsys.readouterr().err
        assert qwen(dtype="float16").model.dtype == torch.float16


def test_training_fits_itself_to_a_small_card(qwen, capsys):
    items = [
        question(str(number), image=picture(160, 160, number), caption=f"{number} cats. " * 30) for number in range(8)
    ]
    settings = TrainingSettings(recipe="paper", epochs=1, p_dropped=0, p_adversarial=0, p_true=1)
    with pretend_device() as device:
        backbone = qwen()
        idle, device.peak = device.used, device.used
        train(backbone, items, settings)
        device.capacity = idle + (device.peak - idle) // 2
        train(backbone, items, settings)
    printed = capsys.readouterr().err
    assert "a training pass now holds" in printed and "checkpointing" not in printed


def test_running_out_in_the_vision_tower_names_the_item(qwen):
    with pretend_device() as device:
        backbone = qwen()
        device.capacity = device.used + 1000
        with pytest.raises(mogr.MogrError, match=r"file, line 3.*too little memory to encode.*--image-settings"):
            mogr.score(backbone, [question(image=picture(150, 150, 77), origin="file, line 3")], ["v"])


def test_running_out_in_the_output_head_lowers_its_batch(tiny, monkeypatch):
    expected, whole = mogr.score(tiny, mixed_items()), tiny.log_probabilities

    def short_of_memory(states):
        if len(states) > 2:
            raise torch.OutOfMemoryError
        return whole(states)

    monkeypatch.setattr(tiny, "log_probabilities", short_of_memory)
    found = mogr.score(tiny, mixed_items())
    assert gap(logits(found), logits(expected)) == 0
    assert [row.letter_mass for row in found] == pytest.approx([row.letter_mass for row in expected], rel=1e-4)


def test_importing_bitsandbytes_downloads_no_kernel(tmp_path, monkeypatch):
    """The real one asks for its kernel only on some CPUs, so this one stands in for it."""
    (tmp_path / "bitsandbytes.py").write_text(
        "from kernels import get_kernel\ntry:\n    get_kernel('a/b')\nexcept ImportError:\n    refused = True\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch("kernels.get_kernel") as download, mock.patch.dict(sys.modules):
        sys.modules.pop("bitsandbytes", None)
        quantization.import_bitsandbytes()
        assert sys.modules["bitsandbytes"].refused
    assert not download.called
