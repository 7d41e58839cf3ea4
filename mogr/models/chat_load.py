"""The start of a run that needs a chat model: its plan, and the model."""

from mogr.models.chat import Chat
from mogr.models.chat_config import ChatSettings
from mogr.models.config import ModelSettings
from mogr.progress import console


def announce(settings: ChatSettings, least: int, most: int, parts: str = "") -> None:
    """Say how many requests the run needs, and refuse it if they could be too many."""
    console.print(
        f"This run needs {least:,} chat requests{parts and f' ({parts})'}, and at most {most:,} if replies fall short. "
        "Those with a stored reply are not sent again."
    )
    settings.allow_requests(most)


def open_chat(model: str, where: ChatSettings, how: ModelSettings) -> Chat:
    """The endpoint's model of that name or, without an endpoint, a preset, hub id or folder."""
    if where.endpoint:
        from mogr.models.chat_endpoint import EndpointChat  # Each kind takes seconds to import.

        return EndpointChat(model, where, how.frames)
    from mogr.models.chat_local import LocalChat

    return LocalChat(
        model,
        batch_size=where.concurrency,
        frames=how.frames,
        device=how.device,
        dtype=how.dtype,
        quantize=how.quantize,
    )
