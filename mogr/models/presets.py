"""The models that mogr knows by a short name, and what is particular to their families."""

import re
from pathlib import PurePath
from typing import Any, NamedTuple


class Family(NamedTuple):
    """What is particular to an architecture. One that `FAMILIES` does not list has these defaults."""

    trains_end_of_turn: bool = False
    """Recipe `paper` averages the loss over the letter and the end of the turn, as MoGround's script does for Qwen."""
    limits_each_frame: bool = False
    """Its video processor's limit on pixels is for each frame, and not for the whole video."""
    attention_gates: tuple[str, ...] = ()
    """Projections in its attention that are none of q, k, v and o, and so get no LoRA."""
    packs_windows: bool = False
    """Its vision tower packs all images into one sequence, and can hand its attention the bounds of the windows."""


_QWEN2 = Family(trains_end_of_turn=True, limits_each_frame=True, packs_windows=True)
_QWEN3 = Family(trains_end_of_turn=True, packs_windows=True)
_QWEN3_5 = _QWEN3._replace(attention_gates=("in_proj_a", "in_proj_b", "in_proj_z"))
FAMILIES = {
    "qwen2_vl": _QWEN2,
    "qwen2_5_vl": _QWEN2,
    "qwen3_vl": _QWEN3,
    "qwen3_vl_moe": _QWEN3,
    "qwen3_5": _QWEN3_5,
    "qwen3_5_moe": _QWEN3_5,
}


class Preset(NamedTuple):
    """A model on the hub, and how mogr runs it by default."""

    hub_id: str
    architecture: str
    """The `model_type` of its transformers config."""
    answer_prefix: str = ""
    """What the model writes before its letter."""
    large: bool = True
    """Whether it gets the harder drawn questions, and has its capability checked on MMStar."""
    image_settings: tuple[tuple[str, object], ...] = ()
    """Changes to the image processor that it ships with."""
    fingerprint: str | None = None
    """The start of its weights' fingerprint, by which a local copy is known under any name."""


def _smolvlm(hub_id: str, architecture: str, fingerprint: str) -> Preset:
    one_tile = (("do_image_splitting", False),)  # Instead of up to 17, which a CPU takes 17 times as long over.
    return Preset(hub_id, architecture, "Answer:", large=False, image_settings=one_tile, fingerprint=fingerprint)


PRESETS = {
    "smolvlm-256m": _smolvlm("HuggingFaceTB/SmolVLM-256M-Instruct", "idefics3", "372ffde5ff5e30c2"),
    "smolvlm-500m": _smolvlm("HuggingFaceTB/SmolVLM-500M-Instruct", "idefics3", "eb9ece4584fd7b9a"),
    "smolvlm2-256m": _smolvlm("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "smolvlm", "58140f9bc6a46d4b"),
    "qwen2-vl-2b": Preset("Qwen/Qwen2-VL-2B-Instruct", "qwen2_vl"),
    "qwen2.5-vl-3b": Preset("Qwen/Qwen2.5-VL-3B-Instruct", "qwen2_5_vl"),
    "qwen2.5-vl-7b": Preset("Qwen/Qwen2.5-VL-7B-Instruct", "qwen2_5_vl"),
    "qwen3-vl-4b": Preset("Qwen/Qwen3-VL-4B-Instruct", "qwen3_vl"),
    "qwen3.5-0.8b": Preset("Qwen/Qwen3.5-0.8B", "qwen3_5"),
    "gemma-3-4b": Preset("google/gemma-3-4b-it", "gemma3"),
    "gemma-4-e2b": Preset("google/gemma-4-E2B-it", "gemma4"),
    "internvl3-8b": Preset("OpenGVLab/InternVL3-8B-hf", "internvl"),
    "internvl3.5-2b": Preset("OpenGVLab/InternVL3_5-2B-HF", "internvl"),
    "llava-1.5-7b": Preset("llava-hf/llava-1.5-7b-hf", "llava"),
    "llava-next-8b": Preset("llava-hf/llama3-llava-next-8b-hf", "llava_next"),
    "llava-onevision-7b": Preset("llava-hf/llava-onevision-qwen2-7b-ov-hf", "llava_onevision"),
}
QUANTIZED_SUFFIX = re.compile(r"([-_](unsloth|bnb|[48]bit|int[48]|nf4|fp8|awq|gptq))+$")


def find_preset(model: str) -> Preset | None:
    """Return the preset with this name or hub id, if there is one."""
    wanted = model.lower()
    return next((preset for name, preset in PRESETS.items() if wanted in (name, preset.hub_id.lower())), None)


def same_model(first: str, second: str) -> bool:
    """Tell by name alone whether two presets, hub ids or folders are one model. A mirror of it counts as well."""
    return _bare_name(first) == _bare_name(second)


def find_family(config: Any) -> Family:
    """Return what is particular to the architecture of a model with this transformers config."""
    return FAMILIES.get(config.model_type, Family())


def _bare_name(model: str) -> str:
    path = PurePath(model)
    if path.parent.name == "snapshots":  # The hub's cache keeps a model in models--owner--name/snapshots/commit.
        return _bare_name(path.parents[1].name.rpartition("--")[2])
    preset = find_preset(path.name)
    return QUANTIZED_SUFFIX.sub("", PurePath(preset.hub_id if preset else model).name.lower())
