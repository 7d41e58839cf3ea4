"""Memory must not grow faster than the job."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

from mogr import Image
from mogr.data.image import large_images_in_turn
from mogr.models.image_settings import fitted
from tests.plain import picture


@pytest.mark.parametrize("size", [(1, 700), (901, 2), (3, 1000)])
def test_a_strip_loses_only_what_a_cropping_processor_would_drop(open_shrunk, size):
    processor = open_shrunk("llava-1.5-7b").template.processor
    strip = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8))
    cut = fitted(strip, processor)
    assert min(cut.size) == min(size) and max(cut.size) < 20 * min(size)
    ours, own = (processor.image_processor(each, do_normalize=False)["pixel_values"][0] for each in (cut, strip))
    torch.testing.assert_close(ours, own, atol=2 / 255, rtol=0)
    processor = transformers.LlavaNextProcessor(transformers.LlavaNextImageProcessor(), processor.tokenizer)
    assert fitted(strip, processor) is strip


@pytest.mark.parametrize(("limit", "most"), [(100, 1), (10_000, 2)])
def test_threads_hold_one_large_picture_at_a_time_and_small_ones_freely(monkeypatch, limit, most):
    monkeypatch.setattr("mogr.data.image.LARGE_PIXELS", limit)
    holding, counts = set(), []

    def work(seed):
        with large_images_in_turn():
            pictures = [picture(20, 20, seed).load() for _ in range(2)]
            holding.add(seed)
            time.sleep(0.3)
            counts.append(len(holding))
            holding.remove(seed)
        return pictures

    with ThreadPoolExecutor(2) as threads:
        assert len(list(threads.map(work, range(2)))) == 2
    assert max(counts) == most


def test_loading_leaves_a_users_picture_as_it_was():
    own = PIL.Image.open(io.BytesIO(picture(20, 20).read()))
    own.info["icc_profile"] = b"profile"
    assert Image.from_pil(own).load().tobytes() == own.tobytes() and own.info["icc_profile"] == b"profile"
