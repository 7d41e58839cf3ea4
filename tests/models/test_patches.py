"""A token's box is right if painting that part of the picture, and no other, changes the token."""

from contextlib import ExitStack
from dataclasses import replace

import PIL.Image
import PIL.ImageDraw
import pytest
import torch

import mogr
from mogr.models.patches import image_patches
from tests.architectures import FAMILIES
from tests.plain import picture, question

REGION = torch.tensor([0.55, 0.2, 0.68, 0.4])
"""Off both diagonals, so that swapped rows and columns show."""


def painted(size):
    plain = PIL.Image.new("RGB", size, "grey")
    spotted = plain.copy()
    PIL.ImageDraw.Draw(spotted).rectangle((REGION * torch.tensor(size * 2)).round().tolist(), fill="red")
    return plain, spotted


def overlapping(boxes, margin):
    return ((boxes[:, :2] < REGION[2:] + margin) & (boxes[:, 2:] > REGION[:2] - margin)).all(1)


def require_right_boxes(backbone, monkeypatch, size, beside=()):
    monkeypatch.setattr(backbone.encoder.cache, "max_bytes", 0)
    own = set(backbone.decoder.modules())
    with ExitStack() as hooks:  # Without the vision tower's attention, a token depends on its own pixels alone.
        for module in backbone.model.modules():
            if module not in own and type(module).__name__.endswith("Attention"):
                hooks.enter_context(module.register_forward_hook(silenced))
        prompts = backbone.prompts([(question(image=None, images=[*beside, each]), "v") for each in painted(size)])
    before, after = (next(backbone.batches([prompt])).inputs["inputs_embeds"][0] for prompt in prompts)
    changed = (before - after).abs().amax(1) > 1e-5
    patches = image_patches(backbone, prompts[0], len(beside) + 1)
    assert changed.sum() == changed[patches.indices].sum() > 0
    assert changed[patches.indices][overlapping(patches.boxes, -0.02)].all()
    assert overlapping(patches.boxes, 0.06)[changed[patches.indices]].all()  # Resizing blurs the region's edges.
    return patches


def silenced(_module, _inputs, output):
    return (output[0] * 0, *output[1:]) if isinstance(output, tuple) else output * 0


@pytest.mark.parametrize("size", [(300, 170), (190, 330)])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_tokens_that_change_are_those_whose_boxes_were_painted(open_shrunk, monkeypatch, name, size):
    require_right_boxes(open_shrunk(name), monkeypatch, size)


def test_the_boxes_with_each_published_processor(published, monkeypatch):
    require_right_boxes(published, monkeypatch, (700, 420))


def test_tiles_and_their_overview_each_cover_the_picture(tiny_model, monkeypatch):
    settings = {"do_image_splitting": True, "size": {"longest_edge": 1536}}
    backbone = mogr.load_backbone(model=tiny_model, answer_prefix="", device="cpu", image_settings=settings)
    _, boxes, is_overview = require_right_boxes(backbone, monkeypatch, (600, 400))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    assert (len(boxes), is_overview.sum()) == (7 * 64, 64)
    assert [areas[is_overview].sum(), areas[~is_overview].sum()] == pytest.approx([1, 1], abs=1e-4)


def test_a_grid_that_llava_onevision_shrinks(open_shrunk, monkeypatch):
    require_right_boxes(open_shrunk("published/llava-onevision-7b"), monkeypatch, (1500, 1400))


@pytest.mark.parametrize("name", ["qwen3-vl-4b", "gemma-4-e2b", "published/llava-onevision-7b"])
def test_the_second_of_two_images(open_shrunk, monkeypatch, name):
    require_right_boxes(open_shrunk(name), monkeypatch, (300, 170), beside=[picture(90, 140)])


def test_what_is_not_known_is_refused(open_shrunk, shrunk, shared, tiny):
    video = mogr.Video(str(shared / "data/clips/bottle-detection.mp4"), start=2, end=3)
    settings = {"do_pan_and_scan": True}
    scanning = mogr.load_backbone(model=shrunk("gemma-3-4b"), answer_prefix="", device="cpu", image_settings=settings)
    for backbone, query, message in [
        (open_shrunk("llama4"), (question(), "v"), "does not know.*llama4"),
        (scanning, (question(image=picture(900, 300)), "v"), "does not know.*gemma3"),
        (tiny, (question(), "t"), "does not show image 1"),
        (open_shrunk("qwen3-vl-4b"), (replace(question(), image=None, video=video), "v"), "a video's tokens"),
    ]:
        with pytest.raises(mogr.MogrError, match=message):
            image_patches(backbone, *backbone.prompts([query]))
