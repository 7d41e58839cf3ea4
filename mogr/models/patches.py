"""Maps an image's tokens back to the parts of the picture that they stand for, family by family."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import PIL.Image
import torch
from torch import Tensor, nn
from transformers.image_processing_utils import select_best_resolution
from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas
from transformers.models.llava_next.modeling_llava_next import unpad_image

from mogr.data.image import Image
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.image_settings import fitted
from mogr.models.prompt import Prompt


class Patches(NamedTuple):
    """An image's tokens, and where each one is in the picture. Tokens that end a row or show padding are left out."""

    indices: Tensor
    """[tokens]: their places in the prompt's `ids`."""
    boxes: Tensor
    """[tokens, 4]: the left, top, right and bottom of each, as fractions of the picture's width and height."""
    is_overview: Tensor
    """[tokens]: whether it belongs to the small view of the whole picture that goes with a set of tiles."""


class _Encoding(NamedTuple):
    """What decides how one picture was cut into tokens."""

    config: Any
    image_processor: Any
    picture: PIL.Image.Image
    tokens: int
    expansion: str
    """The text that the processor made of the image's placeholder."""


_Views = list[tuple[Tensor, bool]]
"""The boxes of each run of tokens, in order, and whether that run is the overview."""


def image_patches(backbone: Backbone, prompt: Prompt, number: int = 1) -> Patches:
    """Return the box in the picture of each of an image's tokens.

    A vision tower attends across its whole input, so a box is where a token starts from, and not all that it knows.

    Args:
        backbone: The model.
        prompt: What `backbone.prompts` returned for a question.
        number: Which of the item's images, counted from 1.

    Raises:
        MogrError: If the prompt has no such image, or if mogr does not know how this model lays out its tokens.
    """
    shown = prompt.view
    if shown is None or number not in shown.image_numbers:
        raise MogrError(f"this prompt does not show image {number}")
    slot = shown.image_numbers.index(number)
    if not isinstance(image := shown.media[slot], Image):
        raise MogrError("a video's tokens cannot be mapped to patches of one picture")
    config, processor = backbone.model.config, backbone.template.processor
    unknown = MogrError(
        f"mogr does not know which part of a picture each token of {config.model_type} stands for, with these image "
        f"settings. It knows that for {', '.join(_FAMILIES)}"
    )
    if config.model_type not in _FAMILIES:
        raise unknown
    span = prompt.span_indices[f"image {number}"]
    indices = span[prompt.is_media[span]].view(shown.image_numbers.count(number), -1)  # It may be shown twice.
    original = image.load()
    picture, (_, expansion) = fitted(original, processor), backbone.encoder.expansions(prompt, shown.media)[slot]
    views = _FAMILIES[config.model_type](
        _Encoding(config, processor.image_processor, picture, indices.shape[1], expansion)
    )
    boxes = _centred(torch.cat([boxes for boxes, _ in views]), picture.size, original.size).clamp(0, 1)
    if len(boxes) != indices.shape[1]:
        raise unknown
    is_overview = torch.cat([torch.full((len(boxes),), overview) for boxes, overview in views])
    inside = (boxes[:, 2:] > boxes[:, :2] + 1e-6).all(1)
    repeats = len(indices)
    return Patches(indices[:, inside].flatten(), boxes[inside].repeat(repeats, 1), is_overview[inside].repeat(repeats))


def _grid(rows: int, columns: int) -> Tensor:
    """[rows × columns, 4]: equal boxes that cover the unit square, row by row."""
    top, left = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    corners = torch.stack([left, top, left + 1, top + 1], dim=-1).view(-1, 4)
    return corners / torch.tensor([columns, rows] * 2)


def _tiled(tile: Tensor, rows: int, columns: int) -> Tensor:
    """Repeat one tile's boxes in every tile of the unit square, tile by tile."""
    return (_grid(rows, columns)[:, None, [0, 1, 0, 1]] + tile / torch.tensor([columns, rows] * 2)).view(-1, 4)


def _centred(boxes: Tensor, canvas: tuple[float, float], picture: tuple[float, float]) -> Tensor:
    """Turn fractions of a canvas into fractions of the picture that was cropped or padded to it, about its centre."""
    return (boxes - 0.5) * torch.tensor([*canvas] * 2) / torch.tensor([*picture] * 2) + 0.5


def _square(tokens: int) -> Tensor:
    return _grid(math.isqrt(tokens), math.isqrt(tokens))


def _tiles_then_overview(tokens: int, rows: int, columns: int) -> _Views:
    tile = _square(tokens // (rows * columns + 1))
    return [(_tiled(tile, rows, columns), False), (tile, True)]


def _smolvlm(encoding: _Encoding) -> _Views:
    if tiles := re.findall(r"<row_(\d+)_col_(\d+)>", encoding.expansion):
        return _tiles_then_overview(encoding.tokens, *map(int, tiles[-1]))
    return [(_square(encoding.tokens), False)]


def _internvl(encoding: _Encoding) -> _Views:
    if encoding.tokens == encoding.config.image_seq_length:
        return [(_square(encoding.tokens), False)]
    processor, size = encoding.image_processor, encoding.image_processor.size
    columns, rows = get_optimal_tiled_canvas(
        encoding.picture.size[::-1], (size.height, size.width), processor.min_patches, processor.max_patches
    )
    return _tiles_then_overview(encoding.tokens, rows, columns)


def _qwen(encoding: _Encoding) -> _Views:
    grid = encoding.image_processor(images=[encoding.picture], return_tensors="pt")["image_grid_thw"][0, 1:]
    return [(_grid(*(grid // encoding.image_processor.merge_size).tolist()), False)]


def _gemma3(encoding: _Encoding) -> _Views:
    """The crops of pan and scan would be further tokens, which have no boxes here."""
    return [(_square(encoding.config.mm_tokens_per_image), False)]


def _gemma4(encoding: _Encoding) -> _Views:
    places = encoding.image_processor(images=[encoding.picture], return_tensors="pt")["image_position_ids"][0]
    columns, rows = ((places.amax(0) + 1) // encoding.image_processor.pooling_kernel_size).tolist()
    return [(_grid(rows, columns), False)]


def _llava_tile(encoding: _Encoding) -> Tensor:
    """Where the patches do not divide the tower's input, as 14 does not 384, its last pixels are never seen."""
    size, patch = encoding.config.vision_config.image_size, encoding.config.vision_config.patch_size
    return _grid(size // patch, size // patch) * (size // patch * patch / size)


def _llava(encoding: _Encoding) -> _Views:
    processor, (width, height) = encoding.image_processor, encoding.picture.size
    canvas: tuple[float, float] = (width, height)
    if getattr(processor, "do_pad", False) and hasattr(processor, "pad_to_square"):
        canvas = (max(canvas), max(canvas))
    if processor.do_resize and processor.size.shortest_edge:
        scales = (min(canvas) / processor.size.shortest_edge,) * 2
    elif processor.do_resize:
        scales = (canvas[0] / processor.size.width, canvas[1] / processor.size.height)
    else:
        scales = (1, 1)
    if processor.do_center_crop:
        canvas = (processor.crop_size.width * scales[0], processor.crop_size.height * scales[1])
    return [(_centred(_llava_tile(encoding), canvas, (width, height)), False)]


def _llava_next(encoding: _Encoding) -> _Views:
    """An overview comes first. Then the tiles form one grid, without its padding, and a token ends each row."""
    config, tile, (width, height) = encoding.config, _llava_tile(encoding), encoding.picture.size
    if encoding.tokens == len(tile) + 1:  # LLaVA-OneVision pads an image to one square tile when it is not alone.
        square = (max(width, height),) * 2
        return [(_centred(torch.cat([tile, torch.zeros(1, 4)]), square, (width, height)), False)]
    side, size = math.isqrt(len(tile)), config.vision_config.image_size
    canvas_height, canvas_width = select_best_resolution((height, width), config.image_grid_pinpoints)
    rows, columns = canvas_height // size, canvas_width // size
    scale = min(canvas_width / width, canvas_height / height)
    boxes = _centred(_tiled(tile, rows, columns), (canvas_width, canvas_height), (width * scale, height * scale))
    grid = boxes.view(rows, columns, side, side, 4).permute(4, 0, 2, 1, 3).reshape(4, rows * side, columns * side)
    grid = unpad_image(grid, (height, width))
    if limit := getattr(config, "vision_aspect_ratio", None):  # LLaVA-OneVision shrinks a grid that is too large.
        ratio = math.sqrt(grid[0].numel() / (int(limit.removeprefix("anyres_max_")) * len(tile)))
        if ratio > 1.1:
            grid = nn.functional.interpolate(grid[None], [int(n // ratio) for n in grid.shape[1:]], mode="bilinear")[0]
            margin = (grid[2:] - grid[:2]) * (ratio - 1) / 2
            grid = torch.cat([grid[:2] - margin, grid[2:] + margin])
    return [(tile, True), (nn.functional.pad(grid, (0, 1)).flatten(1).T, False)]


_FAMILIES: dict[str, Callable[[_Encoding], _Views]] = {
    **dict.fromkeys(("idefics3", "smolvlm"), _smolvlm),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), _qwen),
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "internvl": _internvl,
    "llava": _llava,
    **dict.fromkeys(("llava_next", "llava_onevision"), _llava_next),
}
