from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor

from mogr import Image, MogrError, Video
from mogr.easy_options.config import BiasAuditorSettings
from mogr.models.matcher import Matcher

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def test_real_siglip_reads_text_as_it_was_trained_to(photos):
    matcher = Matcher(BiasAuditorSettings.matcher, device="cpu", keep=False)
    alone = matcher.texts(["a living room"])[0]
    matcher.store._known.clear()
    words = [f"word{number}" for number in range(200)]
    room, zebra, long, longer = matcher.texts(["A LIVING Room", "a zebra", " ".join(words), " ".join([*words, "cat"])])
    np.testing.assert_allclose(room, alone, atol=1e-5)
    np.testing.assert_allclose(long, longer, atol=1e-5)
    picture = matcher.media([photos[0].image])[0]
    assert room @ picture > zebra @ picture + 0.05


@torch.no_grad()
def test_the_embeddings_are_the_plain_models(matcher, tiny_matcher, photos, shared):
    model, processor = AutoModel.from_pretrained(tiny_matcher), AutoProcessor.from_pretrained(tiny_matcher)
    texts, video = ["a cat", "two dogs on a long couch"], Video(str(shared / "data/clips/eat.mkv"))
    shown = [photos[0].image.load(), *video.load(8).pictures]
    plain = model(**processor(text=texts, images=shown, padding="max_length", return_tensors="pt"))
    frames = plain.image_embeds[1:].mean(0)
    np.testing.assert_allclose(matcher.texts(texts), plain.text_embeds, atol=1e-5)
    expected = [plain.image_embeds[0].numpy(), (frames / frames.norm()).numpy()]
    np.testing.assert_allclose(matcher.media([photos[0].image, video]), expected, atol=1e-5)


def test_each_text_and_image_is_embedded_once_across_runs(tiny_matcher, photos, tmp_path):
    (tmp_path / "copy.jpg").write_bytes(photos[0].image.read())
    images, texts = [photos[0].image, Image(str(tmp_path / "copy.jpg"))], ["cat", "Cat", "dog", "cat"]
    first, second = Matcher(tiny_matcher), Matcher(tiny_matcher)
    for embed, things in ((Matcher.texts, texts), (Matcher.media, images)):
        np.testing.assert_array_equal(embed(first, things), embed(second, things))
    assert (first.store.computed, second.store.computed) == (3, 0)
    assert "model" not in vars(second)

    next(Path(tmp_path).rglob("*.sqlite")).write_text("damaged " * 100)
    with pytest.raises(MogrError, match="delete it"):
        second.texts(["new"])


def test_another_kind_of_model_is_refused(tiny_model):
    with pytest.raises(MogrError, match="CLIP or SigLIP"):
        Matcher(tiny_model)
