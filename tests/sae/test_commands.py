import io
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import PIL.Image
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import mogr
from mogr.cli import main
from mogr.data.native import write_items
from mogr.models.conditions import View
from mogr.models.residuals import read_residuals
from mogr.paths import file_digest
from mogr.runs.processes import ProcessGroup
from mogr.sae import collection, sources
from mogr.sae.origins import read_origin
from mogr.sae.shards import Activations, open_shard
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


def test_rows_know_their_item_position_and_token_under_a_template_with_several_images(tiny_model, tmp_path):
    shared = picture(30, 30, 1)
    items = [
        question("one", image=None, images=[shared, picture(40, 20, 2)], question="Is <image 2> a café in 東京?"),
        question("two", image=None, images=[picture(20, 20, 3), shared]),
        question("three"),
    ]
    given = {"model": tiny_model, "answer_prefix": "", "template": "caption-after-options", "system_prompt": "Secret."}
    out = mogr.sae_collect(**given, data=items, layers=[1], positions="all", out=tmp_path / "out").out
    backbone, activations = mogr.load_backbone(**given), Activations.read(out)
    assert activations.metadata["layout"] == "caption-after-options" and "Secret" not in str(activations.metadata)
    stored, groups = load_file(activations.paths[0]), []
    for number, (item, prompt) in enumerate(zip(items, backbone.prompts([(i, "vt") for i in items]), strict=True)):
        rows = stored["items"] == number
        positions, images = stored["positions"][rows], [[image.load() for image in prompt.view.media]]
        inputs = plain_inputs(backbone.template.processor, prompt.text, images=images)
        with torch.no_grad(), open_shard(activations.paths[0]) as shard:
            plain, origin = (
                backbone.model(**inputs, output_hidden_states=True).hidden_states[2][0],
                read_origin(shard, number),
            )
        assert positions.tolist() == list(range(positions[0], len(plain)))
        assert_close(stored["layer1"][rows], plain[positions], atol=1e-4, rtol=1e-4)
        assert stored["tokens"][rows].equal(inputs["input_ids"][0, positions])
        text = "".join(origin.text.values())
        assert origin.uid == item.uid and item.question[-12:] in text and "Secret" not in text
        assert sorted(origin.patches) == positions[stored["is_media"][rows]].tolist()
        for index, image in enumerate(item.images):
            own = [at for at, (shown, _) in origin.patches.items() if shown == index]
            assert own == prompt.span_indices[f"image {index + 1}"].tolist()
            assert PIL.Image.open(io.BytesIO(origin.thumbnails[index])).size == image.load().size
        groups.append(int(stored["groups"][rows][0]))
    assert groups[0] == groups[1] != groups[2]


def test_several_sources_give_the_rows_of_each(collect, questions, tmp_path):
    pairs = write_pairs(tmp_path, 2)
    both = collect(data=questions, more_data=str(pairs)).out
    each = [collect(data=data, out=tmp_path / data.stem).out for data in (questions, pairs)]
    assert stored_rows(both, "layer1").equal(torch.cat([stored_rows(out, "layer1") for out in each]))
    assert Activations.read(both).metadata["dataset_path"] == "items.jsonl, pairs.jsonl"
    with pytest.raises(mogr.MogrError, match="absent"):
        collect(data=questions, more_data=[tmp_path / "absent.jsonl"], out=tmp_path / "never")
    assert not (tmp_path / "never").exists()


@pytest.mark.parametrize("kind", ["pairs", "questions"])
def test_a_process_opens_only_the_images_of_its_own_windows(collect, tmp_path, monkeypatch, kind):
    data, opened, read = write_pairs(tmp_path), set(), mogr.Image.read
    if kind == "questions":
        items = [question(str(number), image=tmp_path / f"{number}.png") for number in range(6)]
        data = write_items(items, tmp_path / "own", copy_media=False)
    monkeypatch.setattr(sources, "WINDOW_ITEMS", 1)
    monkeypatch.setattr(collection, "process_group", lambda: ProcessGroup(rank=0, count=3))
    monkeypatch.setattr(mogr.Image, "read", lambda image: opened.add(Path(image.name).name) or read(image))
    collect(data=data)
    assert opened == {"0.png", "3.png"}


def test_a_broken_image_among_questions_is_named_or_skipped(collect, tmp_path):
    write_pairs(tmp_path, 2)
    items = [question(str(number), image=tmp_path / f"{number}.png") for number in range(2)]
    data = write_items(items, tmp_path / "own", copy_media=False)
    (tmp_path / "1.png").write_bytes(b"no image")
    with pytest.raises(mogr.MogrError, match=r"line 2 \(uid 1\): .*corrupt.*--skip-broken"):
        collect(data=data)
    result = collect(data=data, skip_broken=True)
    assert result.rows == 1 and "line 2" in result.skipped[0].origin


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
    monkeypatch.setattr(sources, "WINDOW_ITEMS", 1)
    given, plain, passes = {"data": write_pairs(tmp_path), "shard_rows": 2}, collection.collection_prompts, []
    whole = stored_rows(collect(**given, out=tmp_path / "whole").out, "layer1")
    monkeypatch.setattr(collection, "collection_prompts", lambda *arguments: passes.append(1) or plain(*arguments))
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
    assert len(listed) == 13 and all(file_digest(release / name) == digest for digest, name in listed)
    card = huggingface_hub.RepoCard.load(release / "README.md")
    metrics = json.loads((made / "trained/results.json").read_text())["layers"]["1"]
    figures = f"| {metrics['fvu']:.3f} | {metrics['loss_recovered']:.1%} |"
    assert card.data.license == "mit" and figures in card.text and "pairs.jsonl: 24 prompts" in card.text
    assert not any(str(made.parent).encode() in (release / name).read_bytes() for _, name in listed)


def test_only_the_listed_files_are_uploaded_and_only_when_asked(made, tmp_path, monkeypatch):
    calls = []
    for name in ("create_repo", "upload_folder"):
        monkeypatch.setattr(huggingface_hub, name, lambda *_, **given: calls.append(given))
    command = ["sae", "release", "--saes", str(made / "trained"), "--out", str(tmp_path)]
    assert main(command) == 0 and not calls
    assert main([*command, "--upload", "someone/saes"]) == 0
    assert (
        calls[0]["private"] and len(calls[1]["allow_patterns"]) == 14 and "run.json" not in calls[1]["allow_patterns"]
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


def test_intervene_ablates_at_the_options_tokens(distractible, tiny, tiny_model, tmp_path):
    given = {"model": tiny_model, "answer_prefix": "", "data": distractible}
    rows = mogr.sae_collect(**given, layers=[0], positions="all", limit=8, out=tmp_path / "rows").out
    saes = mogr.sae_train(activations=rows, k=4, expansion=2, steps=4, load_model=False, out=tmp_path / "saes").out
    result = mogr.intervene(**given, sae=saes, sae_span="options", out=tmp_path / "out")
    grid = {row.edit: row for row in result.grid}
    for name in ("ablate top 6 features (options)", "ablate top 20 caption features (options)"):
        assert 0 < grid[name].applied.count == grid[grid[name].control].applied.count and 0 <= grid[name].p_value <= 1
    prompts = tiny.prompts([(item, "vt") for item in mogr.load_items(data=distractible)])
    found = read_residuals(tiny, prompts, [0], all_positions=True)
    x = torch.cat([own[prompt.span_indices["options"], 0] for own, prompt in zip(found, prompts, strict=True)])
    error, use = StoredSae.read(saes / "layer0").sae(x) - x, result.saes[0]
    assert use.fvu == pytest.approx((error.square().sum() / (x - x.mean(0)).square().sum()).item(), rel=1e-3)
    assert use.span == "options" and use.prompts == 30 and use.caption_features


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
        ({"sae_span": "options"}, "trained on last tokens only"),
        ({"sae_span": "option"}, "there is no span 'option'"),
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
        *("loss_recovered", "answer_loss_recovered", "loss_recovered_from_zero", "loss_prompts"),
    }
    assert set(StoredSae.read(made / "trained/layer1").metadata["training"]) == {
        *("k", "expansion", "batch_size", "steps", "learning_rate"),
        *("aux_weight", "dead_after", "held_out", "seed"),
    }
