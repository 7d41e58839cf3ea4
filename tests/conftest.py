import functools
import os
import threading
from pathlib import Path

import pytest

import mogr
from mogr.curate.settings import CandidateSettings
from mogr.models.embedder import Embedder
from tests.architectures import LARGE, save_shrunk, save_shrunk_matcher
from tests.servers import MockServer

SHARED = Path(__file__).resolve().parents[2] / "shared"
FAMILIES = (
    *("smolvlm-256m", "qwen2.5-vl-3b", "qwen2-vl-2b", "internvl3-8b"),
    *("llava-1.5-7b", "llava-next-8b", "llava-onevision-7b"),
)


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
    """Gives the folder of a preset's shrunk, random-weight model."""

    @functools.cache
    def folder(name, seed=0):
        shared = request.getfixturevalue("shared") if name in LARGE else None
        return save_shrunk(name, shared, tmp_path_factory.mktemp("model") / name, seed)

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
