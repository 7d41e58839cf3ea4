"""From a model's name and settings to a chat."""

from mogr.models.chat import Chat
from mogr.models.chat_settings import ChatSettings
from mogr.models.settings import ModelSettings


def open_chat(model: str, where: ChatSettings, how: ModelSettings) -> Chat:
    """The endpoint's model of that name or, without an endpoint, a preset, hub id or folder."""
    if where.endpoint:
        from mogr.models.chat_endpoint import EndpointChat  # Each kind takes seconds to import.

        return EndpointChat(model, where, how.frames)
    from mogr.models.chat_local import LocalChat

    return LocalChat(model, batch_size=where.concurrency, frames=how.frames, device=how.device, dtype=how.dtype)
