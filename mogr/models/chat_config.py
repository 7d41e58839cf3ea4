"""Where a command's chat models run."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from mogr.config import Settings
from mogr.errors import MogrError

DEFAULT_CHAT_MODEL = "qwen2.5-vl-7b"
MAX_SIDE = 1536
ENDPOINT_IMAGES = f"sent as JPEG, at most {MAX_SIDE:,} pixels a side; any further resizing is the server's"
"""An endpoint's image setting, as reports state it."""
_OPENAI = re.compile(r"https://(?:[a-z]+\.)?api\.openai\.com(?::443)?(?:/.*)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ChatSettings(Settings):
    """Where chat models run, and how requests are sent to an OpenAI-compatible server."""

    endpoint: str | None = None
    """An OpenAI-compatible server's base URL, such as http://localhost:8000/v1. Without it, chat models run here."""
    api_key_env: str | None = None
    """The environment variable that holds the server's key. Without it only OpenAI gets one, from OPENAI_API_KEY."""
    concurrency: int = 8
    """How many requests are sent to a server at once, or go into one batch of a local model."""
    retries: int = 5
    """How often a request is tried again after a rate limit, time-out or server error, with growing waits."""
    timeout: float = 600.0
    """How many seconds to wait for one reply."""
    request_fields: dict[str, Any] | None = None
    """Changes to each request's body, where null removes a field: '{temperature: null, top_p: 0.9}'."""
    max_requests: int | None = None
    """Refuse to start a run that could need more chat requests than this. With 0, it shows the plan and stops."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 1024, "concurrency")
        self.require_within(0, 100, "retries")
        self.require_within(0, None, "max_requests")
        self.require_within(0.01, None, "timeout")
        # Settings are written to run.json, so neither of these may be a way for a key to get there.
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise MogrError("api_key_env takes the name of an environment variable, not the key itself")
        if self.endpoint is not None and not _is_plain_url(self.endpoint):
            raise MogrError("endpoint must be a URL such as http://localhost:8000/v1, with no password or query in it")

    @property
    def is_openai(self) -> bool:
        """Whether the endpoint is OpenAI's own, over https."""
        return _OPENAI.fullmatch(self.endpoint or "") is not None

    @property
    def key_variable(self) -> str | None:
        """The environment variable whose key this endpoint may be sent, if there is one."""
        return self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)

    def allow_requests(self, most: int) -> None:
        """Refuse a run that could need more requests than the user allows."""
        if self.max_requests is not None and most > self.max_requests:
            raise MogrError(f"up to {most:,} requests is past --max-requests {self.max_requests}; none was sent")


def _is_plain_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not set(text) & set("@?")
    except ValueError:
        return False
