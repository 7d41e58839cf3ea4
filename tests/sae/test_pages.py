"""The features' pages, what a release keeps of them, and the loss recovered that training reports."""

import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import mogr
from mogr.cli import main
from mogr.data.native import write_items
from mogr.runs.journal import NO_JOURNAL
from mogr.sae import examples as examples_module
from mogr.sae import sources
from mogr.sae.dataset import ActivationDataset
from mogr.sae.examples import EXAMPLES, FeatureScan
from mogr.sae.features_command import sae_features
from mogr.sae.origins import read_origin
from mogr.sae.pages import FeatureList, promoted_tokens, write_page
from mogr.sae.shards import Activations, open_shard
from mogr.sae.splicing import measure_loss_recovered
from mogr.sae.steering import Steering
from mogr.sae.stored import StoredSae
from mogr.tracing.activations import cache_activations
from mogr.tracing.sae_ablation import SaeAblations
from tests.plain import picture, question
from tests.pretend_device import pretend_device

MARKUP = '<b x="{{ 1 }}">'
TRAINING = {"k": 4, "expansion": 1, "steps": 6, "batch_size": 64, "held_out": 0.3}
FORMAT_1 = Path(__file__).parents[1] / "runs/format_1"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.links, self.text = path.read_text(), set(), [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def made(tiny_model, tmp_path_factory):
    """The data is named by a relative path, and training starts in another folder. Two items are on each image."""
    folder = tmp_path_factory.mktemp("pages")
    items = [
        question(f"private{n}{MARKUP}", image=picture(40, 30, n // 2), caption=f"Zq{MARKUP} {n}") for n in range(14)
    ]
    write_items(items, folder / "data", copy_media=True)
    given = {"model": tiny_model, "answer_prefix": "", "layers": [1], "positions": "all", "shard_rows": 200}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sources, "WINDOW_ITEMS", 4)
        mogr.sae_collect(**given, data="data", out="rows")
    mogr.sae_train(activations=folder / "rows", **TRAINING, out=folder / "saes")
    return folder


def test_the_examples_are_the_strongest_rows_of_different_images(made, monkeypatch):
    monkeypatch.setattr(examples_module, "CHUNK_ROWS", 50)
    activations, sae = Activations.read(made / "rows"), StoredSae.read(made / "saes/layer1").sae
    shards, origins = list(map(load_file, activations.paths)), {}
    for path, tensors in zip(activations.paths, shards, strict=True):
        with open_shard(path) as shard:
            for item in tensors["items"].unique().tolist():
                origin, rows = read_origin(shard, item), tensors["items"] == item
                origins[origin.uid] = origin, tensors["positions"][rows].tolist(), sae.encode(tensors["layer1"][rows])
    x, groups, is_media = (torch.cat([each[name] for each in shards]) for name in ("layer1", "groups", "is_media"))
    latents, scan = sae.encode(x).detach(), FeatureScan(sae, activations, 1)
    assert len(shards) > 1 and scan.density.tolist() == pytest.approx((latents > 0).double().mean(0).tolist())
    assert scan.largest.tolist() == pytest.approx(latents.amax(0).tolist(), rel=1e-4)

    for feature, examples in scan.examples(range(48)).items():
        for on_image in (False, True):
            rows = [(groups == group) & (is_media == on_image) for group in groups.unique()]
            peaks = sorted((float(latents[own, feature].max()) for own in rows), reverse=True)
            found = [example.activation for example in examples if example.on_image == on_image]
            assert found == pytest.approx([peak for peak in peaks[:EXAMPLES] if peak], rel=1e-3)
        for example in examples:
            origin, positions, own = origins[example.uid]
            strongest, activation = max(example.patches or example.tokens, key=lambda each: each[1])
            places = {at: box for at, (_, box) in origin.patches.items()} if example.on_image else origin.text
            peak = max(places, key=dict(zip(positions, own[:, feature].tolist(), strict=True)).get)
            assert activation == pytest.approx(example.activation) and strongest == places[peak]
            assert (example.thumbnail == origin.thumbnails[0]) == example.on_image


def test_a_direction_promotes_the_tokens_whose_logits_it_raises(tiny):
    directions, tokenizer = torch.randn(3, tiny.width), tiny.template.tokenizer
    logits = (directions * tiny.decoder.norm.weight) @ tiny.model.lm_head.weight[: len(tokenizer)].T
    assert promoted_tokens(tiny, directions) == [
        [tokenizer.decode([t]) for t in row] for row in logits.topk(10).indices
    ]


def test_the_page_stands_alone_and_users_text_stays_text(made):
    page, listed = Page(made / "saes/layer1/features.html"), FeatureList.read(made / "saes/layer1")
    assert f"Zq{MARKUP}" in page.text and f"private0{MARKUP}" in page.text and "b" not in page.tags
    assert {"rect", "image", "span"} <= page.tags and all(link.startswith(("#", "data:image/")) for link in page.links)
    assert page.source.count("data:image/jpeg") <= 7  # A picture is there once, however many features show it.
    assert len(listed.features) == listed.alive == len(re.findall("Its density is", page.text))
    assert all(len(feature.promoted) == 10 for feature in listed.features)


def test_a_pages_size_does_not_depend_on_the_length_of_its_texts(made, tmp_path):
    origin = examples_module.PromptOrigin("u" * 10**5, "vt", dict.fromkeys(range(5000), "x" * 1000), {}, [])
    example = examples_module._example(origin, dict.fromkeys(range(5000), 1.0), 2500)
    listed = FeatureList.read(made / "saes/layer1")
    write_page(tmp_path, replace(listed, features=listed.features[:1]), {listed.features[0].number: [example]})
    assert (tmp_path / "features.html").stat().st_size < 8000


def test_a_release_shows_none_of_the_data_unless_asked_to(made, tmp_path, capsys):
    release = mogr.sae_release(saes=made / "saes", out=tmp_path / "safe")
    assert "layer1/features.html" in release.files and "no text or image from your data" in capsys.readouterr().out
    for path in filter(Path.is_file, release.out.rglob("*")):
        assert not any(secret in path.read_bytes() for secret in (b"private", b"Zq&lt;", b"Zq<", b"data:image"))
    page = Page(release.out / "layer1/features.html")
    assert "Its density is" in page.text and "It promotes" in page.text and "figure" not in page.tags

    assert (
        main(["sae", "release", "--saes", str(made / "saes"), "--publish-examples", "--out", str(tmp_path / "all")])
        == 0
    )
    assert "small copies of images from your data" in capsys.readouterr().out
    assert (tmp_path / "all/layer1/features.html").read_bytes() == (made / "saes/layer1/features.html").read_bytes()
    assert "come from the training data" in (tmp_path / "all/README.md").read_text()


def test_any_features_get_a_page_which_can_be_released(made, tmp_path):
    given = {"saes": made / "saes", "activations": made / "rows", "out": tmp_path / "pages"}
    assert [feature.number for feature in sae_features(**given, features="7,0").layers[1]] == [7, 0]
    release = mogr.sae_release(saes=made / "saes", pages=given["out"], out=tmp_path / "release").out
    assert re.findall(r"Feature (\d+)", Page(release / "layer1/features.html").text) == ["7", "0"]
    for changes, message in (
        ({"features": "48"}, "features 0 to 47"),
        ({"features": range(201)}, "1 to 200"),
        ({"saes": FORMAT_1 / "saes"}, "another model"),
    ):
        with pytest.raises(mogr.MogrError, match=message):
            sae_features(**given | changes)
    with pytest.raises(mogr.MogrError, match="features of another SAE"):
        mogr.sae_release(saes=FORMAT_1 / "saes", pages=given["out"], out=tmp_path / "wrong")


def test_what_the_first_release_stored_gets_a_page_without_examples(tmp_path):
    result = sae_features(saes=FORMAT_1 / "saes", activations=FORMAT_1 / "activations", out=tmp_path)
    page = Page(tmp_path / "layer1/features.html")
    assert result.layers[1][0].density > 0 and "Collect them again" in page.text and "figure" not in page.tags


def test_training_reports_the_loss_recovered_on_the_held_out_items_alone(made, tiny):
    activations = Activations.read(made / "rows")
    dataset, held = ActivationDataset(activations, 1, 0.3, 0), set()
    for path in activations.paths:
        with open_shard(path) as shard:
            items = shard.get_tensor("items")[dataset.holds_out(shard.get_tensor("groups").tolist())]
            held |= {read_origin(shard, item).uid for item in items.unique().tolist()}
    prompts = tiny.prompts([(item, "vt") for item in mogr.load_items(data=made / "data") if item.uid in held])
    sae, mean = StoredSae.read(made / "saes/layer1").sae, torch.cat(list(dataset.held_out(64))).mean(0)
    plain = measure_loss_recovered(tiny, sae, 1, "all", mean, [prompts])._asdict()
    reported = json.loads((made / "saes/results.json").read_text())["layers"]["1"]
    assert len(held) == 4 and {name: reported[name] for name in plain} == pytest.approx(plain, abs=1e-4)
    assert f"from mean ablation is {plain['loss_recovered']:.1%}" in (made / "saes/report.html").read_text()


def test_a_model_and_data_that_have_moved_cost_no_training(made, tiny_model, tmp_path, monkeypatch):
    rows = shutil.copytree(made / "rows", tmp_path / "rows")
    record = json.loads((rows / "run.json").read_text())
    record["settings"] |= {"model": str(tmp_path / "gone"), "data": str(tmp_path / "gone.jsonl")}
    (rows / "run.json").write_text(json.dumps(record))
    monkeypatch.chdir(tmp_path)
    first = mogr.sae_train(activations=rows, **TRAINING)
    assert first.layers[1].loss_recovered is None and any("with --model" in note for note in first.notes)
    assert "figure" in Page(first.out / "layer1/features.html").tags

    monkeypatch.setattr("mogr.sae.train_command.train", lambda *_: pytest.fail("it trained again"))
    assert any("with --data" in note for note in mogr.sae_train(activations=rows, **TRAINING, model=tiny_model).notes)
    whole = mogr.sae_train(activations=rows, **TRAINING, model=tiny_model, data=made / "data")
    assert vars(whole.layers[1]) == json.loads((made / "saes/layer1/metrics.json").read_text())
    assert mogr.sae_train(activations=rows, **TRAINING).layers == whole.layers  # A later rerun loses nothing.


def test_everything_runs_on_a_gpu_in_bfloat16(made, tiny_model, tmp_path):
    given = {"model": tiny_model, "answer_prefix": "", "device": "cuda"}
    items = mogr.load_items(data=made / "data", limit=2)
    with pretend_device():
        rows = mogr.sae_collect(**given, data=made / "data", layers=[1], positions="all", out=tmp_path / "rows").out
        trained = mogr.sae_train(activations=rows, **TRAINING, out=tmp_path / "saes")
        backbone = mogr.load_backbone(**given)
        steering = Steering(backbone, trained.out, 0, 2, "all")
        assert len(steering.score(items, "vt")) == len(steering.generate(items, max_tokens=2)) == 2
        for span in ("options", "last"):
            ablations, tracer = SaeAblations(trained.out, backbone, None, span), mogr.Tracer(backbone)
            cached = cache_activations(tracer, items, [1])
            both = np.array([True, False])
            cached = replace(cached, distracted=both, robust=~both, folds=[(np.arange(2), np.arange(2))])
            assert len(ablations.run(tracer, cached, [1], 0, NO_JOURNAL)) == 12
    assert backbone.model.dtype == torch.bfloat16 and trained.layers[1].loss_prompts == 4
