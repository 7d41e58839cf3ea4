import os
import shutil

import pytest
import torch

import mogr
from mogr.models.features import FeatureCache, Features
from tests.plain import picture, question


@pytest.fixture
def fresh(tiny_model, tmp_path, monkeypatch):
    """Loads backbones on an empty cache."""
    monkeypatch.setenv("MOGR_CACHE", str(tmp_path / "cache"))

    def load(**settings):
        backbone = mogr.load_backbone(**{"model": tiny_model, "answer_prefix": ""} | settings | {"cache_gb": 0})
        backbone.encoder.cache.max_bytes = settings.get("cache_gb", 1) * 2**30  # Without the picture of the load check.
        return backbone

    return load


def entries(backbone):
    return list(backbone.encoder.cache.folder.glob("*"))


@pytest.mark.parametrize("name", ["smolvlm-256m", "qwen3-vl-4b", "gemma-3-4b", "gemma-4-e2b"])
def test_a_hit_decodes_nothing_and_gives_the_same_logits(fresh, shrunk, monkeypatch, name):
    first, again = mogr.score(fresh(model=shrunk(name)), [question()]), fresh(model=shrunk(name))
    monkeypatch.setattr(mogr.Image, "load", lambda _: pytest.fail("decoded again"))
    assert mogr.score(again, [question(image=mogr.Image("renamed", picture(60, 60).fetch))]) == first


def test_whatever_changes_the_features_changes_the_key(fresh, shrunk, tiny_model, tmp_path):
    path = tmp_path / "same-name.png"
    for seed in (0, 1):
        path.write_bytes(picture(60, 60, seed).read())
        mogr.score(backbone := fresh(), [question(image=mogr.Image(str(path)))])
    model = shutil.copytree(tiny_model, tmp_path / "model")
    for settings in ({"dtype": "bfloat16"}, {"image_settings": {"image_mean": [0, 0, 0]}}, {"model": model}):
        mogr.score(fresh(**settings), [question()])
    shutil.copyfile(shrunk("smolvlm-256m", seed=1) / "model.safetensors", model / "model.safetensors")
    mogr.score(fresh(model=model), [question()])
    assert len(entries(backbone)) == 6


def test_a_truncated_entry_is_encoded_again(fresh):
    first = mogr.score(backbone := fresh(), [question()])
    (entry,) = entries(backbone)
    whole = entry.read_bytes()
    for size in (0, 20, len(whole) - 1):
        entry.write_bytes(whole[:size])
        assert mogr.score(backbone, [question()]) == first
        assert entry.read_bytes() == whole


def test_a_cache_that_is_off_or_cannot_be_written_changes_no_result(fresh, tiny, tmp_path):
    expected = mogr.score(tiny, [question()])
    assert mogr.score(off := fresh(cache_gb=0), [question()]) == expected
    assert not entries(off)
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert mogr.score(fresh(), [question()]) == expected


def test_the_entries_that_were_read_last_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("mogr.models.features.MEMORY_BYTES", 8000)
    cache, keys = FeatureCache(tmp_path, max_bytes=40_000), [f"{number:064x}" for number in range(3)]
    for number, key in enumerate(keys):
        cache.put(Features(key, [], {"embeddings": torch.full((1000,), float(number))}))
    assert all(cache.get(keys[number]) for number in (0, 1, 0, 2))
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert [cache.get(key) and float(cache.get(key).tensors["embeddings"].mean()) for key in keys] == [0, None, 2]


def test_the_cap_evicts_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setattr("mogr.models.features.MEMORY_BYTES", 0)
    cache = FeatureCache(tmp_path, max_bytes=40_000)
    keys = [f"{number:064x}" for number in range(30)]
    (tmp_path / "mine.safetensors").touch()
    os.utime(tmp_path / "mine.safetensors", (0, 0))
    for number, key in enumerate(keys):
        cache.put(Features(key, [], {"embeddings": torch.zeros(1000)}))
        os.utime(tmp_path / f"{key}.safetensors", (number, number))
        assert cache.get(keys[0])
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 40_000
    assert cache.get(keys[29]) and not cache.get(keys[1]) and (tmp_path / "mine.safetensors").exists()
