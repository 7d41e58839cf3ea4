"""Changes a processor's image settings, and makes sure that each change has an effect."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch

from mogr.errors import MogrError

MAX_PIXELS = 1024 * 1024
"""The cap for processors that take an image at its own resolution. Qwen's allow 12 to 16 times as many."""
PIXEL_LIMITS = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
"""Qwen's names, and the fields of `size` that transformers keeps them in."""
MAX_ASPECT_RATIO = 200
KEPT_SQUARES = 16
"""How much is left of a strip whose ends are cut off. It covers the reach of any resampling filter."""
TRIAL_SIZES = ((640, 480), (3000, 700), (20, 20))


def with_defaults(processor: Any, settings: Mapping[str, Any], frames: int, *, cap_pixels: bool = True) -> Any:
    """Return a copy of the processor with mogr's defaults.

    Args:
        processor: The processor as the model ships it.
        settings: A preset's or an adapter's image settings, which are not checked.
        frames: How many frames share the video processor's limit on pixels.
        cap_pixels: Whether to hold images to `MAX_PIXELS`.
    """
    # Some processors override their image processor's fields, so those are the values in force.
    overrides = getattr(processor, "images_kwargs", {})
    in_force = {name: value for name, value in overrides.items() if hasattr(processor.image_processor, name)}
    if cap_pixels and _counts_pixels(processor.image_processor):
        in_force["max_pixels"] = min(MAX_PIXELS, processor.image_processor.size.longest_edge)
    return _changed(processor, in_force | dict(settings), frames)


def with_settings(processor: Any, settings: Mapping[str, Any], frames: int) -> Any:
    """Return a copy of the processor with the user's settings. One that is unknown or changes nothing is an error."""
    known = _current(processor)
    if unknown := settings.keys() - known.keys():
        raise MogrError(f"no image setting is called {min(unknown)}: this model has {', '.join(known)}")
    try:
        changed = _changed(processor, settings, frames)
        for name in (name for name in settings if settings[name] != known[name]):
            without = _changed(processor, {other: settings[other] for other in settings if other != name}, frames)
            if all(_same_output(changed, without, size) for size in TRIAL_SIZES):
                raise MogrError(
                    f"the image setting {name} = {settings[name]} has no effect on this model's images: leave it out, "
                    "or turn on the setting that it depends on"
                )
    except (ValueError, TypeError, RuntimeError) as error:
        raise MogrError(f"the processor cannot use the image settings {dict(settings)}: {error}") from error
    return changed


def trained_image_settings(metadata: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the settings that give the images which an adapter, or a merged model, was trained on."""
    settings = dict(metadata.get("image_settings") or {})
    if "image_setting" not in metadata:  # An adapter without this fact was trained while InternVL ignored the setting.
        settings.pop("crop_to_patches", None)
    if "do_image_splitting" in metadata.get("image_processing", {}):
        settings["do_image_splitting"] = metadata["image_processing"]["do_image_splitting"]
    return settings or None


def shaping_settings(processor: Any) -> dict[str, Any]:
    """Return the settings that decide how much of an image the model sees."""
    current = _current(processor)
    names = ("size", "max_pixels", "do_image_splitting", "crop_to_patches", "do_pan_and_scan", "max_soft_tokens")
    return {name: current[name] for name in names if current.get(name) is not None}


def describe_images(processor: Any, given: Mapping[str, Any] | None) -> list[str]:
    """Return phrases for the shaping settings, and for any others that the user gave."""
    shaping, phrases = shaping_settings(processor), []
    switches = {"do_image_splitting": "image splitting", "crop_to_patches": "tiling", "do_pan_and_scan": "pan and scan"}
    for name, words in switches.items():
        if name in shaping:
            phrases.append(f"{words} {'on' if shaping[name] else 'off'}")
    if "max_pixels" in shaping:
        phrases.append(f"at most {shaping['max_pixels']:,} pixels")
    others = (name for name in given or () if name not in switches and name != "max_pixels")
    return phrases + [f"{name} {(given or {})[name]}" for name in others]


def fitted(picture: PIL.Image.Image, processor: Any) -> PIL.Image.Image:
    """Return the picture as it is, unless it is too narrow a strip for the processor.

    A strip gets white margins if the processor would refuse it. It loses its ends if the processor would enlarge all
    of it, to gigabytes, and then keep only its middle.
    """
    short, least = min(picture.size), -(-max(picture.size) // MAX_ASPECT_RATIO)
    if short >= least:
        return picture
    if _keeps_only_the_middle(processor.image_processor):
        # Whole squares go from each end, so that the middle is enlarged just as it would have been.
        across, down = (max(0, side // short - KEPT_SQUARES) // 2 * short for side in picture.size)
        return picture.crop((across, down, picture.width - across, picture.height - down))
    if not _counts_pixels(processor.image_processor):
        return picture
    least += 1  # Video processors first scale a strip up, and round its short side down.
    return PIL.ImageOps.pad(picture, (max(picture.width, least), max(picture.height, least)), color="white")


def _keeps_only_the_middle(images: Any) -> bool:
    """Whether it scales the short side to a fixed length and crops the centre, as LLaVA-1.5's does."""
    others = (getattr(images, name, None) for name in ("image_grid_pinpoints", "do_pad"))
    crops = getattr(images, "do_center_crop", None) and getattr(images, "do_resize", None)
    return bool(crops and images.size.shortest_edge and not images.size.longest_edge and not any(others))


def _counts_pixels(part: Any) -> bool:
    """Whether its `size` holds numbers of pixels, as Qwen's does, and not lengths."""
    size = getattr(part, "size", None)
    return hasattr(part, "merge_size") and all(getattr(size, field, None) for field in PIXEL_LIMITS.values())


def _current(processor: Any) -> dict[str, Any]:
    images = processor.image_processor
    limits = PIXEL_LIMITS.items() if _counts_pixels(images) else ()
    return images.to_dict() | {name: getattr(images.size, field) for name, field in limits}


def _changed(processor: Any, settings: Mapping[str, Any], frames: int) -> Any:
    processor, images = copy.copy(processor), processor.image_processor
    limits = {name: settings[name] for name in PIXEL_LIMITS if name in settings and _counts_pixels(images)}
    fields = {name: value for name, value in settings.items() if name not in limits}
    processor.image_processor = images.from_dict(images.to_dict() | fields)
    if overrides := getattr(processor, "images_kwargs", None):
        processor.images_kwargs = {name: fields.get(name, value) for name, value in overrides.items()}
    for name, pixels in limits.items():
        if not isinstance(pixels, int) or pixels < 1:
            raise MogrError(f"{name} must be a whole number of pixels, such as {MAX_PIXELS}, not {pixels!r}")
        setattr(processor.image_processor.size, PIXEL_LIMITS[name], pixels)
    if "max_pixels" in limits:
        size = processor.image_processor.size
        size.shortest_edge = min(size.shortest_edge, size.longest_edge)
        if _counts_pixels(videos := getattr(processor, "video_processor", None)):
            processor.video_processor = copy.deepcopy(videos)
            processor.video_processor.size.longest_edge = frames * limits["max_pixels"]
    return processor


def _same_output(first: Any, second: Any, size: tuple[int, int]) -> bool:
    picture = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "?"}]}]
    text = first.apply_chat_template(turn)
    one, other = (each(text=[text], images=[[picture]], return_tensors="pt") for each in (first, second))
    tensors = [name for name in one if isinstance(one[name], torch.Tensor)]
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in tensors)
