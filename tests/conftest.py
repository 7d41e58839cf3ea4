import functools
import os
import threading
from pathlib import Path

import pytest

import mogr
from mogr.curate.settings import CandidateSettings
from mogr.diagnostics.random_models import save_parts, save_random_model
from mogr.models.embedder import Embedder
from mogr.models.presets import PRESETS
from tests.architectures import FAMILIES, PUBLISHED, UNPLANNED, save_shrunk, save_shrunk_matcher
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
