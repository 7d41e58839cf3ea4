"""What a shard keeps of where its rows came from, so that a feature's examples can be shown without the data."""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers.decoders import DecodeStream
from torch import Tensor

from mogr.data.image import Image
from mogr.data.item import MediaFile
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.patches import image_patches
from mogr.models.prompt import Prompt

ITEMS, POSITIONS, TOKENS, IS_MEDIA = "items", "positions", "tokens", "is_media"
"""The names of the tensors that have one value for each row."""
PROMPTS, THUMBNAILS = "prompts", "thumbnails"
THUMBNAIL_SIZE = (224, 224)

Box = tuple[float, float, float, float]
"""The left, top, right and bottom of a patch, as fractions of its picture."""


class PromptOrigin(NamedTuple):
    """One prompt, as far as it is needed to show its tokens."""

    uid: str
    condition: str
    text: dict[int, str]
    """The text of each token that stands for no image, by its position."""
    patches: dict[int, tuple[int, Box]]
    """For each image token whose place is known, by its position, the index of its image and its patch of that."""
    thumbnails: list[bytes]
    """A small JPEG of each image, or of one frame of the video."""


class PromptRows(NamedTuple):
    """The rows that are kept of one prompt."""

    residuals: Tensor
    """They have the shape [rows, layers, d]."""
    group: int
    positions: Tensor
    tokens: Tensor
    is_media: Tensor
    origin: PromptOrigin


def thumbnail(media: MediaFile) -> bytes:
    """Return a small JPEG of an image, or of one frame of a video. It has none of the file's metadata."""
    picture = media.load() if isinstance(media, Image) else media.load(1).pictures[0]
    picture.thumbnail(THUMBNAIL_SIZE)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=70, comment=b"")
    return content.getvalue()


def token_texts(backbone: Backbone, prompt: Prompt, first: int) -> dict[int, str]:
    """Return the text of the prompt's text tokens from position `first` on.

    A token alone can lose its space, or be part of a character, which then goes to the last of its tokens.
    """
    stream, tokenizer = DecodeStream(skip_special_tokens=False), backbone.template.tokenizer.backend_tokenizer
    positions = (~prompt.is_media).nonzero()[:, 0].tolist()
    texts = [stream.step(tokenizer, token) or "" for token in prompt.ids[positions].tolist()]
    return {position: text for position, text in zip(positions, texts, strict=True) if position >= first}


def token_patches(backbone: Backbone, prompt: Prompt, images: int) -> dict[int, tuple[int, Box]]:
    """Return the patch of each image token of a prompt with this many images, where the model's layout is known."""
    found: dict[int, tuple[int, Box]] = {}
    with suppress(MogrError):  # The page then shows the picture without patches.
        for index in range(images):
            patches = image_patches(backbone, prompt, index + 1)
            boxes = patches.boxes.double().round(decimals=4).tolist()
            found |= {at: (index, tuple(box)) for at, box in zip(patches.indices.tolist(), boxes, strict=True)}
    return found


def origin_tensors(prompts: Sequence[PromptRows]) -> dict[str, Tensor]:
    """Return the tensors in which a shard keeps its rows' origins. Prompts on one image share its thumbnail."""
    thumbnails: dict[bytes, int] = {}
    records = []
    for origin in (prompt.origin for prompt in prompts):
        numbers = [thumbnails.setdefault(content, len(thumbnails)) for content in origin.thumbnails]
        records.append(json.dumps(origin._asdict() | {"thumbnails": numbers}, separators=(",", ":")).encode())
    return {
        ITEMS: torch.repeat_interleave(torch.tensor([len(prompt.positions) for prompt in prompts])),
        POSITIONS: torch.cat([prompt.positions for prompt in prompts]),
        TOKENS: torch.cat([prompt.tokens for prompt in prompts]),
        IS_MEDIA: torch.cat([prompt.is_media for prompt in prompts]),
        **_packed(PROMPTS, records),
        **_packed(THUMBNAILS, list(thumbnails)),
    }


def has_origins(shard: Any) -> bool:
    """Return whether an open shard says where its rows came from. Those of mogr 0.1 do not."""
    return PROMPTS in shard.keys()  # noqa: SIM118


def read_origin(shard: Any, item: int) -> PromptOrigin:
    """Return the prompt of an open shard that a value of its tensor `items` stands for."""
    record = json.loads(_unpacked(shard, PROMPTS, item))
    return PromptOrigin(
        record["uid"],
        record["condition"],
        {int(position): text for position, text in record["text"].items()},
        {int(position): (image, tuple(box)) for position, (image, box) in record["patches"].items()},
        [_unpacked(shard, THUMBNAILS, number) for number in record["thumbnails"]],
    )


def _packed(name: str, contents: Sequence[bytes]) -> dict[str, Tensor]:
    """Byte strings are kept end to end, with the offsets between them."""
    joined = torch.tensor(np.frombuffer(b"".join(contents), np.uint8))
    return {name: joined, f"{name}_offsets": torch.tensor([0, *map(len, contents)]).cumsum(0)}


def _unpacked(shard: Any, name: str, index: int) -> bytes:
    start, end = shard.get_tensor(f"{name}_offsets")[index : index + 2].tolist()
    return shard.get_tensor(name)[start:end].numpy().tobytes()
