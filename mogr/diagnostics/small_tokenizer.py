"""A small tokenizer and chat template, to stand in for any family's."""

import functools
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from mogr.data.drawn.pool import draw_pool
from mogr.data.item import LETTERS
from mogr.models.conditions import view

START, END, PAD, BOS = "<|start|>", "<|end|>", "<|pad|>", "<|bos|>"
TEMPLATE = """OPENING
{%- for message in messages -%}
<|start|>{{ message.role + '\\n' }}
{%- for part in PARTS -%}
{%- if part.type == 'image' %}IMAGE{% elif part.type == 'video' %}VIDEO{% else %}{{ part.text }}{% endif -%}
{%- endfor -%}
<|end|>{{ '\\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}<|start|>{{ 'assistant\\n' }}THINKING{% endif -%}"""
MEDIA_FIRST = " + ".join(f"message.content | {keep}attr('type', 'eq', 'text') | list" for keep in ("reject", "select"))
THINKING = "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}"


def small_tokenizer(*markers: str, bos: bool = False, **named_markers: str) -> Any:
    """Return a tokenizer of bytes and of the drawn pool's words, in which each marker is a special token."""
    backend = Tokenizer.from_str(_trained_tokenizer())
    backend.add_special_tokens([PAD, BOS, START, END, *markers, *named_markers.values()])
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{BOS} $A", special_tokens=[(BOS, backend.token_to_id(BOS))]
        )
    usual = {"pad_token": PAD, "eos_token": END, "bos_token": BOS if bos else None}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **usual, extra_special_tokens=named_markers)


def chat_template(
    image: str, video: str = "", *, bos: bool = False, media_first: bool = False, thinks: bool = False
) -> str:
    """Return a chat template that writes these placeholders, with the habits of one family or another."""
    pieces = {"OPENING": BOS if bos else "", "PARTS": MEDIA_FIRST if media_first else "message.content"}
    template = TEMPLATE
    for name, piece in (pieces | {"THINKING": THINKING if thinks else "", "VIDEO": video, "IMAGE": image}).items():
        template = template.replace(name, piece)
    return template


@functools.cache
def _trained_tokenizer() -> str:
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    views = [view(item, "vt") for item in draw_pool(300)]
    texts = [" ".join(["user\nassistant\n", *LETTERS]), *(seen.text.replace("<image>", "") for seen in views)]
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    backend.train_from_iterator(texts, trainer)
    return backend.to_str()
