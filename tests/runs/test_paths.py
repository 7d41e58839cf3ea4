"""The guard against overwriting an input, and the JSON Lines writer."""

import json
import math
from datetime import date

import pytest

from mogr.errors import MogrError
from mogr.paths import require_apart, write_json_lines


def test_an_input_is_recognised_under_any_of_its_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (read := tmp_path / "read").mkdir()
    (tmp_path / "link").symlink_to(read)
    for out in (read, str(read), "~/read", tmp_path / "link", read / ".." / "read", [tmp_path / "other", read]):
        for inputs in (read, str(read), [None, "elsewhere", read]):
            with pytest.raises(MogrError, match=r"this run reads .*read, which writing there would delete"):
                require_apart(inputs, out)
    for out in (None, tmp_path, read / "inside", tmp_path / "read2"):
        require_apart(read, out)
    require_apart(None, None)


def test_no_input_may_lie_in_what_the_run_replaces(tmp_path):
    for name in ("layer3/weights", "activations"):
        (tmp_path / name).mkdir(parents=True)
    require_apart(tmp_path / "activations", tmp_path, outputs=["layer*"])
    for name in ("layer3", "layer3/weights"):
        with pytest.raises(MogrError, match="this run reads"):
            require_apart(tmp_path / name, tmp_path, outputs=["layer*"])


def test_results_must_be_valid_json_but_a_users_cells_are_always_written(tmp_path):
    path, row = tmp_path / "rows.jsonl", {"text": "左\ud83d", "day": date(2020, 1, 2), "score": math.inf}
    write_json_lines(path, [row], strict=False)
    assert json.loads(path.read_bytes()) == row | {"day": "2020-01-02"} and "左".encode() in path.read_bytes()
    before = path.read_bytes()
    for name in ("day", "score"):
        with pytest.raises((TypeError, ValueError), match="JSON"):
            write_json_lines(path, [{name: row[name]}])
    assert path.read_bytes() == before
