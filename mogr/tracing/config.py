"""The settings of `mogr trace`, `mogr intervene` and `mogr flow`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.paths import require_apart
from mogr.runs.config import DeviceSettings
from mogr.sae.config import LAYER_FOLDERS

SPANS = ("caption", "image", "question", "options", "last")
"""The spans that every prompt with an image and a caption has."""
SPAN_NAME = re.compile(rf"{'|'.join(SPANS)}|hint|request|(image|option) [1-9]\d*")
TECHNIQUES = ("knockout", "patching", "heads")
COMPONENTS = ("residual", "attention", "mlp")
NEUTRAL_CAPTION = (
    "This is a line of text that has nothing to do with the matter at hand, and it goes on for as long as it is needed "
    "without saying anything at all"
)


@dataclass(frozen=True, kw_only=True)
class TraceSettings(DeviceSettings, LoadedModelSettings):
    """Find the layers at which answers form, with the logit lens and activation patching."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label",)


@dataclass(frozen=True, kw_only=True)
class InterveneSettings(LoadedModelSettings):
    """Try edits to the residuals that might undo distraction, and compare each with its control."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label",)

    layers: Sequence[int] | None = None
    """The layers to edit, counted from 0. By default they are at 60%, 75% and 90% of the depth."""
    folds: int = 5
    """The number of cross-validation folds. Whatever an edit learns is fitted without the items that it edits."""
    sae: str | None = None
    """A folder of SAEs, or one layer's folder, whose features to ablate. Its layers become the default ones."""
    sae_span: str = "last"
    """The tokens at which the SAE's features are ablated: last, options, question, caption, image or request."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.require_within(2, 100, "folds")
        require_apart(self.sae, self.out, outputs=LAYER_FOLDERS)


@dataclass(frozen=True, kw_only=True)
class FlowSettings(DeviceSettings, LoadedModelSettings):
    """Find where the caption gets into the answer, with attention knockout, patching by span, and head ablation."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label",)

    window: int | None = None
    """The number of consecutive layers in which a knockout blocks attention. By default it is a third of the depth."""
    techniques: Sequence[str] = TECHNIQUES
    """The techniques to apply, which are any of knockout, patching and heads."""
    sources: Sequence[str] = SPANS[:-1]
    """The spans that a knockout hides: any of caption, image, question, options, hint, request, 'option 1' and so on,
    and 'image 1' and so on."""
    targets: Sequence[str] = SPANS
    """The spans that a knockout hides them from, and the spans that are patched. `last` is the last token."""
    components: Sequence[str] = COMPONENTS
    """What is patched, which is any of residual, attention and mlp."""
    top_heads: int = 16
    """How many of the highest-ranked heads are ablated. It is never more than half of the model's heads."""
    neutral_caption: str = NEUTRAL_CAPTION
    """The text that stands in for the caption in the pass that patches come from. It is repeated or cut to fit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("techniques", "sources", "targets", "components")
        self.require_within(1, None, "window", "top_heads")
        for name, allowed in (("techniques", TECHNIQUES), ("components", COMPONENTS)):
            if not (given := getattr(self, name)) or set(given) - set(allowed):
                raise MogrError(f"{name} must be among {', '.join(allowed)}, not {','.join(given)!r}")
        for name in ("sources", "targets"):
            if not (given := getattr(self, name)) or not all(map(SPAN_NAME.fullmatch, given)):
                raise MogrError(
                    f"{name} must be among {', '.join(SPANS)}, hint, request, 'option 1' and so on, and 'image 1' and "
                    f"so on, not {','.join(given)!r}"
                )
        if not self.neutral_caption.strip():
            raise MogrError("neutral_caption must have some words")
