import functools
import json
import os
import threading
from pathlib import Path

import pytest

import mogr
from mogr.cli import main
from mogr.data.native import write_items
from mogr.diagnostics.random_models import save_parts, save_random_model
from mogr.easy_options.config import CandidateSettings
from mogr.models.embedder import Embedder
from mogr.models.matcher import Matcher
from mogr.models.presets import PRESETS
from tests.architectures import FAMILIES, PUBLISHED, UNPLANNED, save_shrunk, save_shrunk_matcher
from tests.plain import mixed_items
from tests.servers import MockServer

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the ../shared folder beside the checkout")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOGR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shrunk(request, tmp_path_factory):
    """Gives the folder of a preset's shrunk, random-weight model. `published/NAME` has the model's own processor."""

    @functools.cache
    def folder(name, seed=0):
        kind, _, name = name.rpartition("/")
        path = tmp_path_factory.mktemp("model") / name
        if name in UNPLANNED:
            return save_parts(UNPLANNED[name](), path, seed)
        if kind or not PRESETS[name].large:
            return save_shrunk(name, request.getfixturevalue("shared") if kind else None, path, seed)
        return save_random_model(PRESETS[name].architecture, path, seed)

    return folder


@pytest.fixture(scope="session")
def open_shrunk(shrunk):
    """Gives that model's backbone. Tests share it, so they must leave it as they found it."""
    return functools.cache(lambda name: mogr.load_backbone(model=shrunk(name), answer_prefix="", device="cpu"))


@pytest.fixture(scope="session")
def tiny_model(shrunk):
    return shrunk("smolvlm-256m")


@pytest.fixture(scope="session")
def tiny(open_shrunk):
    return open_shrunk("smolvlm-256m")


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def backbone(family, open_shrunk):
    """One of each architecture."""
    return open_shrunk(family)


@pytest.fixture(params=["smolvlm-256m", *(f"published/{name}" for name in PUBLISHED)])
def published(request, open_shrunk):
    """Each model with its published config, chat template, processor and, where it is at hand, tokenizer."""
    return open_shrunk(request.param)


@pytest.fixture(scope="session")
def smolvlm():
    """Real weights."""
    return mogr.load_backbone(model="smolvlm-256m", device="cpu")


@pytest.fixture(scope="session")
def tiny_matcher(tmp_path_factory):
    return str(save_shrunk_matcher(tmp_path_factory.mktemp("siglip")))


@pytest.fixture(scope="session")
def encoder():
    """Real weights."""
    return Embedder(CandidateSettings.encoder, device="cpu", keep=False)


@pytest.fixture
def server():
    with MockServer() as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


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


@pytest.fixture
def no_stored_replies(tmp_path, monkeypatch):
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
