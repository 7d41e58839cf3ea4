"""Two CPU processes give what one gives."""

import atexit
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import mogr
from mogr.cli import main
from mogr.data.native import write_items
from mogr.runs import launch
from tests.plain import picture, question

ITEMS = 53  # Three windows to score and two to collect, the last of each short.
TRAINING = {"dropout": 0, "epochs": 1, "batch_size": 3, "w_grid": [1], "min_flips": 99, "batch_tokens": 64}
SCRIPT = """
import atexit, json, sys
import mogr, torch
atexit.register(lambda: print(f"Left open: {torch.distributed.is_initialized()}"))
for name, (command, settings) in json.loads(sys.argv[1]).items():
    getattr(mogr, command)(**settings, out=name)
"""


def jobs(model, data):
    loaded = {"model": str(model), "answer_prefix": "", "data": str(data), "device": "cpu"}
    # 31 training items: the last step leaves one process without any.
    vector = loaded | TRAINING | {"limit": 36}
    sae = {"activations": "collect", "k": 4, "expansion": 2, "steps": 12, "batch_size": 15, "device": "cpu"}
    return {
        "evaluate": ("evaluate", loaded),
        "trace": ("trace", loaded),
        "flow": ("flow", loaded | {"sources": "caption", "targets": "last", "techniques": "knockout", "limit": 30}),
        "collect": ("sae_collect", loaded | {"layers": [1], "shard_rows": 20}),
        "sae": ("sae_train", sae | {"aux_weight": 0.03, "dead_after": 2}),
        "vector": ("train_vector", vector),
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    items = [
        question(f"q{n}", image=picture(40, 40, n), caption="A cat. " * (1 + n % 4), correct_index=n % 3)
        for n in range(ITEMS)
    ]
    return write_items(items, tmp_path_factory.mktemp("data"), copy_media=True)


@pytest.fixture(scope="module")
def one(tiny_model, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, (command, settings) in jobs(tiny_model, data).items():
            getattr(mogr, command)(**settings, out=name)
    return folder


@pytest.fixture(scope="module")
def two(tiny_model, data, tmp_path_factory):
    """Under torchrun."""
    folder, work = tmp_path_factory.mktemp("two"), jobs(tiny_model, data)
    sharded = {"fsdp": True, "gradient_checkpointing": True}
    work["fsdp"] = ("train_vector", work["vector"][1] | {"fsdp": True})
    work["fsdp-checkpointed"] = ("train_vector", work["vector"][1] | sharded)
    work["fsdp-evaluate"] = ("evaluate", work["evaluate"][1] | {"fsdp": True})
    (folder / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", free_port()]
    done = subprocess.run(
        [*torchrun, "script.py", json.dumps(work)], cwd=folder, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stderr[-6000:]
    assert done.stdout.count("The report is in evaluate") == 1
    assert done.stdout.count("Left open: False") == 2  # An open group aborts a process at exit, now and then.
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_same_rows(found, expected, *numbers):
    assert [(row["uid"], row.get("condition")) for row in found] == [(r["uid"], r.get("condition")) for r in expected]
    for name in numbers:
        torch.testing.assert_close(*(torch.tensor([row[name] for row in each]) for each in (found, expected)))


@pytest.mark.parametrize("run", ["evaluate", "fsdp-evaluate"])
def test_predictions(one, two, run):
    found = rows(two / run / "predictions.jsonl")
    assert len(found) == 3 * ITEMS
    assert_same_rows(found, rows(one / "evaluate/predictions.jsonl"), "logits", "predicted")


def test_traces(one, two):
    found = rows(two / "trace/traces.jsonl")
    assert found
    assert_same_rows(found, rows(one / "trace/traces.jsonl"), "lens", "patch", "distracted")


def test_flow(one, two):
    found, expected = ([row | row["knockout"] for row in rows(each / "flow/flow.jsonl")] for each in (two, one))
    assert found
    assert_same_rows(found, expected, "caption->last", "distracted")


def test_shards(one, two):
    found, expected = ([load_file(path) for path in sorted(run.glob("collect/shard-*"))] for run in (two, one))
    assert [len(shard["groups"]) for shard in found] == [32, 21]
    torch.testing.assert_close(found, expected)
    assert (two / "collect/activations.json").read_text() == (one / "collect/activations.json").read_text()


def test_sae(one, two):
    found, expected = (load_file(run / "sae/layer1/sae_weights.safetensors") for run in (two, one))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("run", ["vector", "fsdp", "fsdp-checkpointed"])
def test_vector(one, two, run):
    assert sum(row["split"] == "train" for row in rows(two / run / "items.jsonl")) % TRAINING["batch_size"] == 1
    found, expected = (load_file(path / "adapter/adapter_model.safetensors") for path in (two / run, one / "vector"))
    assert min(weight.abs().max() for name, weight in expected.items() if "lora_B" in name) > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    metadata = [json.loads((path / "adapter/mogr.json").read_text()) for path in (two / run, one / "vector")]
    assert metadata[0] == metadata[1]


def test_devices_starts_processes_and_resumes_a_run_of_one(one, tiny_model, data, tmp_path):
    settings = jobs(tiny_model, data)["evaluate"][1] | {"out": tmp_path}
    alone = mogr.evaluate(**settings)
    kept = (tmp_path / ".progress/0.json").stat()
    for name in (".progress/1.json", ".progress/2.json", "predictions.jsonl"):
        (tmp_path / name).unlink()
    together = mogr.evaluate(**settings | {"data": mogr.load_items(data=data)}, devices=2)
    assert together.accuracy == alone.accuracy and "<table>" in together._repr_html_()
    assert together.to_pandas().correct.equals(alone.to_pandas().correct)
    assert (tmp_path / ".progress/0.json").stat().st_ino == kept.st_ino and "MASTER_PORT" not in os.environ
    assert_same_rows(rows(tmp_path / "predictions.jsonl"), rows(one / "evaluate/predictions.jsonl"), "logits")


def test_a_failure_in_one_process_ends_all_with_its_message(one, tiny_model, data, tmp_path, capfd):
    shutil.copy(one / "evaluate/run.json", tmp_path)
    (tmp_path / ".progress/1.json").mkdir(parents=True)  # In the way of the second process alone.
    flags = ["--model", tiny_model, "--answer-prefix", "", "--data", data, "--out", tmp_path, "--device", "cpu"]
    assert main(["evaluate", *map(str, flags), "--devices", "2"]) == 1
    printed = capfd.readouterr().err
    assert "1.json" in printed and "Traceback" not in printed and not multiprocessing.active_children()


def test_the_tasks_of_an_srun_on_two_nodes_join_and_must_have_one_job(one, tiny_model, data, tmp_path):
    job = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "NNODES": 2, "LOCALID": 0, "NODELIST": "127.0.0.1"}
    port, (command, settings) = free_port(), jobs(tiny_model, data)["evaluate"]
    tasks = []
    for rank in (0, 1):
        own = {f"SLURM_{name}": str(value) for name, value in (job | {"PROCID": rank, "NODEID": rank}).items()}
        work = {"same": (command, settings), "other": (command, settings | {"limit": 3 + rank})}
        arguments = [sys.executable, "-c", SCRIPT, json.dumps(work)]
        environment = os.environ | own | {"MASTER_PORT": port}
        tasks.append(subprocess.Popen(arguments, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True))
    errors = [task.communicate(timeout=200)[1] for task in tasks]
    assert_same_rows(rows(tmp_path / "same/predictions.jsonl"), rows(one / "evaluate/predictions.jsonl"), "logits")
    assert all("the processes differ" in error for error in errors) and not (tmp_path / "other/results.json").exists()


def test_a_process_that_failed_does_not_wait_at_exit_for_the_others(monkeypatch):
    """With the backend for GPUs, which is not started. Closing NCCL waits until every process does so."""
    from lightning.fabric.plugins.environments import LightningEnvironment

    at_exit, backends = [], []
    monkeypatch.setattr(launch, "BACKENDS", {"cpu": launch.BACKENDS["cuda"]})
    monkeypatch.setattr(os, "environ", dict(os.environ))
    fabric = launch._fabric("cpu", 1, 1, LightningEnvironment(), "popen")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, **_: backends.append(backend))
    monkeypatch.setattr(torch.distributed, "new_group", lambda **_: None)
    monkeypatch.setattr(atexit, "register", at_exit.append)
    monkeypatch.setattr(atexit, "unregister", at_exit.remove)
    fabric.strategy.setup_environment()
    group = launch._process_group_of(fabric)
    assert "nccl" in backends[0] and len(at_exit) == 1
    with pytest.raises(mogr.MogrError, match="broken"), launch._as_one_of_group(group, None):
        raise mogr.MogrError("broken")
    assert at_exit == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fsdp": True}, "give their number with --devices"),
        ({"devices": 2, "data": [question(image=mogr.Image("lazy", lambda: b""))]}, "cannot be sent"),
        ({"devices": 2, "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"devices": 64, "device": "cuda"}, "needs a GPU"),
        ({"devices": 2, "endpoint": "http://127.0.0.1:1/v1"}, "--concurrency"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(mogr.MogrError, match=words):
        mogr.evaluate(**settings)
