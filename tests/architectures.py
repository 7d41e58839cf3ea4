"""Shrunk random-weight models with their published configs and processors, and a few families that have no preset."""

import json
import shutil

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoProcessor

from mogr.diagnostics import architectures
from mogr.diagnostics.architectures import LAYERS, VISION, text_config
from mogr.diagnostics.random_models import randomise
from mogr.diagnostics.small_tokenizer import chat_template, small_tokenizer
from mogr.easy_options.config import BiasAuditorSettings
from mogr.models.presets import PRESETS

FAMILIES = (
    *("smolvlm-256m", "qwen2.5-vl-3b", "qwen2-vl-2b", "qwen3-vl-4b", "qwen3.5-0.8b", "gemma-3-4b", "gemma-4-e2b"),
    *("internvl3-8b", "llava-1.5-7b", "llava-next-8b", "llava-onevision-7b"),
)
PUBLISHED = (
    *("qwen2.5-vl-3b", "qwen2-vl-2b", "qwen3-vl-4b", "qwen3.5-0.8b", "gemma-3-4b", "gemma-4-e2b"),
    *("internvl3-8b", "internvl3.5-2b", "llava-1.5-7b", "llava-next-8b", "llava-onevision-7b"),
)
WIDTH = 48
GEMMA_MARKERS = {
    "gemma-3-4b": {"boi": "<start_of_image>", "eoi": "<end_of_image>", "image": "<image_soft_token>"},
    "gemma-4-e2b": {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "audio": "<|audio|>"},
}


def copy_files(name, shared, folder):
    """Put a backbone's config and processor into `folder`, borrowing what its published files lack."""
    backbones = shared / "backbones"
    borrowed = [backbones / "qwen2.5-vl-3b" / file for file in ("vocab.json", "merges.txt")]
    if name in ("llava-1.5-7b", "llava-next-8b"):
        borrowed = list((backbones / "llava-1.5-7b").glob("*token*"))
    folder.mkdir(parents=True, exist_ok=True)
    for path in (*borrowed, *(backbones / name).iterdir()):
        shutil.copyfile(path, folder / path.name)
    if name == "llava-next-8b":
        processor = json.loads((backbones / "llava-1.5-7b" / "processor_config.json").read_text())
        (folder / "processor_config.json").write_text(json.dumps(processor | {"processor_class": "LlavaNextProcessor"}))
        config = json.loads((folder / "config.json").read_text()) | {"image_token_index": 32000}
        config["text_config"] |= {"vocab_size": 32064, "bos_token_id": 1, "eos_token_id": 2}
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def stand_in_vocabulary(name, folder, config):
    """These three have vocabularies of their own, which are not at hand. Their markers get the stand-in's ids."""
    if name in GEMMA_MARKERS:
        markers = GEMMA_MARKERS[name]
        for path in [*folder.glob("*token*"), folder / "vocab.json", folder / "merges.txt"]:
            path.unlink()
        turns = ("<bos>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<|video|>")
        named = {f"{kind}_token": marker for kind, marker in markers.items()}
        tokenizer = small_tokenizer(*turns, bos=True, boa_token="<|audio>", eoa_token="<audio|>", **named)
        tokenizer.bos_token = "<bos>"
        tokenizer.save_pretrained(folder)
        markers = markers | ({"video": "<|video|>"} if name == "gemma-4-e2b" else {})
    else:
        tokenizer = transformers.Qwen2Tokenizer.from_pretrained(folder)
        tokenizer.save_pretrained(folder)
        markers = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
        markers |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    for kind, marker in markers.items():
        setattr(config, f"{kind}_token_id", tokenizer.convert_tokens_to_ids(marker))
    config.text_config.update({"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id})
    if name == "gemma-4-e2b":
        config.text_config.vocab_size_per_layer_input = len(tokenizer)


def save_shrunk(name, shared, folder, seed=0):
    if name in PUBLISHED:
        config = AutoConfig.from_pretrained(copy_files(name, shared, folder))
        if name in ("qwen3.5-0.8b", *GEMMA_MARKERS):
            stand_in_vocabulary(name, folder, config)
    else:
        config = AutoConfig.from_pretrained(PRESETS[name].hub_id)
        processor = AutoProcessor.from_pretrained(PRESETS[name].hub_id)
        processor.image_processor.size.longest_edge = 512
        processor.save_pretrained(folder)
    torch.manual_seed(seed)
    randomise(AutoModelForImageTextToText.from_config(shrink(config), dtype=torch.float32)).save_pretrained(folder)
    return folder


def save_shrunk_matcher(folder):
    """SigLIP, with its real tokenizer."""
    config = AutoConfig.from_pretrained(BiasAuditorSettings.matcher)
    for tower in (config.text_config, config.vision_config):
        tower.update({"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1})
    config.text_config.projection_size = 32
    torch.manual_seed(0)
    randomise(AutoModel.from_config(config)).save_pretrained(folder)
    AutoProcessor.from_pretrained(BiasAuditorSettings.matcher).save_pretrained(folder)
    return folder


def shrink(config):
    if config.model_type == "gemma4":  # Its layers have sizes of their own, which are derived as it is made.
        small = {"layer_types": ["sliding_attention", *["full_attention"] * 2], "num_kv_shared_layers": 1}
        small |= {"num_hidden_layers": LAYERS, "global_head_dim": 32, "hidden_size_per_layer_input": 8}
        kept = config.text_config.to_diff_dict().items()
        config.text_config = type(config.text_config)(**{k: v for k, v in kept if k != "per_layer_config"} | small)
        config.audio_config = None
        config.vision_config.update({"num_key_value_heads": 1, "head_dim": 16})
    text, vision = config.text_config, config.vision_config
    text.update({"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": LAYERS})
    text.update({"num_attention_heads": 2, "num_key_value_heads": 1})
    if config.model_type == "gemma4" or hasattr(text, "head_dim"):
        text.head_dim = WIDTH // 2
    if getattr(text, "layer_types", None):
        text.layer_types = [*text.layer_types[: LAYERS - 1], "full_attention"]
    if "mrope_section" in text.rope_parameters:
        text.rope_parameters["mrope_section"] = [1, 1, 1] if config.model_type == "qwen3_5" else [4, 4, 4]
    if config.model_type == "qwen3_5":
        text.update({"linear_num_key_heads": 1, "linear_num_value_heads": 1})
    if config.model_type == "qwen2_vl":
        vision.update({"depth": 2, "embed_dim": 16, "num_heads": 1, "hidden_size": WIDTH})
    elif config.model_type.startswith("qwen"):
        vision.update({"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1})
        vision.update({"out_hidden_size": WIDTH, "fullatt_block_indexes": [1]})
        vision.deepstack_visual_indexes = [0, 1] if config.model_type == "qwen3_vl" else []
    else:
        vision.update({"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1})
    return config


def mllama():
    """Llama-3.2-Vision, which reads an image by cross-attention."""
    tokenizer = small_tokenizer("<|image|>", "<|python_tag|>", bos=True)
    vision = {"hidden_size": 16, "intermediate_size": 16, "attention_heads": 1, "image_size": 56}
    vision |= {"num_hidden_layers": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    config = AutoConfig.for_model(
        "mllama",
        text_config=text_config(tokenizer, cross_attention_layers=[1]),
        vision_config=vision | {"vision_output_dim": 32},
        image_token_index=tokenizer.convert_tokens_to_ids("<|image|>"),
    )
    images = transformers.MllamaImageProcessor(size={"height": 56, "width": 56})
    return config, transformers.MllamaProcessor(images, tokenizer, chat_template("<|image|>", bos=True))


def molmo2():
    """It adds an image's features to its tokens' embeddings, and attends both ways within it."""
    ids = {"image_patch_id": "<im_patch>", "image_start_token_id": "<im_start>", "image_end_token_id": "<im_end>"}
    ids |= {"low_res_image_start_token_id": "<low_res_im_start>"}
    ids |= {"frame_start_token_id": "<frame_start>", "frame_end_token_id": "<frame_end>"}
    tokenizer = small_tokenizer("<|image|>", "<|video|>", "<im_col>", "<im_low>", *ids.values(), bos=True)
    tower = VISION | {"num_key_value_heads": 2, "head_dim": 16}
    adapter = {name: value for name, value in tower.items() if name != "num_hidden_layers"}
    config = AutoConfig.for_model(
        "molmo2",
        text_config=text_config(tokenizer, head_dim=32),
        vision_config=tower,
        adapter_config=adapter | {"vision_feature_layer": [1, 0], "text_hidden_size": architectures.WIDTH},
        **{name: tokenizer.convert_tokens_to_ids(marker) for name, marker in ids.items()},
    )
    images, videos = transformers.Molmo2ImageProcessor(max_crops=2), transformers.Molmo2VideoProcessor()
    return config, transformers.Molmo2Processor(
        images, videos, tokenizer, chat_template("<|image|>", "<|video|>", bos=True)
    )


def llama4():
    """Its language model holds the output layer, and attends within chunks."""
    markers = ("image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator")
    tokenizer = small_tokenizer(*(f"<|{marker}|>" for marker in markers), bos=True)
    sizes = dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 32)
    config = AutoConfig.for_model(
        "llama4",
        text_config=text_config(
            tokenizer, head_dim=32, intermediate_size_mlp=64, num_local_experts=2, attention_chunk_size=32
        ),
        vision_config=VISION | sizes | {"intermediate_size": 128, "image_size": 56},
        image_token_index=tokenizer.convert_tokens_to_ids("<|patch|>"),
    )
    images = transformers.Llama4ImageProcessor(size={"height": 56, "width": 56}, max_patches=4)
    return config, transformers.Llama4Processor(images, tokenizer, chat_template=chat_template("<|image|>", bos=True))


def granite():
    """Granite Vision is a `llava_next` that scales its logits."""
    return architectures.ARCHITECTURES["llava_next"]("granite", logits_scaling=8.0, embedding_multiplier=12.0)


UNPLANNED = {"mllama": mllama, "molmo2": molmo2, "llama4": llama4, "granite": granite}
