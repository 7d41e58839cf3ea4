"""One request to an OpenAI-compatible server: which secrets go with it, and what its response means."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import openai

from mogr.errors import MogrError
from mogr.models.chat import OUT_OF_TOKENS, Reply
from mogr.models.chat_config import ChatSettings

NO_KEY = "none"
"""The client insists on a key, and servers that need none accept any."""
PLAIN_HEADERS = (
    *("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"),
    "x-stainless-raw-response",  # The library reads this one back from its own request.
)
ABORTED = ("error", "abort", "aborted", "cancelled", "insufficient_system_resource")
"""The finish reasons with which servers mark a reply that they broke off."""
QUOTED_CHARACTERS = 500
ONLY_REASONING = (
    "the server put the whole reply in its reasoning field and left the content empty. "
    "Check that its reasoning parser suits this model"
)


@dataclass
class RequestError(Exception):
    """A request that brought no reply from the model."""

    message: str
    """The cause, in the server's own words where it gave any."""
    status: int | None = None
    """The HTTP status, or None if the response was missing or broken."""
    wait: float | None = None
    """The seconds that the server asks for before the next try."""

    @property
    def is_retryable(self) -> bool:
        """Whether trying again could help."""
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Client:
    """A connection to the settings' endpoint. It sends the key to that server alone, and tries each request once."""

    def __init__(self, settings: ChatSettings) -> None:
        self.settings = settings
        self._key = os.environ.get(settings.key_variable or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MogrError(f"${settings.key_variable} holds a character that cannot be part of a key")
        self._openai = openai.OpenAI(
            base_url=settings.endpoint,
            api_key=self._key or NO_KEY,
            timeout=settings.timeout,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [self._withhold_secrets]}),
        )

    def close(self) -> None:
        """Close the connections."""
        self._openai.close()

    def send(self, body: dict[str, Any]) -> Reply:
        """Send the body of a chat completion request, and return the model's reply or raise `RequestError`."""
        try:
            response = self._openai.chat.completions.with_raw_response.create(**body).http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.APITimeoutError:
            raise RequestError(f"no reply came within the {self.settings.timeout:g} seconds of --timeout") from None
        except openai.APIConnectionError as error:
            raise RequestError(self._quoted(f"the connection failed ({error.__cause__})")) from None
        try:
            return _read(response.status_code, response.text)
        except RequestError as fault:
            raise RequestError(self._quoted(fault.message), fault.status, _asked_wait(response.headers)) from None

    @property
    def key_advice(self) -> str:
        """What to do when the server refuses the key."""
        if (variable := self.settings.key_variable) is None:
            return "No key was sent: name the variable that holds this server's key with --api-key-env."
        return f"Check the key in ${variable}." if self._key else f"No key was sent, since ${variable} is not set."

    def _withhold_secrets(self, request: Any) -> None:
        """The library adds headers from several OPENAI_* variables by itself. This also runs after each redirect."""
        own = self._openai.base_url
        at_endpoint = (request.url.scheme, request.url.host, request.url.port) == (own.scheme, own.host, own.port)
        if at_endpoint and self.settings.is_openai:
            return
        for name in [name for name in request.headers if name.lower() not in PLAIN_HEADERS]:
            del request.headers[name]
        if at_endpoint:
            request.headers["Authorization"] = f"Bearer {self._key or NO_KEY}"

    def _quoted(self, message: str) -> str:
        """Some servers repeat the key in their errors."""
        message = message.replace(self._key, "[key]") if self._key else message
        return " ".join(message.split())[:QUOTED_CHARACTERS].rstrip(".")


def _read(status: int, text: str) -> Reply:
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if isinstance(body, list) and body:  # Gemini wraps its errors in a list.
        body = body[0]
    error = body.get("error") if isinstance(body, dict) else None
    if status >= 300:
        raise RequestError(f"{_message(error or body or text)} (HTTP {status})", status)
    if error:  # A gateway that has already sent its 200 reports the failure in the body.
        raise _fault_of(error)
    try:
        return _reply_of(body["choices"][0], body.get("usage") or {})
    except (AttributeError, LookupError, TypeError):
        raise RequestError(
            f"its response is not a chat completion. Does the URL end in /v1? It sent: {text}", 200
        ) from None


def _reply_of(choice: dict[str, Any], usage: dict[str, Any]) -> Reply:
    finish = choice.get("finish_reason")
    if choice.get("error") or finish in ABORTED:
        raise _fault_of(choice.get("error") or f"the server broke the reply off, with the finish reason '{finish}'")
    prompt_tokens, reply_tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    if finish == "content_filter":
        return Reply("", "rejected", prompt_tokens, reply_tokens, "the server's content filter withheld the reply")
    message = choice["message"]
    if refusal := message.get("refusal"):
        return Reply("", "refused", prompt_tokens, reply_tokens, str(refusal))
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") in ("text", "output_text"))
    reply = Reply.written(content, cut_off=finish == "length", prompt_tokens=prompt_tokens, reply_tokens=reply_tokens)
    if reply.status == "empty" and finish == "length":
        return reply._replace(reason=OUT_OF_TOKENS)
    if reply.status == "empty" and (message.get("reasoning_content") or message.get("reasoning")):
        raise RequestError(ONLY_REASONING)
    return reply


def _fault_of(error: Any) -> RequestError:
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if code.isdecimal() and 400 <= int(code) < 600:
        return RequestError(f"{_message(error)} (code {code})", int(code))
    return RequestError(_message(error))


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error)
    # OpenRouter's own message is generic, and the provider's is in the metadata.
    return " ".join(str(error[name]) for name in ("message", "detail", "metadata") if error.get(name)) or str(error)


def _asked_wait(headers: Any) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    return None
