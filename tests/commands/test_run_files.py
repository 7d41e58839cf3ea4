import pytest

from mogr.commands.run import open_run, read_record
from mogr.commands.settings import ConvertSettings
from mogr.errors import MogrError


def test_a_command_may_let_a_rerun_change_some_settings_and_sources(tmp_path):
    def attempt(limit, checks_hash, data_hash):
        settings = ConvertSettings(data="drawn", limit=limit, out=str(tmp_path))
        sources = {"checks_hash": checks_hash, "data_hash": data_hash}
        with open_run("convert", settings, outputs=(), sources=sources, may_change=("limit", "checks_hash")) as run:
            return run.journal.recall("piece", lambda: limit)

    assert attempt(1, "a", "x") == attempt(2, "b", "x") == 1
    assert (read_record(tmp_path)["settings"]["limit"], read_record(tmp_path)["checks_hash"]) == (2, "b")
    with pytest.raises(MogrError, match=r"\(the data has changed\)"):
        attempt(3, "c", "y")
