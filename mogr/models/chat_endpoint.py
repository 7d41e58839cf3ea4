"""A chat model behind an OpenAI-compatible server."""

import base64
import io
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import PIL.Image

from mogr.data.image import Image, large_images_in_turn
from mogr.errors import MogrError
from mogr.models.chat import Chat, Deliver, Reply, Request
from mogr.models.chat_client import Client, RequestError
from mogr.models.chat_config import MAX_SIDE, ChatSettings
from mogr.models.pictures import pictures
from mogr.progress import console

TEST_PROMPT = "Say OK."
"""This is sent after a failed request. If the server answers it, only that request was at fault."""
HEAD_START = 5.0
"""The seconds for which the first request is alone, so that a fault of every request costs only that one."""
GRACE = 5.0
"""The seconds for which the replies in flight are awaited after a fault that stops the run."""
LONGEST_WAIT = 60.0


class EndpointChat(Chat):
    """A chat model behind an OpenAI-compatible server, such as vLLM or a hosted API. Call `ask` with `Request`s.

    Requests are sent several at a time, and tried again after a rate limit, a time-out or a server error. Images are
    sent as JPEG, at most 1,536 pixels a side. Replies are stored in mogr's cache, and the key is never stored.

    Args:
        model: The server's name for the model.
        settings: A `mogr.models.chat_config.ChatSettings` whose `endpoint` is the server's base URL. It also names the
            environment variable that holds the key, and sets the concurrency, the retries and the time-out.
        frames: How many frames of a video are sent, each as an image.
    """

    can_change = True

    def __init__(self, model: str, settings: ChatSettings, frames: int = 8) -> None:
        if not settings.endpoint:  # The client would fall back to OpenAI's server.
            raise MogrError("EndpointChat needs a server: give ChatSettings(endpoint='http://localhost:8000/v1')")
        self.url = settings.endpoint.rstrip("/")
        super().__init__(model, [self.url, model, settings.request_fields], frames)
        self.settings = settings
        self._has_answered = False
        self._reported: set[object] = set()

    def close(self) -> None:
        """Do nothing, since no connection outlives a call to `ask`."""

    def _answer(self, requests: Sequence[Request], deliver: Deliver) -> None:
        waiting, stopped = deque(requests), threading.Event()
        done: queue.SimpleQueue[tuple[Request, Reply | BaseException]] = queue.SimpleQueue()
        in_flight, start = 0, time.monotonic()

        def work(request: Request) -> None:
            try:
                done.put((request, self._reply(client, request, stopped)))
            except BaseException as error:
                done.put((request, error))

        with closing(Client(self.settings)) as client:
            try:
                while waiting or in_flight:
                    alone = not self._has_answered and time.monotonic() < start + HEAD_START
                    while waiting and in_flight < (1 if alone else self.settings.concurrency):
                        # A daemon thread, so that neither Ctrl-C nor the exit waits for a slow reply.
                        threading.Thread(target=work, args=[waiting.popleft()], daemon=True).start()
                        in_flight += 1
                    with suppress(queue.Empty):
                        request, outcome = done.get(timeout=0.1)
                        in_flight -= 1
                        if isinstance(outcome, BaseException):
                            raise outcome
                        self._has_answered |= outcome.status != "rejected"
                        if outcome.status == "empty":
                            self._report("empty", f"A reply is empty: {outcome.reason or 'the model wrote nothing'}.")
                        deliver(request, outcome)
            except BaseException as error:
                stopped.set()
                deadline = time.monotonic() + (GRACE if isinstance(error, Exception) else 0)
                with suppress(queue.Empty):
                    for _ in range(in_flight):
                        request, outcome = done.get(timeout=max(0, deadline - time.monotonic()))
                        if isinstance(outcome, Reply):
                            deliver(request, outcome)
                raise

    def _reply(self, client: Client, request: Request, stopped: threading.Event) -> Reply:
        """Return the reply, or a rejected one if only this request fails. Raise if every request would fail."""
        try:
            return self._with_retries(client, self._body(request), stopped)
        except RequestError as fault:
            if stopped.is_set() or fault.status in (401, 429) or not self._answers_another(client, request):
                raise MogrError(self._explained(client, fault)) from None
            self._report("rejected", f"A request failed, and the run goes on without it: {fault.message}.")
            return Reply("", "rejected", reason=fault.message)

    def _with_retries(self, client: Client, body: dict[str, Any], stopped: threading.Event) -> Reply:
        for attempt in range(self.settings.retries):
            try:
                return client.send(body)
            except RequestError as fault:
                if not fault.is_retryable or stopped.is_set():
                    raise
                self._report(fault.status, f"A request failed, and is tried again: {fault.message}.")
                wait = 0.5 * 2**attempt * random.uniform(0.75, 1) if fault.wait is None else fault.wait
                if stopped.wait(min(LONGEST_WAIT, wait)):
                    raise
        return client.send(body)

    def _answers_another(self, client: Client, failed: Request) -> bool:
        """Return whether a trivial request is answered. More tries could outlast an outage, and blame the request."""
        blank = Image.from_pil(PIL.Image.new("RGB", (224, 224), "grey")) if failed.shows_media else None
        try:
            client.send(self._body(failed._replace(text=TEST_PROMPT, media=blank, lead="", parts=())))
        except RequestError:
            return False
        return True

    def _report(self, kind: object, line: str) -> None:
        """Show the first fault of each kind as it happens."""
        if kind not in self._reported:
            self._reported.add(kind)
            console.print(line)

    def _explained(self, client: Client, fault: RequestError) -> str:
        advice = "The replies so far are stored, and the same command goes on from them"
        if fault.status in (401, 403):
            advice = f"{client.key_advice} {advice}"
        elif fault.status in (400, 422) and not self._has_answered:
            advice = "If the server does not take a field, remove it as in --request-fields '{seed: null}'"
        return f"{self.name} at {self.url} failed: {fault.message}. {advice}"

    def _body(self, request: Request) -> dict[str, Any]:
        parts: list[dict[str, Any]] = []
        for part in request.message:
            if isinstance(part, str):
                parts.append({"type": "text", "text": part})
            else:
                with large_images_in_turn():
                    urls = [_url(each) for each in pictures(part, self.frames)]
                parts += [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content = parts if request.shows_media else "".join(part["text"] for part in parts)
        system = [{"role": "system", "content": request.system}] if request.system else []
        fields = {"max_tokens": request.max_tokens, "temperature": request.temperature, "seed": request.seed}
        fields |= self.settings.request_fields or {}
        return {
            "model": self.name,
            "messages": [*system, {"role": "user", "content": content}],
            "extra_body": {name: value for name, value in fields.items() if value is not None},
        }


def _url(picture: PIL.Image.Image) -> str:
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=95)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
