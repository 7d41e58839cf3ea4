"""The settings of `mogr evaluate`, and those that other commands inherit from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.evaluation.transfer.config import TransferSettings
from mogr.models.chat_config import ChatSettings
from mogr.models.conditions import CONDITIONS
from mogr.models.config import ModelSettings
from mogr.runs.config import RunSettings, ShardingSettings


@dataclass(frozen=True, kw_only=True)
class LoadedModelSettings(DataSettings, ModelSettings, RunSettings):
    """The settings for a model, perhaps with an adapter, and for the questions to put to it."""

    adapter: str | None = None
    """The folder of a LoRA adapter to apply, such as a robustness vector that train-vector wrote."""
    w: float | None = None
    """The adapter's strength: 0 is the base model, and the default, 1, is the adapter as it is stored."""
    add_captions: bool = False
    """Give each vision question that has no caption a distracting one, which names a wrong option."""
    seed: int = 0
    """The seed for the added captions and for every other random choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(-100, 100, "w")
        self.require_within(0, 2**32 - 1, "seed")
        if self.w is not None and not self.adapter:
            raise MogrError("w scales an adapter: give one with --adapter")


@dataclass(frozen=True, kw_only=True)
class BackendSettings(ChatSettings, LoadedModelSettings):
    """The settings for a model that may be behind an endpoint. `model` is then the server's name for it."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label", "words", "reply")

    reply_tokens: int = 1024
    """The most tokens in one written reply, at an endpoint or with --answer-by reply. A reasoning model needs more."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, None, "reply_tokens")
        only_here = ("adapter", "revision", "answer_prefix", "image_settings", "quantize")
        local = [name for name in only_here if getattr(self, name)]
        if self.endpoint and local:
            raise MogrError(f"{local[0]} is for a model that runs here, not for one at an endpoint")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ShardingSettings, TransferSettings, BackendSettings):
    """Measure accuracy and modality distraction."""

    SEVERAL_TEMPLATES: ClassVar[bool] = True

    group_by: Sequence[str] | None = None
    """Also report the rates for each value of these columns of the data, as in difficulty,source."""
    conditions: Sequence[str] = ("v", "t", "vt")
    """What the model is shown: any of v (image), t (caption), vt (both) and vo (image, but no question)."""
    circular: bool = False
    """Also report circular accuracy, for which an item must be right under every rotation of its options."""
    checks: bool = False
    """Also run the transfer checks, which try the adapter in other layouts and tasks beside the base model."""
    blur: float = 0.0
    """Blur every picture by this radius, in its own pixels, to see how distraction grows as grounding falls."""
    downscale: float = 1.0
    """Shrink every picture to this share of its width and height, and enlarge it again."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(0, 1000, "blur")
        self.require_within(0.001, 1, "downscale")
        if self.checks and not self.adapter:
            raise MogrError("checks compares an adapter with its base model: give one with --adapter")
        self.accept_commas("conditions", "group_by")
        asked = {condition.lower() for condition in self.conditions}
        if not asked or asked - CONDITIONS.keys():
            raise MogrError(f"conditions must be among {', '.join(CONDITIONS)}, not {','.join(self.conditions)!r}")
        object.__setattr__(self, "conditions", [condition for condition in CONDITIONS if condition in asked])
