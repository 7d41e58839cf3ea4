"""A backbone on a model that its owner may go on changing."""

from typing import Any

from mogr.models.backbone import Backbone
from mogr.models.shared_copy import SharedCopy


class FollowingBackbone(Backbone):
    """A backbone that computes with the user's weights and adapters as they are at each call.

    Args:
        shared: mogr's copy of the user's model.
        *arguments: The further arguments of `Backbone`.
        **keywords: Its keywords.
    """

    def __init__(self, shared: SharedCopy, *arguments: Any, **keywords: Any) -> None:
        super().__init__(shared.model, *arguments, **keywords)
        self._shared = shared

    def refresh(self) -> None:
        """Catch up with the user's model, and look in the cache only for the features that it would give now."""
        self._shared.refresh()
        self.encoder.revision = self._shared.features_digest()
        vars(self).pop("fingerprint", None)
