"""Opens the chat model that a run needs, after saying how many requests the run will make."""

from mogr.models.chat import Chat
from mogr.models.chat_config import ChatSettings
from mogr.models.config import ModelSettings
from mogr.progress import console


def announce(settings: ChatSettings, least: int, most: int, parts: str = "") -> None:
    """Say how many requests the run needs, and refuse it if they could be more than the user allows.

    Args:
        settings: The settings that hold the limit, `max_requests`.
        least: The number of requests if every first reply is usable.
        most: The number of requests if every follow-up is needed.
        parts: What the requests are for, in a few words.
    """
    purpose = f" ({parts})" if parts else ""
    console.print(
        f"This run needs {least:,} chat requests{purpose}, and at most {most:,} if some replies cannot be used. "
        "Those with a stored reply are not sent again."
    )
    settings.allow_requests(most)


def open_chat(model: str, where: ChatSettings, how: ModelSettings) -> Chat:
    """Return a chat model, at the endpoint if the settings give one and otherwise in this process.

    Args:
        model: The server's name for the model or, without an endpoint, a preset, hub id or folder.
        where: The endpoint, and how to send requests to it.
        how: The frames of a video, and a local model's device, precision and quantization.
    """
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
