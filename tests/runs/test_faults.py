"""Each long command meets a full disk, two kills and Ctrl-C, and then finishes as if nothing had happened."""

import json
import multiprocessing
import random
import signal
from collections import Counter

import pytest

from mogr.cli import main
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.diagnostics.random_models import random_adapter
from mogr.paths import write_json_lines
from tests.runs import victim

MODEL = "--model {model} --answer-prefix= --data {data}"
COMMANDS = {
    "evaluate": f"{MODEL}",
    "train-vector": f"{MODEL} --epochs 1 --w-grid 1 --checkpoint-seconds 0",
    "compare": f"{MODEL} --adapter {{adapter}} --w 1 --baselines instruction,contrastive",
    "trace": f"{MODEL}",
    "flow": f"{MODEL} --limit 20 --sources caption --targets last --techniques knockout,heads",
    "intervene": f"{MODEL} --layers 1 --folds 2",
    "sae collect": f"{MODEL} --layers 1,2 --shard-rows 1",
    "sae train": "--activations {activations} --steps 12 --k 4 --expansion 2 --checkpoint-seconds 0",
    "audit": f"{MODEL} --matcher {{matcher}}",
    "debias": "--data {data} --candidates mined --count 6 --matcher {matcher} --compare none --compare-m none"
    " --judge-model {model} --judge-settings {judge_settings}",
    "pool certify": f"{MODEL} --no-rotate",
    "pool adversarial": "--data {plain} --model writer --endpoint {server}",
}
FINISHED_WORK = ("out/.progress/**/*.json", "out/**/shard-*", "out/.progress/**/*.safetensors", "cache/**/*.*")
RESULTS = (".jsonl", ".safetensors", "results.json")

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([victim.__name__])  # Each process then starts at once.


@pytest.fixture(scope="module")
def places(tiny, tiny_model, tiny_matcher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    data = write_items(draw_pool(40), folder, copy_media=True)
    rows = [json.loads(line) | {"adv_caption": None} for line in data.read_text().splitlines()]
    write_json_lines(folder / "plain.jsonl", rows)
    random_adapter(tiny).write(folder / "adapter")
    names = {"model": tiny_model, "matcher": tiny_matcher, "data": data, "plain": folder / "plain.jsonl"}
    names |= {"adapter": folder / "adapter", "activations": folder / "activations"}
    names["judge_settings"] = """{"answer_prefix":""}"""
    assert main(f"sae collect {COMMANDS['sae collect']} --out {{activations}}".format(**names).split()) == 0
    return names


def start(arguments, folder, **fault):
    folder.mkdir(exist_ok=True)
    process = processes.Process(target=victim.run, args=(arguments, folder), kwargs=fault)
    process.start()
    return process


def attempt(arguments, folder, **fault):
    """Its exit status, what it printed, and the events of its work."""
    process = start(arguments, folder, **fault)
    process.join(200)
    return process.exitcode, (folder / "printed").read_text(), (folder / "events").read_text().split()


def results(folder):
    files = (path for path in (folder / "out").rglob("*") if path.name.endswith(RESULTS))
    return {path.relative_to(folder): victim.content(path) for path in files if ".progress" not in path.parts}


def finished_work(folder):
    paths = (path for pattern in FINISHED_WORK for path in folder.glob(pattern))
    return {path: path.stat().st_ino for path in paths if not path.name.startswith(".")}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_outlives_its_faults(command, places, server, tmp_path):
    server.script = lambda text: "Option: A\nNew caption: Plainly something else"
    arguments = f"{command} {COMMANDS[command]}".format(**places, server=server.url).split()
    calm, troubled, rng = tmp_path / "calm", tmp_path / "troubled", random.Random(command)
    status, printed, events = attempt(arguments, calm)
    assert status == 0, printed

    status, printed, done = attempt(arguments, troubled, max_file_bytes=300)
    assert status == 1 and "File too large" in printed and "Traceback" not in printed, printed
    kept = {}
    for fault in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        moment = rng.randint(1, max(1, (len(events) - len(done)) // 2))
        status, printed, more = attempt(arguments, troubled, fault=fault, moment=moment)
        if fault == signal.SIGINT:
            assert status == 130 and "To resume, run the same command again" in printed, printed
        else:
            assert status == -fault, printed
        done, kept = done + more, finished_work(troubled) | kept
    status, printed, more = attempt(arguments, troubled)
    assert status == 0, printed

    assert results(troubled) == results(calm) != {}
    assert kept.items() <= finished_work(troubled).items()
    assert Counter(done + more)["step"] <= Counter(events)["step"] + 3
    assert not list((troubled / "out").rglob("*.part"))


def test_two_runs_on_one_cache(places, tmp_path):
    arguments = f"evaluate {MODEL}".format(**places).split()
    both = [start(arguments, tmp_path / name, cache=tmp_path / "cache") for name in "ab"]
    assert attempt(arguments, tmp_path / "alone")[0] == 0
    assert [process.join(200) or process.exitcode for process in both] == [0, 0]
    assert results(tmp_path / "a") == results(tmp_path / "b") == results(tmp_path / "alone")


@pytest.mark.parametrize(("command", "steps"), [("train-vector", 3), ("sae train", 5)])
def test_truncated_progress_is_made_again(command, steps, places, tmp_path):
    arguments = f"{command} {COMMANDS[command]}".format(**places).split()
    _, _, events = attempt(arguments, tmp_path / "calm")
    moment = [number for number, event in enumerate(events, 1) if event == "step"][steps]
    attempt(arguments, tmp_path / "cut", fault=signal.SIGKILL, moment=moment)
    for path in (tmp_path / "cut/out/.progress").rglob("*.*"):
        path.write_bytes(path.read_bytes()[:100])
    status, printed, _ = attempt(arguments, tmp_path / "cut")
    assert status == 0 and "cut short" in printed and results(tmp_path / "cut") == results(tmp_path / "calm")
