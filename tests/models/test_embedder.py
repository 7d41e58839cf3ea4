import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from transformers import AutoModel, AutoTokenizer

from mogr import MogrError
from mogr.diagnostics.random_models import save_random_sentence_encoder
from mogr.models.embedder import Embedder

pytestmark = pytest.mark.usefixtures("no_stored_replies")

TEXTS = ["Turkey", "turkey", "a red  square", "a red square", "photo.jpg", "a circle and " * 20]


@pytest.fixture(scope="module")
def plain_bert(tmp_path_factory):
    return save_random_sentence_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def saved(plain_bert, tmp_path_factory):
    """A cased, CLS-pooled model with a dense layer, which reads 16 tokens."""
    transformer = Transformer(str(plain_bert), max_seq_length=16)
    width, folder = transformer.get_embedding_dimension(), tmp_path_factory.mktemp("cased")
    model = SentenceTransformer(modules=[transformer, Pooling(width, "cls"), Dense(width, 12)], device="cpu")
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def cased(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "cased")


def reference(folder, texts):
    return SentenceTransformer(str(folder), device="cpu", local_files_only=True).encode(
        texts, normalize_embeddings=True
    )


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_the_vectors_are_those_of_sentence_transformers_and_are_stored_by_exact_text(cased):
    expected, first, second = reference(cased, TEXTS), Embedder(cased, device="cpu"), Embedder(cased, device="cpu")
    assert expected.shape == (6, 12) and abs(expected[0] - expected[1]).max() > 0.01
    np.testing.assert_allclose(first.texts(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(first.uncached_texts(TEXTS * 2), np.tile(expected, (2, 1)), atol=1e-5)
    np.testing.assert_array_equal(second.texts(TEXTS), first.texts(TEXTS))
    assert (first.store.computed, second.store.computed) == (6, 0) and "model" not in vars(second)


def test_a_change_of_pooling_is_not_answered_from_the_store(cased):
    before = Embedder(cased, device="cpu").texts(TEXTS)
    edit_json(cased / "1_Pooling/config.json", lambda config: config.update(pooling_mode="mean"))
    after = Embedder(cased, device="cpu").texts(TEXTS)
    np.testing.assert_allclose(after, reference(cased, TEXTS), atol=1e-5)
    assert abs(after - before).max() > 0.01


@torch.no_grad()
def test_a_plain_bert_is_mean_pooled_and_a_special_token_stays_text(plain_bert):
    tokenizer = AutoTokenizer.from_pretrained(plain_bert, split_special_tokens=True)
    text = f"A cat {tokenizer.pad_token}"
    tokens = tokenizer(text, return_tensors="pt")
    assert tokenizer.pad_token_id not in tokens["input_ids"]
    mean = AutoModel.from_pretrained(plain_bert)(**tokens).last_hidden_state[0].mean(0)
    found, _ = Embedder(plain_bert, device="cpu").texts([text, TEXTS[-1]])
    np.testing.assert_allclose(found, mean / mean.norm(), atol=1e-5)


@pytest.mark.parametrize("module", ["", "2_Dense"])
def test_weights_in_a_pickle_are_refused(cased, module):
    weights = cased / module / "model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(MogrError, match="only safetensors"):
        Embedder(cased, device="cpu").texts(["cat"])


def test_a_module_with_code_of_its_own_is_refused(cased):
    edit_json(cased / "modules.json", lambda modules: modules[1].update(type="own_pooling.Pooling"))
    with pytest.raises(MogrError, match="not part of Sentence Transformers"):
        Embedder(cased, device="cpu").texts(["cat"])


def test_missing_weights_are_refused(cased):
    weights = load_file(cased / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, cased / "model.safetensors")
    with pytest.raises(MogrError, match="no weights for 1 parameters"):
        Embedder(cased, device="cpu").texts(["cat"])


def test_an_encoder_that_would_open_a_text_as_an_image_is_refused(tiny_matcher):
    with pytest.raises(MogrError, match="plain text and nothing else"):
        Embedder(tiny_matcher, device="cpu").texts(["cat"])


def test_batches_shrink_when_memory_runs_out(cased):
    def room_for_two(_, arguments):
        if len(arguments[0]["input_ids"]) > 2:
            raise torch.OutOfMemoryError

    encoder, expected = Embedder(cased, device="cpu"), reference(cased, TEXTS)
    encoder.model[0].register_forward_pre_hook(room_for_two)
    for embed in (encoder.texts, encoder.uncached_texts):
        np.testing.assert_allclose(embed(TEXTS), expected, atol=1e-5)


def test_a_hub_model_whose_settings_are_not_cached_is_refused_offline(plain_bert, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--someone--encoder", "a" * 40
    shutil.copytree(plain_bert, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MogrError, match="settings have not been downloaded"):
        Embedder("someone/encoder", device="cpu").texts(["cat"])


def test_a_hub_model_brings_its_own_settings(encoder):
    assert encoder.model.max_seq_length == 256
    np.testing.assert_allclose(*encoder.texts(["A Cat", "a cat"]), atol=1e-5)
