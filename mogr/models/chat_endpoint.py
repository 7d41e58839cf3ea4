"""A chat model behind an OpenAI-compatible server."""

import base64
import io
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import openai
import PIL.Image

from mogr.errors import MogrError
from mogr.models.chat import Chat, Deliver, Reply, Request
from mogr.models.chat_settings import ChatSettings
from mogr.models.pictures import pictures

MAX_SIDE = 1536
FAULTS_OF_ONE_REQUEST = (400, 413, 422)
TRIVIAL = Request("Say OK.", max_tokens=16)
"""A server that fails on one request and answers this is not down."""


class EndpointChat(Chat):
    def __init__(self, model: str, settings: ChatSettings, frames: int = 8) -> None:
        self.url = str(settings.endpoint).rstrip("/")
        super().__init__(model, [self.url, model, settings.request_fields], frames)
        self.settings = settings

    def close(self) -> None:
        """No connection outlives a call to `ask`."""

    def _answer(self, requests: Sequence[Request], deliver: Deliver) -> None:
        settings, stopped = self.settings, threading.Event()
        key = os.environ.get(settings.api_key_env, "").strip() or "none"
        client = openai.OpenAI(base_url=self.url, api_key=key, timeout=settings.timeout, max_retries=settings.retries)

        def work(request: Request) -> None:
            try:
                if not stopped.is_set():
                    deliver(request, self._reply(client, request))
            except BaseException:
                stopped.set()
                raise

        # Leaving the pool waits for the requests in flight, so their replies are stored even after an error.
        with client, ThreadPoolExecutor(settings.concurrency) as threads:
            try:
                for future in as_completed([threads.submit(work, request) for request in requests]):
                    future.result()
            finally:
                stopped.set()

    def _reply(self, client: openai.OpenAI, request: Request) -> Reply:
        body = self._body(request)
        try:
            return _read(client.chat.completions.create(**body))
        except openai.OpenAIError as error:
            cause = str(error) if client.api_key == "none" else str(error).replace(client.api_key, "[key]")
            status = getattr(error, "status_code", None)
            crashed = isinstance(error, openai.InternalServerError)
            if status in FAULTS_OF_ONE_REQUEST or (crashed and self._is_up(client)):
                return Reply("", "rejected", reason=cause[:500])
            advice = f"Check the key in ${self.settings.api_key_env}. " if status in (401, 403) else ""
            raise MogrError(
                f"{self.name} at {self.url} failed: {cause[:500].rstrip('.')}. {advice}"
                "The replies so far are stored, and the same command goes on from them"
            ) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise MogrError(f"{self.url} did not answer with a chat completion: does its path end in /v1?") from None

    def _is_up(self, client: openai.OpenAI) -> bool:
        """One try only: more could outlast an outage, and the request would get the blame."""
        try:
            client.with_options(max_retries=0).chat.completions.create(**self._body(TRIVIAL))
        except openai.OpenAIError:
            return False
        return True

    def _body(self, request: Request) -> dict[str, Any]:
        images = [{"type": "image_url", "image_url": {"url": _url(p)}} for p in pictures(request.media, self.frames)]
        lead = [{"type": "text", "text": request.lead}] if request.lead else []
        parts = [*lead, *images, {"type": "text", "text": request.text}]
        fields = {"max_tokens": request.max_tokens, "temperature": request.temperature, "seed": request.seed}
        fields |= self.settings.request_fields or {}
        return {
            "model": self.name,
            "messages": [{"role": "user", "content": parts if images else request.lead + request.text}],
            "extra_body": {name: value for name, value in fields.items() if value is not None},
        }


def _read(completion: Any) -> Reply:
    choice = completion.choices[0]
    tokens = {
        "prompt_tokens": getattr(completion.usage, "prompt_tokens", 0) or 0,
        "reply_tokens": getattr(completion.usage, "completion_tokens", 0) or 0,
    }
    refusal = getattr(choice.message, "refusal", None)
    if refusal or choice.finish_reason == "content_filter":
        return Reply("", "refused", **tokens, reason=refusal or "content filter")
    return Reply.written(choice.message.content or "", cut_off=choice.finish_reason == "length", **tokens)


def _url(picture: PIL.Image.Image) -> str:
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=95)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
