"""Runs the sh and python blocks of each page, in order, among the stand-ins of conftest.py."""

import re
import runpy
import shlex
import subprocess
import sys
from itertools import dropwhile
from pathlib import Path
from unittest import mock

import pytest

import mogr
from mogr.cli import COMMANDS, main

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```(sh|bash|python)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if BLOCK.search(page.read_text())]
ADAPTER = "checkpoints/mine/adapter"
NOT_RUN = {
    r"^make (test|lint|docs|bench|gpu-check)\b": "takes minutes, or is a step of CI itself",
    r"^(make setup|pip|source)\b": "changes the environment",
    r"\b(sbatch|srun)\b": "needs a cluster",
    r"\btorchrun\b|--devices\b": "starts processes, which have no stand-ins",
    r"--upload\b": "publishes",
    r"^(vllm|transformers) serve\b": "starts another project's server",
}
"""A mogr command in such a line still has its flags and settings checked."""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, sandbox):
    names = {}
    for number, (language, block) in enumerate(BLOCK.findall(page.read_text())):
        block = re.sub(r"https?://\S+/v1", sandbox, block)
        if language == "python":
            supply_adapter(block)
            script = Path.cwd() / f"example{number}.py"  # nnsight reads its caller's source, and caches it by path.
            script.write_text(block)
            names = runpy.run_path(str(script), names)
        else:
            for line in block.replace("\\\n", " ").splitlines():
                follow(line)


@pytest.mark.parametrize(
    "line",
    [
        "mogr evaluate --stale",
        "mogr evaluate --model stale",
        "mogr evaluate --data stale.jsonl",
        "make stale",
        "make release-saes ARGS='--upload a/b --stale'",
        "torchrun --nproc-per-node 2 -m mogr evaluate --conditions stale",
        "sbatch train/stale.sbatch evaluate",
        "stale --flag",
    ],
)
def test_a_stale_example_fails(line, sandbox):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        follow(line)


def follow(line):
    if not (words := shlex.split(line, comments=True)):
        return
    print("$", line)
    words = list(dropwhile(re.compile(r"\w+=").match, words))
    skipped = any(re.search(pattern, " ".join(words)) for pattern in NOT_RUN)
    for command in recipe(words) if words[0] == "make" else [words]:
        if skipped:
            parse(command)
            continue
        supply_adapter(" ".join(command))
        out = Path(command[command.index("--out") + 1] if "--out" in command else ".")
        before = written(out)
        assert call(command) == 0, line
        assert written(out) - before or "--help" in command, f"{line} wrote nothing"


def recipe(words):
    make = [*words, "--dry-run", "--silent", "--no-print-directory", "--old-file=.venv/.ready"]
    lines = subprocess.check_output(make, cwd=ROOT, text=True).splitlines()
    return [shlex.split(line.removeprefix(".venv/bin/")) for line in lines]


def call(command):
    """The exit status. A new interpreter would spend seconds on imports, and lack the stand-ins."""
    try:
        match command:
            case ["mogr", *arguments] | ["python", "-m", "mogr", *arguments]:
                return main(arguments)
            case ["python", script, *arguments]:
                with mock.patch.object(sys, "argv", [script, *arguments]):
                    runpy.run_path(script, run_name="__main__")
                return 0
    except SystemExit as stop:
        return stop.code or 0
    raise AssertionError(f"{command[0]} cannot run here: list it in NOT_RUN, with the reason")


def parse(command):
    """Stops where the first command's work would begin."""
    stubs = {re.sub("[ -]", "_", name): mock.Mock(side_effect=SystemExit) for name in COMMANDS}
    for at, word in enumerate(command):
        if word.startswith(("configs/", "probes/", "train/")):
            assert Path(word).exists(), word
        is_command = at and (word in COMMANDS or " ".join(command[at : at + 2]) in COMMANDS)
        if is_command or command[:at][-1:] == ["mogr"] or word.endswith(".py"):
            with mock.patch.dict(vars(mogr), stubs):
                assert call(["python" if word.endswith(".py") else "mogr", *command[at:]]) == 0, shlex.join(command)
            return


def supply_adapter(example):
    """Several pages take it that the reader has trained one."""
    if ADAPTER in example and not Path(ADAPTER).exists():
        mogr.train_vector(data="questions.jsonl", out=Path(ADAPTER).parent, w_grid=[1])


def written(folder):
    """Leaves out what a run writes before it has a result."""
    files = (path for path in folder.rglob("*") if not {"run.json", ".lock", ".progress"} & set(path.parts))
    return {(path, path.stat().st_mtime_ns) for path in files if path.is_file()}
