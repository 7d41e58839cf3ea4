import io

import numpy as np
import PIL.Image
import pytest

from mogr.data import image as image_module
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.media import check_media
from mogr.errors import MogrError

WHITE, RED = (255, 255, 255), (255, 0, 0)


def saved(picture, format="PNG", **options):
    content = io.BytesIO()
    picture.save(content, format, **options)
    return Image("test", content.getvalue)


def test_a_phone_photo_loads_upright():
    upright = PIL.Image.new("RGB", (32, 64), "white")
    upright.paste(RED, (0, 0, 16, 16))
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    loaded = saved(upright.rotate(90, expand=True), "JPEG", exif=exif, quality=95).load()
    assert loaded.size == (32, 64)
    assert loaded.getpixel((4, 4)) == pytest.approx(RED, abs=8)


@pytest.mark.parametrize(
    ("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("P", "GIF"), ("RGB", "PNG")]
)
def test_transparency_lands_on_white(mode, format):
    picture = PIL.Image.new(mode, (2, 1))
    if mode == "P":
        picture.putpalette([0, 0, 0, 9, 9, 9])
    picture.putpixel((1, 0), {"RGBA": (9, 9, 9, 255), "LA": (9, 255), "P": 1, "RGB": (9, 9, 9)}[mode])
    options = {"P": {"transparency": 0}, "RGB": {"transparency": (0, 0, 0)}}.get(mode, {})
    assert np.asarray(saved(picture, format, **options).load()).tolist() == [[[*WHITE], [9, 9, 9]]]


@pytest.mark.parametrize(
    ("dtype", "top", "format"),
    [("<u2", 65535, "PNG"), (">u2", 65535, "TIFF"), ("i4", 65535, "TIFF"), ("f4", 1, "TIFF")],
)
def test_a_deep_grey_ramp_keeps_256_levels(dtype, top, format):
    ramp = PIL.Image.fromarray(np.linspace(0, top, 256).astype(dtype)[None])
    assert np.asarray(saved(ramp, format).load())[0, :, 0].tolist() == list(range(256))


def test_cmyk_becomes_rgb():
    loaded = saved(PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG").load()
    assert loaded.getpixel((0, 0)) == pytest.approx(RED, abs=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_cut_off_image_fails_its_check(format):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), dtype=np.uint8)
    content = saved(PIL.Image.fromarray(noise), format).read()
    with pytest.raises(MogrError, match="image half"):
        Image("half", lambda: content[: len(content) // 2]).check()


@pytest.mark.parametrize("limit", ["MAX_PIXELS", "MAX_BYTES"])
def test_an_image_past_a_limit_is_refused(limit, write, png, monkeypatch):
    monkeypatch.setattr(image_module, limit, 10)
    with pytest.raises(MogrError, match=r"big\.png.*past the limit"):
        Image(str(write("big.png", png()))).check()


def test_one_error_names_the_first_bad_media_and_counts_the_rest(write, png, tmp_path):
    paths = [write("good.png", png()), write("bad.png", b"text"), *(tmp_path / f"{n}.png" for n in range(7))]
    items = [
        Item(
            uid=str(n), question="?", options=("a", "b"), correct_index=0, image=Image(str(path)), origin=f"f, line {n}"
        )
        for n, path in enumerate(paths * 2)
    ]
    with pytest.raises(MogrError, match=r"(?s)8 of 9.*line 1 .*bad.png is corrupt.*line 2 .*missing.*and 3 more"):
        check_media(items)
