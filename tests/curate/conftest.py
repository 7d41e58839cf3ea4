import pytest

import mogr
from mogr.models.matcher import Matcher


@pytest.fixture(autouse=True)
def _no_stored_replies(tmp_path, monkeypatch):
    monkeypatch.setenv("MOGR_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture(scope="session")
def matcher(tiny_matcher):
    return Matcher(tiny_matcher, device="cpu", keep=False)


@pytest.fixture(scope="session")
def coco(shared):
    return shared / "data/coco/questions.jsonl"


@pytest.fixture(scope="session")
def photos(coco):
    return mogr.load_items(data=coco)
