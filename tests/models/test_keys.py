import threading

import openai
import pytest

from mogr import MogrError
from mogr.models.chat import Request
from mogr.models.chat_config import ChatSettings
from mogr.models.chat_endpoint import EndpointChat
from tests.servers import MockServer, Raw


@pytest.fixture(autouse=True)
def _secrets(no_stored_replies, monkeypatch):
    """Runs after `no_stored_replies`, which removes OpenAI's key."""
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("MY_KEY", "sk-mine")


def ask(endpoint, **settings):
    return EndpointChat("mock", ChatSettings(endpoint=endpoint, retries=0, **settings)).ask([Request("a")])[0].text


@pytest.fixture
def unsent(monkeypatch):
    """The headers of each request, caught by a transport that opens no socket."""
    caught, real = [], openai.DefaultHttpxClient

    class Transport:
        def handle_request(self, request):
            caught.append(request.headers)
            raise MogrError("not sent")

        def close(self):
            pass

    monkeypatch.setattr(
        openai, "DefaultHttpxClient", lambda **given: real(**given, transport=Transport(), trust_env=False)
    )
    return caught


@pytest.mark.parametrize(
    ("endpoint", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.openai.com:443/v1/", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://example.test/api.openai.com/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_openais_key_goes_only_to_openai_over_https(unsent, endpoint, is_openai):
    with pytest.raises(MogrError):
        ask(endpoint)
    assert unsent[0]["authorization"] == ("Bearer secret-API_KEY" if is_openai else "Bearer none")
    assert unsent[0].get("openai-organization") == ("secret-ORG_ID" if is_openai else None)


@pytest.mark.parametrize(("variable", "key"), [(None, "none"), ("MY_KEY", "sk-mine"), ("UNSET", "none")])
def test_another_server_gets_the_named_key_and_nothing_else(server, monkeypatch, variable, key):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-header\nAuthorization: Bearer secret-header")
    assert ask(server.url, api_key_env=variable) == "A"
    assert server.keys == [f"Bearer {key}"] and "secret" not in str(server.headers)


def test_a_redirect_takes_the_key_only_to_the_same_server(server):
    with MockServer() as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        hops = iter([f"{server.url}/moved", f"{other.url}/chat/completions"])
        server.script = lambda text: Raw({}, 307, next(hops))
        try:
            assert ask(server.url, api_key_env="MY_KEY") == "A"
        finally:
            other.shutdown()
    assert (server.keys, other.keys) == (["Bearer sk-mine"] * 2, [None]) and "secret" not in str(other.headers)


@pytest.mark.parametrize(
    ("variable", "advice"), [(None, "No key was sent.*--api-key-env"), ("UNSET", "UNSET is not set")]
)
def test_a_server_that_wants_a_key_says_how_to_give_one(server, variable, advice):
    server.script = lambda text: 401
    with pytest.raises(MogrError, match=advice):
        ask(server.url, api_key_env=variable)


def test_a_broken_key_is_refused_without_being_shown(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine\nsk-old")
    with pytest.raises(MogrError, match=r"\$MY_KEY holds a character") as caught:
        ask(server.url, api_key_env="MY_KEY")
    assert "sk-" not in str(caught.value) and not server.bodies


def test_a_chat_without_an_endpoint_is_refused_and_not_sent_to_openai():
    with pytest.raises(MogrError, match="needs a server"):
        EndpointChat("mock", ChatSettings())
