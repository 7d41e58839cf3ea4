import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import mogr
from mogr.cli import main
from mogr.data.native import write_items
from mogr.models.conditions import View
from mogr.paths import file_digest
from mogr.sae import collection
from mogr.sae.shards import Activations
from mogr.sae.sparse import reconstruct
from mogr.sae.stored import StoredSae
from tests.plain import mixed_items, picture, plain_inputs, question

WITHOUT_MOGR = """
import sys
from sae_lens import SAE, TopKSAE
from safetensors.torch import load_file, save_file

folder, file = sys.argv[1:]
sae, x = SAE.load_from_disk(folder), load_file(file)["x"]
assert type(sae) is TopKSAE and sae.cfg.metadata.hook_layer == 1 and sae.cfg.metadata.prompt == "question"
save_file({"latents": sae.encode(x), "reconstruction": sae(x)}, file + ".out")
assert "mogr" not in sys.modules
"""


def write_pairs(folder, count=6):
    for number in range(count):
        (folder / f"{number}.png").write_bytes(picture(20, 20, number).read())
    rows = [json.dumps({"image": f"{number}.png", "caption": f"Photo {number}."}) for number in range(count)]
    (folder / "pairs.jsonl").write_text("\n".join(rows))
    return folder / "pairs.jsonl"


def stored_rows(folder, name):
    return torch.cat([load_file(path)[name] for path in Activations.read(folder).paths])


@torch.no_grad()
def plain_residuals(backbone, text, image, layer):
    inputs = plain_inputs(backbone.template.processor, text, images=[[image.load()]])
    return backbone.model(**inputs, output_hidden_states=True).hidden_states[layer + 1][0]


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    return write_items(mixed_items(), tmp_path_factory.mktemp("questions"), copy_media=True)


@pytest.fixture
def collect(tiny, tiny_model, questions, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny.encoder, "cache", tiny.encoder.cache)
    monkeypatch.setattr("mogr.evaluation.loaded_model.open_backbone", lambda _: tiny)
    usual = {"model": tiny_model, "questions": questions, "layers": "0,1", "out": tmp_path / "out"}
    return lambda **given: mogr.sae_collect(**usual | given)


@pytest.fixture(scope="module")
def made(tiny_model, questions, tmp_path_factory):
    """What `make release-saes` leaves."""
    out = tmp_path_factory.mktemp("saes")
    script = runpy.run_path(Path(__file__).parents[2] / "train/release_saes.py")
    given = {"layers": "0,1", "questions": questions, "questions_per_pair": 4, "steps": 20, "license": "mit"}
    script["main"](write_pairs(out), tiny_model, out, answer_prefix="", **given)
    return out


@pytest.mark.parametrize("positions", ["last", "all"])
def test_rows_are_the_models_own_residuals(collect, questions, tiny, positions):
    out, items = collect(data=questions, positions=positions).out, mixed_items()
    texts = [prompt.text for prompt in tiny.prompts([(item, "vt") for item in items])]
    kept = slice(-1 if positions == "last" else len(tiny.template.token_ids("<|im_start|>User:")), None)
    for layer in (0, 1):
        plain = [plain_residuals(tiny, text, item.image, layer)[kept] for text, item in zip(texts, items, strict=True)]
        assert_close(stored_rows(out, f"layer{layer}"), torch.cat(plain), atol=1e-4, rtol=1e-4)
    sizes = stored_rows(out, "groups").unique_consecutive(return_counts=True)[1].tolist()
    assert sizes == [len(plain[0]) + len(plain[1]), len(plain[2]), len(plain[3])]


@pytest.mark.parametrize("prompt", ["question", "caption"])
def test_a_pair_gets_a_borrowed_question_or_none(collect, tiny, tmp_path, prompt):
    source = write_items([question()], tmp_path / "source", copy_media=True)
    cached = set(tiny.encoder.cache.folder.glob("*"))
    (tmp_path / "new.png").write_bytes((image := picture(23, 29, 7)).read())
    (tmp_path / "one.jsonl").write_text('{"image": "new.png", "caption": "Mine."}')
    out = collect(data=tmp_path / "one.jsonl", questions=source, prompt=prompt).out
    asked = "Question: Which one?\nA. cat\nB. dog\nC. eel\nAnswer with one letter." if prompt == "question" else ""
    text = tiny.template.render(View(("Caption: Mine.\n", image, asked)))
    assert_close(stored_rows(out, "layer1"), plain_residuals(tiny, text, image, 1)[-1:], atol=1e-4, rtol=1e-4)
    assert set(tiny.encoder.cache.folder.glob("*")) == cached


def test_a_broken_pair_stops_the_run_and_loses_nothing(collect, tmp_path, monkeypatch):
    monkeypatch.setattr(collection, "WINDOW_ITEMS", 1)
    given, plain, passes = {"data": write_pairs(tmp_path), "shard_rows": 2}, collection.read_residuals, []
    whole = stored_rows(collect(**given, out=tmp_path / "whole").out, "layer1")
    monkeypatch.setattr(collection, "read_residuals", lambda *arguments: passes.append(1) or plain(*arguments))
    (tmp_path / "4.png").unlink()
    with pytest.raises(mogr.MogrError, match=r"pairs.jsonl, line 5: .*4.png is missing.*--skip-broken"):
        collect(**given)
    with pytest.raises(mogr.MogrError, match="finished"):
        Activations.read(tmp_path / "out")
    result = collect(**given, skip_broken=True)
    assert len(passes) == result.rows == 5 and "line 5" in (result.out / "skipped.jsonl").read_text()
    assert torch.equal(stored_rows(result.out, "layer1"), whole[[0, 1, 2, 3, 5]])

    (result.out / "shard-00001.safetensors").unlink()
    assert collect(**given, skip_broken=True).rows == 5
    (tmp_path / "2.png").write_bytes(picture(20, 20, 99).read())
    with pytest.raises(mogr.MogrError, match="data has changed since"):
        collect(**given, skip_broken=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"layers": "3"}, "layers 0 to 2"), ({"layers": "a"}, "whole numbers"), ({"conditions": "x"}, "among")],
)
def test_bad_settings_write_nothing(collect, questions, tmp_path, given, message):
    with pytest.raises(mogr.MogrError, match=message):
        collect(data=questions, **given)
    assert not (tmp_path / "out").exists()


def test_saelens_opens_the_release_without_mogr(made, tmp_path):
    x, sae = stored_rows(made / "activations", "layer1"), StoredSae.read(made / "trained/layer1").sae
    save_file({"x": x}, tmp_path / "x")
    subprocess.run([sys.executable, "-c", WITHOUT_MOGR, made / "release/layer1", tmp_path / "x"], check=True)
    theirs, (reconstruction, activations, top) = load_file(tmp_path / "x.out"), reconstruct(sae, x)
    assert sae.b_enc.any() and sae.b_dec.any() and (theirs["latents"] > 0).sum(1).max() == 32
    assert_close(theirs["latents"], torch.zeros_like(theirs["latents"]).scatter(1, top.features, activations))
    assert_close(theirs["reconstruction"], reconstruction)


def test_the_release_loads_by_the_hubs_layout_and_describes_itself(made, monkeypatch):
    from sae_lens import SAE
    from sae_lens.loading import pretrained_sae_loaders as loaders

    release = made / "release"
    monkeypatch.setattr(loaders, "hf_hub_download", lambda repo_id, filename, **_: release / filename)
    sae, _, sparsity = SAE.from_pretrained_with_cfg_and_sparsity("someone/saes", "layer0")
    assert sae.cfg.metadata.hf_hook_name == "model.text_model.layers.0" and sparsity.shape == (8 * 48,)
    listed = [line.split("  ") for line in (release / "SHA256SUMS").read_text().splitlines()]
    assert len(listed) == 9 and all(file_digest(release / name) == digest for digest, name in listed)
    card = huggingface_hub.RepoCard.load(release / "README.md")
    fvu = json.loads((made / "trained/results.json").read_text())["layers"]["1"]["fvu"]
    assert card.data.license == "mit" and f"| {fvu:.3f} |" in card.text and "pairs.jsonl: 24 prompts" in card.text
    assert not any(str(made.parent).encode() in (release / name).read_bytes() for _, name in listed)


def test_only_the_listed_files_are_uploaded_and_only_when_asked(made, tmp_path, monkeypatch):
    calls = []
    for name in ("create_repo", "upload_folder"):
        monkeypatch.setattr(huggingface_hub, name, lambda *_, **given: calls.append(given))
    command = ["sae", "release", "--saes", str(made / "trained"), "--out", str(tmp_path)]
    assert main(command) == 0 and not calls
    assert main([*command, "--upload", "someone/saes"]) == 0
    assert (
        calls[0]["private"] and len(calls[1]["allow_patterns"]) == 10 and "run.json" not in calls[1]["allow_patterns"]
    )


@pytest.fixture(scope="module")
def distractible(tiny, tmp_path_factory):
    """Items whose right answers are the tiny model's own, so that it has distracted and robust ones."""
    common = {"options": tuple("abcdefghijklmnopqrstuvwxyz"), "question": "<script>"}
    drafts = [
        question(str(n), image=picture(20, 20, n // 2), caption=f"{n * 7919} ! " * (40 if n % 2 else 1), **common)
        for n in range(30)
    ]
    answers = [row.predicted for row in mogr.score(tiny, drafts, ["v"])]
    items = [replace(item, correct_index=answer) for item, answer in zip(drafts, answers, strict=True)]
    return write_items(items, tmp_path_factory.mktemp("items"), copy_media=True)


def test_intervene_ablates_and_reports_the_fit_on_its_own_prompts(made, distractible, tiny, tiny_model, tmp_path):
    result = mogr.intervene(
        model=tiny_model, answer_prefix="", data=distractible, sae=made / "release/layer1", out=tmp_path
    )
    rows = {row.edit: row for row in result.grid if row.layer == 1}
    for size in (6, 20, 50):
        edit = rows[f"ablate top {size} features"]
        assert edit.applied.count and rows[edit.control].applied.count and 0 <= edit.p_value <= 1
    x = mogr.Tracer(tiny).residuals(mogr.load_items(data=distractible), "vt", [1])[:, 0]
    error = StoredSae.read(made / "release/layer1").sae(x) - x
    assert result.saes[1].fvu == pytest.approx((error.square().sum() / (x - x.mean(0)).square().sum()).item(), rel=1e-3)
    page = (tmp_path / "features.html").read_text()
    assert f"feature {result.saes[1].features[0].number}<" in page and "data:image/jpeg" in page
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_an_sae_for_another_model_or_layer_is_refused(made, questions, shrunk, tiny_model, tmp_path):
    moved = shutil.copytree(made / "release/layer1", tmp_path / "moved/layer2")
    usual = {
        "model": tiny_model,
        "answer_prefix": "",
        "data": questions,
        "sae": made / "release",
        "out": tmp_path / "o",
    }
    for given, message in (
        ({"model": shrunk("smolvlm-256m", 1)}, "trained on other weights"),
        ({"layers": "2"}, r"for layers \[0, 1\]"),
        ({"sae": moved}, "trained on layer 1, not layer 2"),
    ):
        with pytest.raises(mogr.MogrError, match=message):
            mogr.intervene(**usual | given)


def test_stored_files_keep_their_keys(made):
    def keys(name):
        return set(json.loads((made / name).read_text()))

    assert keys("activations/activations.json") == {"format_version", "layers", "width", "shard_rows", "facts"}
    assert set(Activations.read(made / "activations").metadata) == {
        *("model_name", "model_revision", "model_fingerprint", "blocks", "adapter", "adapter_hash", "dataset_path"),
        *("questions", "prompts", "prompt", "conditions", "positions", "answer_prefix", "image_settings", "dtype"),
        *("frames", "data_hash"),
    }
    assert keys("trained/layer1/metrics.json") == {
        "fvu",
        "alive",
        "held_out_rows",
        "training_rows",
        "features",
        "steps",
    }
    assert set(StoredSae.read(made / "trained/layer1").metadata["training"]) == {
        *("k", "expansion", "batch_size", "steps", "learning_rate"),
        *("aux_weight", "dead_after", "held_out", "seed"),
    }
