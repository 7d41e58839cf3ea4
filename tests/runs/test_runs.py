import shutil
import subprocess
import sys

import filelock
import pytest

import mogr
from mogr.cli import COMMANDS, main
from mogr.diagnostics.random_models import random_adapter
from tests.plain import picture


def test_convert_writes_items_that_stand_alone(shell, data, tmp_path):
    status, printed = shell("convert", "--data", data)
    assert status == 0 and "label text 1 vision 3" in " ".join(printed.split())
    before, after = mogr.load_items(data=data), mogr.load_items(data=tmp_path / "out")
    assert [(item.options, item.image.digest) for item in after] == [(i.options, i.image.digest) for i in before]
    assert all(item.image.path.is_relative_to(tmp_path / "out") for item in after)


def test_other_settings_need_overwrite_which_spares_the_users_files(shell, data, written, tmp_path):
    shell("convert", "--data", data)
    (tmp_path / "out/notes.txt").write_text("mine")
    status, printed = shell("convert", "--data", data, "--limit", 1)
    assert status == 1 and "limit was None, now 1" in printed and len(written("items.jsonl")) == 4
    assert shell("convert", "--data", data, "--limit", 1, "--overwrite")[0] == 0
    assert len(written("items.jsonl")) == len(list((tmp_path / "out/media").iterdir())) == 1
    assert written("notes.txt") == "mine"


def test_an_image_changed_under_its_name_is_other_data(shell, data):
    shell("convert", "--data", data)
    next((data.parent / "media").iterdir()).write_bytes(picture(5, 5).read())
    assert "the data has changed" in shell("convert", "--data", data)[1]


def test_new_weights_or_a_retrained_adapter_under_the_same_name_are_another_run(
    shell, data, written, tiny, tiny_model, shrunk, tmp_path
):
    model = shutil.copytree(tiny_model, tmp_path / "model")

    def logits(*flags):
        status, printed = shell("evaluate", "--data", data, "--model", model, *flags)
        return printed if status else [row["logits"] for row in written("predictions.jsonl")]

    adapter = ("--adapter", tmp_path / "adapter")
    random_adapter(tiny).write(tmp_path / "adapter")
    first = logits(*adapter)
    random_adapter(tiny, std=0.2).write(tmp_path / "adapter")
    assert "the adapter has changed" in logits(*adapter) and logits(*adapter, "--overwrite") != first

    logits("--overwrite")
    other = shrunk("smolvlm-256m", seed=1)
    shutil.copyfile(other / "model.safetensors", model / "model.safetensors")
    assert "the model revision has changed" in logits()
    assert logits("--overwrite") == logits("--overwrite", "--model", other, "--cache-gb", 0)


def test_a_run_never_replaces_what_it_reads_or_did_not_write(shell, data, written, tmp_path):
    content = data.read_bytes()
    assert "no mogr run wrote it" in shell("convert", "--data", data, "--out", data.parent, "--overwrite")[1]
    shell("convert", "--data", data)
    assert "would delete" in shell("evaluate", "--data", tmp_path / "out", "--overwrite")[1]
    assert data.read_bytes() == content and len(written("items.jsonl")) == 4


def test_an_export_never_replaces_its_own_source(shell, tiny, tmp_path):
    random_adapter(tiny).write(tmp_path / "adapter")
    shell("export", "--adapter", tmp_path / "adapter", "--w", 1)
    assert "would delete" in shell("export", "--adapter", tmp_path / "out", "--w", 2, "--overwrite")[1]


def test_python_takes_paths_lists_and_commas(tiny, tmp_path):
    (path := tmp_path / "a.png").write_bytes(picture(9, 9).read())
    item = mogr.Item(uid="a", question="?", options=["x", "y"], correct_index=0, image=path, caption="Hi.")
    assert [row.condition for row in mogr.score(tiny, [item], "vt")] == ["vt"] and item in {item}


def test_two_runs_cannot_share_a_folder(shell, data, tmp_path):
    with filelock.FileLock(tmp_path / "out/.lock"):
        assert "another run is writing" in shell("convert", "--data", data)[1]


def test_flags_override_yaml(shell, data, written, tmp_path):
    (config := tmp_path / "config.yaml").write_text("limit: 3\nconditions: [t]\nadd_captions: true\n")
    shell("evaluate", "--config", config, "--data", data, "--limit", 2, "--answer-prefix", "Answer:")
    settings = written("run.json")["settings"]
    assert [settings[name] for name in ("limit", "conditions", "add_captions")] == [2, ["t"], True]
    assert written("predictions.jsonl")[0]["prompt"].endswith("Assistant: Answer:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "--conditions", "v,x"], "conditions must be among"),
        (["evaluate", "--w", "0.5"], "--adapter"),
        (["train-vector", "--epochs", "0"], "epochs must be at least 1"),
        (["train-vector", "--p-true", "0.9"], "must add up to 1"),
        (["train-vector", "--w-grid", "0,big"], "w_grid must hold numbers"),
        (["frobnicate"], "unknown command"),
    ],
)
def test_bad_flags_name_their_cause(capsys, arguments, message):
    assert main(arguments) != 0 and message in capsys.readouterr().err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_function(capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    shown = capsys.readouterr().out
    # gpu-check writes one file, and no run that could be resumed.
    assert "--out" in shown and ("--overwrite" in shown) == (command != "gpu-check")
    assert callable(getattr(mogr, command.replace("-", "_").replace(" ", "_")))


def test_help_imports_nothing_heavy():
    code = "import sys, mogr.cli; mogr.cli.main(['--help']); assert not {'torch', 'scipy', 'pyarrow'} & {*sys.modules}"
    assert (
        "train-vector"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    )


def test_commands_without_a_model_do_not_import_torch():
    code = "from mogr import convert, pool_draw, pool_placebo, study; import sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
