"""A run replaces and removes only the files that it wrote."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import mogr
from mogr.data.config import ConvertSettings
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.diagnostics.random_models import random_adapter
from mogr.errors import MogrError
from mogr.paths import remove_written, write_json
from mogr.runs.folder import open_run, read_record


def files(folder):
    """By name, the content of every file but the run's own bookkeeping."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(name): (folder / name).read_bytes() for name in names if not any(p[0] == "." for p in name.parts)}


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"My own {name}")
    return {name: f"My own {name}".encode() for name in names}


def run_in(folder, outputs=("export", "media", "results.json"), **settings):
    return open_run(
        "convert", ConvertSettings(data="drawn", out=str(folder), **settings), outputs=outputs, provenance={}
    )


@pytest.fixture(params=["listed", "from before the list"])
def aged(request):
    """Leaves a folder's runs as they are, or as the first release left them: the same, without their lists."""
    return lambda folder: [path.unlink() for path in folder.rglob(".written") if request.param != "listed"]


def test_a_command_may_let_a_rerun_change_some_settings_and_sources(tmp_path):
    def attempt(limit, checks_hash, data_hash):
        settings = ConvertSettings(data="drawn", limit=limit, out=str(tmp_path))
        provenance = {"checks_hash": checks_hash, "data_hash": data_hash}
        with open_run(
            "convert", settings, outputs=(), provenance=provenance, may_change=("limit", "checks_hash")
        ) as run:
            return run.journal.get_or_compute("piece", lambda: limit)

    assert attempt(1, "a", "x") == attempt(2, "b", "x") == 1
    assert (read_record(tmp_path)["settings"]["limit"], read_record(tmp_path)["checks_hash"]) == (2, "b")
    with pytest.raises(MogrError, match=r"\(the data has changed\)"):
        attempt(3, "c", "y")


def test_a_vectors_run_resumes_and_is_replaced_around_the_users_files(aged, tiny_model, tmp_path):
    data = write_items(draw_pool(40), tmp_path / "data", copy_media=True)
    given = {"model": tiny_model, "answer_prefix": "", "data": data, "epochs": 1, "w_grid": [1], "logger": "csv"}
    out = mogr.train_vector(**given, seeds=[0, 1], out=tmp_path / "out").out
    names = ("export/NOTES.md", "logs/slurm-123.out", "logs/version_0/plot.png", "adapter/mine.safetensors")
    mine = add(out, "NOTES.md", "seed7/results.json", *(f"seed0/{name}" for name in names))
    before = files(out)
    assert "seed0/logs/version_0/metrics.csv" in before
    aged(out)

    mogr.train_vector(**given, seeds=[0, 1], out=out)
    assert files(out).keys() == before.keys() and mine.items() <= files(out).items()
    aged(out)
    mogr.convert(data=data, out=out / "seed0", overwrite=True)
    left = {name for name in files(out / "seed0") if not name.startswith("media/")}
    assert left == {*names, "run.json", "items.jsonl", "skipped.jsonl"} and mine.items() <= files(out).items()


def test_a_pool_is_replaced_around_the_users_images_and_pools(aged, tmp_path):
    out = mogr.pool_draw(size=40, out=tmp_path / "out").out
    lookalike = f"images/own/{'0' * 24}.png"
    mine = add(out, "images/mine/cat.png", lookalike, "moground_human/items.jsonl", "moground_base/splits/mine.jsonl")
    aged(out)
    mogr.pool_draw(size=40, out=out)
    aged(out)
    mogr.pool_draw(size=40, seed=1, out=out, overwrite=True)
    fresh = files(mogr.pool_draw(size=40, seed=1, out=tmp_path / "fresh").out)
    assert files(out).keys() == {*fresh, *mine} and mine.items() <= files(out).items()


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_edited_card_is_kept(aged, overwrite, tmp_path):
    card = mogr.pool_draw(size=40, out=tmp_path).out / "README.md"
    original = card.read_text()
    for text in ("My card", "My second card"):
        card.write_text(text)
        os.utime(card, ns=(0, (tmp_path / "report.html").stat().st_mtime_ns + 1))
        aged(tmp_path)
        mogr.pool_draw(size=40, out=tmp_path, overwrite=overwrite)
    kept = {path.name: path.read_text() for path in tmp_path.glob("README*")}
    assert kept == {"README.md": original, "README.md.bak": "My card", "README.md.bak1": "My second card"}


def test_a_merged_model_is_replaced_around_the_users_weights(aged, tiny, tmp_path):
    random_adapter(tiny).write(tmp_path / "adapter")
    given = {"adapter": tmp_path / "adapter", "w": 1, "out": tmp_path / "out"}
    out = mogr.export(**given, merge=True).out
    mine = add(out, "model-q4.safetensors", "my_processor_config.json")
    aged(out)
    mogr.export(**given, merge=True)
    aged(out)
    mogr.export(**given, overwrite=True)
    left = {name for name in files(out) if ".bak" not in name}
    assert left == {*mine, "adapter_config.json", "adapter_model.safetensors", "mogr.json", "README.md", "run.json"}
    assert mine.items() <= files(out).items()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_file_is_never_written_over(overwrite, tmp_path):
    with run_in(tmp_path):
        write_json(tmp_path / "media/first.json", 1)
    mine = add(tmp_path, "media/second.json")
    with pytest.raises(MogrError, match=r"second\.json is in the way"), run_in(tmp_path, overwrite=overwrite):
        remove_written(tmp_path / "media/second.json")
        write_json(tmp_path / "media/second.json", 2)

    # A name that is known in advance is refused before any work, although the earlier run declared it too.
    mine |= add(tmp_path, "results.json")
    with pytest.raises(MogrError, match=r"results\.json is in the way"), run_in(tmp_path, overwrite=overwrite):
        pytest.fail("the run started")
    assert mine.items() <= files(tmp_path).items()


def test_a_run_may_start_beside_a_schedulers_log_but_not_on_somebodys_adapter(tmp_path):
    mine = add(tmp_path, "logs/slurm-1.out")
    with run_in(tmp_path, ("logs", "adapter")):
        assert mine.items() <= files(tmp_path).items()
    add(tmp_path, "adapter/adapter_model.safetensors")
    with pytest.raises(MogrError, match="in the way"), run_in(tmp_path, ("logs", "adapter")):
        pytest.fail("the run started")


@pytest.mark.parametrize("renamed", [False, True])
def test_a_kill_around_a_rename_leaves_nothing_unlisted(renamed, tmp_path):
    code = f"""
import os, pathlib
from mogr.runs.folder import open_run
from mogr.data.config import ConvertSettings
from mogr.paths import write_json
with open_run("convert", ConvertSettings(data="drawn", out="."), outputs=["media"], provenance={{}}) as run:
    write_json(run.folder / "media/a.json", 1)
    pathlib.Path.replace = lambda *paths: ({renamed} and os.replace(*paths)) or os._exit(9)
    write_json(run.folder / "media/a.json", 2)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    with (tmp_path / ".written").open("a") as listing:
        listing.write('\n["media/cut sho')
    mine = add(tmp_path, "media/mine.png")
    with run_in(tmp_path, overwrite=True):
        assert [path.name for path in (tmp_path / "media").iterdir()] == ["mine.png"]
    assert mine.items() <= files(tmp_path).items()


def test_overwrite_leaves_the_cache_and_whatever_a_link_leads_to(tmp_path, monkeypatch):
    out, archive = tmp_path / "out", tmp_path / "archive"
    monkeypatch.setenv("MOGR_CACHE", str(out / "cache"))
    with run_in(out):
        for name in ("media/a.json", "cache/replies/b.json", "undeclared.json"):
            write_json(out / name, 1)
    shutil.move(out / "media", archive)
    (out / "media").symlink_to(archive)
    with run_in(out, overwrite=True):
        assert list(files(archive)) == ["a.json"] and (out / "cache/replies/b.json").exists()
        assert not (out / "undeclared.json").exists()


def test_saes_are_replaced_around_the_users_files(tiny_model, tmp_path):
    items = [replace(item, split=None) for item in draw_pool(40)]
    data = write_items(items, tmp_path / "data", copy_media=True)
    shards = mogr.sae_collect(model=tiny_model, answer_prefix="", data=data, layers=[1], out=tmp_path / "shards").out
    small = {"activations": shards, "steps": 2, "k": 4, "expansion": 2}
    saes = mogr.sae_train(**small, out=tmp_path / "saes").out
    release = mogr.sae_release(saes=saes, license="mit", out=tmp_path / "release").out
    for folder in (shards, saes, release):
        mine = add(folder, "layer1/notes.txt", "shard-mine.safetensors")
        with run_in(folder, overwrite=True):
            assert files(folder).keys() == {*mine, "run.json"}


def test_several_processes_list_and_replace_their_files(tiny_model, tmp_path):
    data = write_items(draw_pool(40), tmp_path / "data", copy_media=True)
    given = {"model": tiny_model, "answer_prefix": "", "data": data, "layers": [1], "out": tmp_path / "out"}
    out = mogr.sae_collect(**given, shard_rows=1).out
    mine = add(out, "shard-mine.safetensors")
    mogr.sae_collect(**given, device="cpu", devices=2, overwrite=True)
    assert files(out).keys() == {*mine, "run.json", "activations.json", "skipped.jsonl", "shard-00000.safetensors"}
    with run_in(out, overwrite=True):
        assert files(out).keys() == {*mine, "run.json"}


def test_a_resumed_pool_keeps_a_table_that_was_edited(tmp_path):
    table = mogr.pool_draw(size=40, out=tmp_path).out / "moground_base/splits/test.jsonl"
    table.write_text("Corrected by hand")
    mogr.pool_draw(size=40, out=tmp_path)
    assert table.with_name("test.jsonl.bak").read_text() == "Corrected by hand"
