"""Small configs and processors for each of the presets' architectures."""

import functools
from collections.abc import Callable
from typing import Any

import transformers
from transformers import AutoConfig

from mogr.diagnostics.small_tokenizer import PAD, chat_template, small_tokenizer

WIDTH, LAYERS = 64, 3
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}

Parts = tuple[Any, Any]
"""A config and its processor."""


def full_size_qwen() -> Parts:
    """Return a config with every size of Qwen2.5-VL-3B, and a processor for it."""
    text = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36, "vocab_size": 151936}
    text |= {"num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 128000}
    vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 2048}
    vision_layout = {"fullatt_block_indexes": [7, 15, 23, 31], "tokens_per_second": 2}
    return _qwen("qwen2_5_vl", text | _mrope([16, 24, 24]), vision | vision_layout, 12845056)


def wide_head_qwen() -> Parts:
    """Return a small Qwen2.5-VL whose attention heads have their real size, by which CUDA picks its kernels."""
    tower = _qwen_tower(fullatt_block_indexes=[1], hidden_size=160, out_hidden_size=256)
    return _qwen("qwen2_5_vl", {"hidden_size": 256} | _mrope([16, 24, 24]), tower)


def text_config(tokenizer: Any, **changes: Any) -> dict[str, Any]:
    """Return the fields of a small decoder for this tokenizer."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": LAYERS, "vocab_size": len(tokenizer)}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "eos", "bos")}
    return sizes | heads | ids | changes


def _ids(tokenizer: Any, **markers: str) -> dict[str, int]:
    return {f"{name}_token_id": tokenizer.convert_tokens_to_ids(marker) for name, marker in markers.items()}


def _mrope(section: list[int], **more: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": section} | more}


def _qwen(architecture: str, text: dict[str, Any], vision: dict[str, Any], max_pixels: int = 160 * 160) -> Parts:
    markers = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    markers |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    tokenizer = small_tokenizer(*markers.values(), "<think>", "</think>")
    config = AutoConfig.for_model(
        architecture,
        text_config=text_config(tokenizer, **text),
        vision_config=vision,
        tie_word_embeddings=True,
        **_ids(tokenizer, **markers),
    )
    image, video = (f"<|vision_start|>{markers[kind]}<|vision_end|>" for kind in ("image", "video"))
    generation = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL"}.get(architecture, "Qwen3VL")
    videos = transformers.Qwen3VLVideoProcessor if generation == "Qwen3VL" else transformers.Qwen2VLVideoProcessor
    size = {"shortest_edge": 56 * 56, "longest_edge": max_pixels}
    return config, getattr(transformers, f"{generation}Processor")(
        image_processor=transformers.Qwen2VLImageProcessor(size=size, patch_size=config.vision_config.patch_size),
        video_processor=videos(size=dict(size), patch_size=config.vision_config.patch_size),
        tokenizer=tokenizer,
        chat_template=chat_template(image, video, thinks=architecture == "qwen3_5"),
    )


def _qwen2() -> Parts:
    return _qwen("qwen2_vl", _mrope([4, 6, 6]), {"depth": 2, "embed_dim": 32, "num_heads": 2, "hidden_size": WIDTH})


def _qwen_tower(**changes: Any) -> dict[str, Any]:
    return {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": WIDTH} | changes


def _qwen2_5() -> Parts:
    return _qwen("qwen2_5_vl", _mrope([4, 6, 6]), _qwen_tower(fullatt_block_indexes=[1]))


def _qwen3() -> Parts:
    text = {"head_dim": 32} | _mrope([6, 5, 5], mrope_interleaved=True)
    return _qwen("qwen3_vl", text, _qwen_tower(deepstack_visual_indexes=[0, 1], num_position_embeddings=64))


def _qwen3_5() -> Parts:
    text = {"head_dim": 32, "layer_types": ["linear_attention", "linear_attention", "full_attention"]}
    text |= {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")}
    text |= {f"linear_{name}": 16 for name in ("key_head_dim", "value_head_dim")}
    text |= _mrope([2, 1, 1], mrope_interleaved=True, partial_rotary_factor=0.25)
    return _qwen("qwen3_5", text, _qwen_tower(num_position_embeddings=64))


def _llava(architecture: str, language_model: str = "llama", **text: Any) -> Parts:
    onevision = architecture == "llava_onevision"
    tokenizer = small_tokenizer("<image>", "<video>", bos=not onevision)
    tiles = [[56, 112], [112, 56], [112, 112]]
    tiling: dict[str, Any] = {} if architecture == "llava" else {"image_grid_pinpoints": tiles}
    tower = "siglip_vision_model" if onevision else "clip_vision_model"
    config = AutoConfig.for_model(
        architecture,
        text_config=text_config(tokenizer, model_type=language_model, **text),
        vision_config=VISION | {"model_type": tower, "image_size": 56, "patch_size": 14},
        **_ids(tokenizer, image="<image>", **({"video": "<video>"} if onevision else {})),
        **tiling,
    )
    square = {"height": 56, "width": 56}
    shared = {"tokenizer": tokenizer, "chat_template": chat_template("<image>", "<video>", media_first=True)}
    shared["vision_feature_select_strategy"] = config.vision_feature_select_strategy
    if onevision:
        images = transformers.LlavaOnevisionImageProcessor(size=square, **tiling)
        videos = transformers.LlavaOnevisionVideoProcessor(size=square)
        return config, transformers.LlavaOnevisionProcessor(
            images, video_processor=videos, num_image_tokens=16, **shared
        )
    kinds = ("LlavaNextImageProcessor", "LlavaNextProcessor") if tiling else ("CLIPImageProcessor", "LlavaProcessor")
    images = getattr(transformers, kinds[0])(size={"shortest_edge": 56}, crop_size=square, **tiling)
    return config, getattr(transformers, kinds[1])(images, patch_size=14, num_additional_image_tokens=1, **shared)


def _internvl() -> Parts:
    tokenizer = small_tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<patch>", video_token="<video>"
    )
    config = AutoConfig.for_model(
        "internvl",
        text_config=text_config(tokenizer, model_type="qwen3", head_dim=32),
        vision_config=VISION | {"image_size": [56, 56], "patch_size": [14, 14]},
        image_seq_length=4,
        **_ids(tokenizer, image="<patch>"),
    )
    square = {"height": 56, "width": 56}
    images, videos = transformers.GotOcr2ImageProcessor(size=square), transformers.InternVLVideoProcessor(size=square)
    return config, transformers.InternVLProcessor(images, tokenizer, videos, 4, chat_template("<patch>", "<video>"))


def _smolvlm(architecture: str) -> Parts:
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = small_tokenizer(
        "<image>", "<video>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>", *tiles
    )
    config = AutoConfig.for_model(
        architecture,
        text_config=text_config(tokenizer, model_type="llama"),
        vision_config=VISION | {"image_size": 64, "patch_size": 8},
        scale_factor=2,
        **_ids(tokenizer, image="<image>", pad=PAD),
    )
    sizes: dict[str, Any] = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}
    shared = {"tokenizer": tokenizer, "image_seq_len": 16, "chat_template": chat_template("<image>", "<video>")}
    if architecture == "idefics3":
        return config, transformers.Idefics3Processor(transformers.Idefics3ImageProcessor(**sizes), **shared)
    images, videos = transformers.SmolVLMImageProcessor(**sizes), transformers.SmolVLMVideoProcessor(**sizes)
    return config, transformers.SmolVLMProcessor(images, video_processor=videos, **shared)


def _gemma_text(tokenizer: Any, kinds: str, **changes: Any) -> dict[str, Any]:
    """The window is shorter than a prompt, so that a mistake in it shows."""
    layer_types = [{"s": "sliding_attention", "f": "full_attention"}[kind] for kind in kinds]
    layout = {"layer_types": layer_types, "num_hidden_layers": len(kinds), "sliding_window": 24, "head_dim": 32}
    return text_config(tokenizer, **layout, **changes)


def _gemma3() -> Parts:
    tokenizer = small_tokenizer(bos=True, boi_token="<image>", eoi_token="</image>", image_token="<patch>")
    config = AutoConfig.for_model(
        "gemma3",
        text_config=_gemma_text(tokenizer, "ssf", query_pre_attn_scalar=32),
        vision_config=VISION | {"image_size": 112, "patch_size": 14, "vision_use_head": False},
        mm_tokens_per_image=16,
        **_ids(tokenizer, boi="<image>", eoi="</image>", image="<patch>"),
    )
    images = transformers.Gemma3ImageProcessor(size={"height": 112, "width": 112})
    return config, transformers.Gemma3Processor(images, tokenizer, chat_template("<image>", bos=True), 16)


def _gemma4() -> Parts:
    markers = {"boi": "<image>", "eoi": "</image>", "image": "<patch>", "audio": "<sound>"}
    named = {f"{name}_token": marker for name, marker in (markers | {"boa": "<audio>", "eoa": "</audio>"}).items()}
    tokenizer = small_tokenizer("<|video|>", bos=True, **named)
    per_layer = {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": len(tokenizer)}
    config = AutoConfig.for_model(
        "gemma4",
        text_config=_gemma_text(
            tokenizer, "sff", global_head_dim=32, num_kv_shared_layers=1, final_logit_softcapping=3.0, **per_layer
        ),
        vision_config=VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 256},
        **_ids(tokenizer, video="<|video|>", **markers),
    )
    return config, transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessor(max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        chat_template("<patch>", "<|video|>", bos=True),
    )


ARCHITECTURES: dict[str, Callable[..., Parts]] = {
    "idefics3": functools.partial(_smolvlm, "idefics3"),
    "smolvlm": functools.partial(_smolvlm, "smolvlm"),
    "qwen2_vl": _qwen2,
    "qwen2_5_vl": _qwen2_5,
    "qwen3_vl": _qwen3,
    "qwen3_5": _qwen3_5,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "internvl": _internvl,
    "llava": functools.partial(_llava, "llava"),
    "llava_next": functools.partial(_llava, "llava_next"),
    "llava_onevision": functools.partial(_llava, "llava_onevision", "qwen2"),
}
