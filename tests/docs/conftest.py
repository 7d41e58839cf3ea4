"""A working folder in which the names that the examples use mean something small and local."""

import csv
import json
import shutil
import socket
from dataclasses import fields, replace
from pathlib import Path
from unittest import mock

import PIL.Image
import pytest
from transformers.utils import cached_file

from mogr.config import Settings
from mogr.data.drawn.pool import SUBSETS, draw_pool
from mogr.data.hub import KNOWN
from mogr.data.native import write_items
from mogr.easy_options.config import BiasAuditorSettings, CandidateSettings
from mogr.models.chat_config import DEFAULT_CHAT_MODEL
from mogr.models.presets import PRESETS
from mogr.paths import write_json_lines
from mogr.pools.config import PoolRetrieveSettings
from mogr.sae.datamodule import SaeDataModule
from mogr.vector.recipes import RECIPES
from tests.architectures import LAYERS
from tests.servers import scripted_writer

ROOT = Path(__file__).resolve().parents[2]
SMALL = {"epochs": 1, "steps": 2, "size": 12, "count": 4, "rounds": 1, "caption_tokens": 2, "reply_tokens": 2}
SMALL["questions_per_pair"] = 2  # A single held-out row has no variance, and so no FVU.


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, tiny_model, tiny_matcher, encoder):
    """Known names are folders here, which are found before the hub is. So a name that mogr drops still fails."""
    folder = tmp_path_factory.mktemp("stand-ins")
    assert encoder.model  # Downloads it.
    sentences = Path(cached_file(CandidateSettings.encoder, "config.json")).parent
    models = {preset.hub_id: tiny_model for preset in PRESETS.values()} | {BiasAuditorSettings.matcher: tiny_matcher}
    for name, model in (
        models | {CandidateSettings.encoder: sentences, PoolRetrieveSettings.encoder: sentences}
    ).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(model)

    drawn = draw_pool(20)
    plain = {"caption": None, "adv_caption": None, "split": None, "extra": {}}
    questions = [replace(item, **plain) for item in drawn if item.label == "vision"][::2]
    unseen = [replace(item, **plain) for item in draw_pool(8, 99) if item.label == "vision"][:4]
    passages = [replace(item, image=None, split=None) for item in drawn if item.label == "text"][:2]
    for name in KNOWN:
        items = {"moground": drawn, "race-high": passages}.get(name, unseen)
        write_items(items, folder / name, copy_media=True)
    write_items(questions, folder, copy_media=True).rename(folder / "questions.jsonl")
    rows = [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]
    table = [[row["question"], *row["options"], "ABCD"[row["correct_index"]], row["image"]] for row in rows]
    with (folder / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Question", *"ABCD", "Answer", "Image"], *table])
    pairs = [{"image": row["image"], "caption": f"Drawing number {number}"} for number, row in enumerate(rows)]
    write_json_lines(folder / "pairs.jsonl", pairs)
    questions[0].image.load().save(folder / "cat.jpg")
    return folder


@pytest.fixture
def sandbox(stand_ins, server, tmp_path, monkeypatch):
    """Gives the address of the scripted server, which is the only one that an example can reach."""
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    for name in ("configs", "probes", "train"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    server.whole_script = scripted_writer
    check, serve, connect = Settings.__post_init__, SaeDataModule.__init__, socket.socket.connect

    def shrink(settings):
        given = {field.name: getattr(settings, field.name) for field in fields(settings)}
        changes = {name: value for name, value in SMALL.items() if name in given}
        if given.get("layers"):
            settings.accept_commas("layers", kind=int)
            changes["layers"] = [layer % LAYERS for layer in settings.layers]
        if given.get("model") == DEFAULT_CHAT_MODEL and "endpoint" in given:  # Random weights write nothing usable.
            changes["endpoint"] = server.url
        vars(settings).update(changes)
        check(settings)

    def serve_a_shallow_layer(data, activations, layer, **settings):
        serve(data, activations, layer % LAYERS, **settings)

    def connect_locally(sock, address):
        if address != server.server_address:
            pytest.fail(f"an example tried to reach {address}")
        connect(sock, address)

    monkeypatch.setattr(Settings, "__post_init__", shrink)
    monkeypatch.setattr(SaeDataModule, "__init__", serve_a_shallow_layer)
    monkeypatch.setattr("mogr.models.load.MIN_LETTER_MASS", 0)  # Random weights write no letters.
    monkeypatch.setattr(socket.socket, "connect", connect_locally)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(PIL.Image.Image, "show", lambda image: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # Slow, and other tests draw.
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    for name, (_, mix) in SUBSETS.items():
        monkeypatch.setitem(SUBSETS, name, (17, mix))
    with mock.patch.dict(RECIPES):  # An example's recipe must not outlive its page.
        yield server.url
