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


@dataclass(frozen=True)
class Feature:
    """One SAE feature, and how often it fires on each kind of item."""

    number: int
    distracted: float
    """The share of distracted items on which it fires."""
    robust: float
    """The share of robust items on which it fires."""


@dataclass(frozen=True)
class SaeUse:
    """What `mogr intervene --sae` found for one layer's SAE."""

    fvu: float | None
    """The fraction of variance unexplained on the prompts that it was used on."""
    prompts: int
    removed: dict[str, float]
    """For each ablation and control, how many firing features a distracted item loses on average."""
    features: list[Feature]
    """The features that fire more often on distracted than on robust items, largest gap first."""
