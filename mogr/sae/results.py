"""The figures that commands report of an SAE. This file does not import SAELens, which takes seconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SaeMetrics:
    fvu: float | None
    """On the held-out rows."""
    alive: float
    """The share of features that fire on any held-out row."""
    held_out_rows: int
    training_rows: int
    features: int
    steps: int


@dataclass(frozen=True)
class Feature:
    number: int
    distracted: float
    """The share of distracted items on which it fires."""
    robust: float


@dataclass(frozen=True)
class SaeUse:
    fvu: float | None
    """On the prompts that it was used on."""
    prompts: int
    removed: dict[str, float]
    """For each ablation and control, how many firing features a distracted item loses on average."""
    features: list[Feature]
