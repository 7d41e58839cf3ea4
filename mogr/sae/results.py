"""The results that commands report about an SAE. This file avoids SAELens, which takes seconds to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SaeMetrics:
    """How well a trained SAE reconstructs the held-out rows, and how much it was trained."""

    fvu: float | None
    """The fraction of variance unexplained on the held-out rows. It is None if they are all alike."""
    alive: float
    """The share of features that fire on any held-out row."""
    held_out_rows: int
    training_rows: int
    features: int
    steps: int
    loss_recovered: float | None = None
    """The share of the loss from mean ablation that is recovered when the SAE is spliced in, on held-out prompts.

    The loss is the KL divergence from the model's own next-token distribution, at the text tokens that are replaced.
    This and the next two are None if the model or its data could not be loaded.
    """
    answer_loss_recovered: float | None = None
    """The same at each prompt's last token alone, where the answer is read."""
    loss_recovered_from_zero: float | None = None
    """`loss_recovered` with zeros in place of the mean, which is more usual in papers and more flattering."""
    loss_prompts: int = 0
    """The number of held-out prompts that the loss was measured on."""


@dataclass(frozen=True)
class Feature:
    """One SAE feature, and how often it fires on each kind of item."""

    number: int
    distracted: float
    """The share of distracted items on which it fires."""
    robust: float
    """The share of robust items on which it fires."""


@dataclass(frozen=True)
class CaptionFeature:
    """One SAE feature, and how often it fires on the distracted items with their captions and without them."""

    number: int
    with_caption: float
    without_caption: float


@dataclass(frozen=True)
class SaeUse:
    """What `mogr intervene --sae` found for one layer's SAE."""

    fvu: float | None
    """The fraction of variance unexplained on the tokens that it was used on."""
    prompts: int
    removed: dict[str, float]
    """For each ablation and control, how many firing features a distracted item loses on average."""
    features: list[Feature]
    """The features that fire more often on distracted than on robust items, largest gap first."""
    caption_features: list[CaptionFeature]
    """The features that the caption switches on in distracted items, largest gap first."""
    span: str
    """The tokens at which the features were ranked and ablated."""
