"""The models that mogr knows by a short name."""

from pathlib import PurePath
from typing import NamedTuple


class Preset(NamedTuple):
    hub_id: str
    answer_prefix: str = ""
    """What the model writes before its letter."""
    large: bool = True
    """One of the seven backbones of the MoGround paper."""


PRESETS = {
    "smolvlm-256m": Preset("HuggingFaceTB/SmolVLM-256M-Instruct", "Answer:", large=False),
    "smolvlm-500m": Preset("HuggingFaceTB/SmolVLM-500M-Instruct", "Answer:", large=False),
    "smolvlm2-256m": Preset("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "Answer:", large=False),
    "qwen2-vl-2b": Preset("Qwen/Qwen2-VL-2B-Instruct"),
    "qwen2.5-vl-3b": Preset("Qwen/Qwen2.5-VL-3B-Instruct"),
    "qwen2.5-vl-7b": Preset("Qwen/Qwen2.5-VL-7B-Instruct"),
    "internvl3-8b": Preset("OpenGVLab/InternVL3-8B-hf"),
    "llava-1.5-7b": Preset("llava-hf/llava-1.5-7b-hf"),
    "llava-next-8b": Preset("llava-hf/llama3-llava-next-8b-hf"),
    "llava-onevision-7b": Preset("llava-hf/llava-onevision-qwen2-7b-ov-hf"),
}


def same_model(first: str, second: str) -> bool:
    """By name alone, whether as a preset, a hub id or a folder."""
    names = (preset.hub_id if (preset := find_preset(name)) else name for name in (first, second))
    return len({PurePath(name).name.lower() for name in names}) == 1


def find_preset(model: str) -> Preset | None:
    """The preset with this name or hub id."""
    wanted = model.lower()
    return next((preset for name, preset in PRESETS.items() if wanted in (name, preset.hub_id.lower())), None)
