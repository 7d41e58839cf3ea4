import json

import pytest

from mogr.cli import main
from mogr.data.native import write_items
from tests.plain import mixed_items


@pytest.fixture
def data(tmp_path):
    return write_items(mixed_items(), tmp_path / "data", copy_media=True)


@pytest.fixture
def shell(tiny_model, tmp_path, capsys):
    """Runs a command on the tiny model into tmp_path/out. Gives its exit status and all that it printed."""

    def run(command, *flags):
        model = [] if command in ("convert", "export") else ["--model", tiny_model, "--answer-prefix", ""]
        status = main([command, *map(str, [*model, "--out", tmp_path / "out", *flags])])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def written(tmp_path):
    def read(name):
        text = (tmp_path / "out" / name).read_text()
        if name.endswith(".jsonl"):
            return [json.loads(line) for line in text.splitlines()]
        return json.loads(text) if name.endswith(".json") else text

    return read
