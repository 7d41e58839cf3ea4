"""Random-weight models of the real architectures, with their real processors."""

import json
import shutil

import torch
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoProcessor

from mogr.curate.settings import PanelSettings
from mogr.models.presets import PRESETS

LARGE = ("qwen2.5-vl-3b", "qwen2-vl-2b", "internvl3-8b", "llava-1.5-7b", "llava-next-8b", "llava-onevision-7b")
WIDTH, LAYERS = 48, 3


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


def save_shrunk(name, shared, folder, seed=0):
    if name in LARGE:
        config = AutoConfig.from_pretrained(copy_files(name, shared, folder))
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
    config = AutoConfig.from_pretrained(PanelSettings.matcher)
    for tower in (config.text_config, config.vision_config):
        tower.update({"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1})
    config.text_config.projection_size = 32
    torch.manual_seed(0)
    randomise(AutoModel.from_config(config)).save_pretrained(folder)
    AutoProcessor.from_pretrained(PanelSettings.matcher).save_pretrained(folder)
    return folder


def shrink(config):
    text, vision = config.text_config, config.vision_config
    text.update({"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": LAYERS})
    text.update({"num_attention_heads": 2, "num_key_value_heads": 1})
    if hasattr(text, "head_dim"):
        text.head_dim = WIDTH // 2
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[:LAYERS]
    if "mrope_section" in text.rope_parameters:
        text.rope_parameters["mrope_section"] = [4, 4, 4]
    if config.model_type == "qwen2_vl":
        vision.update({"depth": 2, "embed_dim": 16, "num_heads": 1, "hidden_size": WIDTH})
    elif config.model_type.startswith("qwen"):
        vision.update({"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1})
        vision.update({"out_hidden_size": WIDTH, "fullatt_block_indexes": [1]})
    else:
        vision.update({"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1})
    return config


@torch.no_grad()
def randomise(model):
    """Make every input matter. The usual tiny weights hide a wrong image, and all-ones norms hide a double norm."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        elif name.endswith("bias"):
            weight.normal_(std=0.1)
        else:
            weight.uniform_(0.5, 1.5)
    return model
