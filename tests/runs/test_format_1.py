"""What mogr 0.1 stored opens whole. It wrote `format_1/` with a small random Qwen2-VL and 17 drawn items."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from sae_lens import SAE

import mogr
from mogr.data.pool import digest_items
from mogr.data.splits import question_keys
from mogr.models.adapter import StoredAdapter
from tests.plain import logits


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")


def read(path):
    return json.loads(path.read_text())


def test_items_keep_their_hash_and_their_keys_in_an_adapter(stored):
    items = mogr.load_items(data=stored / "items")
    assert len(items) == 17 and digest_items(items) == read(stored / "evaluate/run.json")["data_hash"]
    trained_on = question_keys([item for item in items if item.split == "train"])
    assert sorted(trained_on) == read(stored / "adapter/mogr.json")["questions"]


def test_a_study_reads_the_runs_own_figures(stored, tmp_path):
    (run, *_) = mogr.study([stored / "evaluate", stored / "trace"], cell_items=1, out=tmp_path / "study").runs
    cells, own = read(tmp_path / "study/results.json")["cells"], read(stored / "evaluate/results.json")
    solved = own["v_distraction"]["total"] + own["t_distraction"]["total"]
    assert run and sum(cell["grounding"]["count"] for cell in cells) == solved > 0


def test_an_adapter_is_exported_and_scored(stored, open_shrunk, tmp_path):
    original = StoredAdapter.read(stored / "adapter")
    half = StoredAdapter.read(mogr.export(adapter=stored / "adapter", w=0.5, out=tmp_path / "half").out)
    for name, weight in original.weights.items():
        assert torch.equal(half.weights[name], weight * (0.5 if "lora_B" in name else 1))
    backbone, items = open_shrunk("qwen2-vl-2b"), mogr.load_items(data=stored / "items", limit=1)
    base = logits(mogr.score(backbone, items))
    adapter = mogr.Adapter.load(backbone, replace(original, metadata={}))  # The same shapes, and other weights.
    tuned = logits(mogr.score(backbone, items))
    adapter.remove()
    assert not torch.equal(tuned, base)


def test_activations_train_the_same_sae_and_an_sae_is_released(stored, tmp_path):
    settings = {"steps": 4, "expansion": 1, "k": 4, "batch_size": 8, "device": "cpu"}
    again = mogr.sae_train(activations=stored / "activations", **settings, out=tmp_path / "saes").out
    release = mogr.sae_release(saes=stored / "saes", out=tmp_path / "release").out
    original, *others = (SAE.load_from_disk(folder / "layer1") for folder in (stored / "saes", again, release))
    for other in others:
        torch.testing.assert_close(other.state_dict(), original.state_dict(), atol=1e-4, rtol=1e-3)
