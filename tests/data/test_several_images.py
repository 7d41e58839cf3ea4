"""Items with several images, and PIL images."""

import pickle
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from mogr.data.image import Image, Images
from mogr.data.item import MAX_IMAGES, Item
from mogr.errors import MogrError


def noise(seed):
    levels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return PIL.Image.fromarray(levels).resize((96, 96), PIL.Image.Resampling.BICUBIC)


def question(uid="q", **fields):
    return Item(**{"uid": uid, "question": "Which?", "options": ["cat", "dog"], "correct_index": 0} | fields)


def test_image_and_images_agree_whichever_is_given_or_replaced():
    a, b, c = map(Image, "abc")
    one, two = question(image="a"), question(images=["b", "c"])
    assert one == question(images=["a"]) == question(image=a, images=[a])
    assert (one.image, one.images, one.media) == (a, (a,), a)
    assert (two.image, two.images, two.media_kind) == (None, (b, c), "image")
    assert isinstance(two.media, Images) and {two.media: 1}[question(images=[b, c]).media] == 1
    for item in (one, two, question(), pickle.loads(pickle.dumps(one)), pickle.loads(pickle.dumps(two))):
        assert replace(item, caption="Hello.").images == item.rotated(1).images == item.images
        assert replace(item, image=c).images == replace(item, images=[c]).images == (c,)
        assert replace(item, images=two.images) == two and replace(item, images=one.images) == one
        assert replace(item, images=()).media is None
    assert replace(one, image=None).media is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": "a", "images": ["b", "c"]}, "image or images, not both"),
        ({"images": "a.png"}, "must be a list"),
        ({"images": ["a", None]}, "type NoneType"),
        ({"image": np.zeros((4, 4))}, "type ndarray"),
        ({"images": ["a", "b"], "video": "v.mp4"}, "or a video, not both"),
        ({"images": ["a"] * (MAX_IMAGES + 1)}, "up to 128 images"),
    ],
)
def test_what_is_not_a_list_of_images_is_refused(fields, message):
    with pytest.raises(MogrError, match=f"item q: .*{message}"):
        question(**fields)


def test_a_pil_image_keeps_its_pixels_and_is_known_by_them(tmp_path):
    canvas = noise(0)
    first = question(image=canvas)
    canvas.paste(noise(1))
    assert first.image.load().tobytes() == noise(0).tobytes()
    assert first.image == question(image=noise(0)).image != question(image=canvas).image
    assert question(images=[canvas, noise(0)]).media.digest != question(images=[noise(0), canvas]).media.digest

    noise(0).convert("CMYK").save(tmp_path / "print.jpg")
    with PIL.Image.open(tmp_path / "print.jpg") as opened:
        item = question(image=opened)
    assert item.image.load().tobytes() == Image(str(tmp_path / "print.jpg")).load().tobytes()
    with PIL.Image.open(tmp_path / "print.jpg") as opened:
        unread = Image.from_pil(opened)
    with pytest.raises(MogrError, match="cannot be read"):
        unread.check()
