"""What to collect, and how to train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mogr.config import Settings
from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.models.conditions import CONDITIONS
from mogr.runs.config import DeviceSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class CollectionSettings(Settings):
    layers: Sequence[int] | None = None
    """The blocks whose outputs to keep, from 0, as in 13,20. By default those that intervene edits."""
    conditions: Sequence[str] = ("vt",)
    """Any of v, t, vt and vo. Each gives a prompt."""
    positions: Literal["last", "all"] = "last"
    """Keep each prompt's last token, or all of its tokens after the chat template's opening."""
    prompt: Literal["question", "caption"] = "question"
    """The prompt that mogr scores, or the paper's, which stops after the caption and image."""
    questions: str = "drawn"
    """Where image-caption pairs borrow their questions from: anything that --data takes."""
    questions_per_pair: int = 1
    """How many questions each pair is shown with. They share the work on its caption and image."""
    shard_rows: int = 16384
    """A shard is written once it has this many rows."""
    checkpoint_seconds: float = 300.0
    """A shard is also written after this long, which is the most that a killed run loses."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.accept_commas("conditions")
        self.require_within(1, None, "questions_per_pair", "shard_rows")
        self.require_within(0, None, "checkpoint_seconds")
        if not self.conditions or set(self.conditions) - CONDITIONS.keys():
            raise MogrError(f"conditions must be among {', '.join(CONDITIONS)}, not {','.join(self.conditions)!r}")
        if self.prompt == "caption" and self.questions_per_pair > 1:
            raise MogrError("the caption prompt holds no question, so questions_per_pair would only repeat its rows")


@dataclass(frozen=True, kw_only=True)
class DictionarySettings(Settings):
    k: int = 32
    """How many features a row may use."""
    expansion: int = 8
    """The number of features, as a multiple of the model's width."""
    batch_size: int = 4096
    """Rows in one step, or all the training rows if there are fewer."""
    steps: int | None = None
    """By default, ten passes over the training rows and at least 200."""
    learning_rate: float | None = None
    """By default 0.75 / sqrt(steps × width): the paper's 3e-4 at its scale, and more for a short run."""
    aux_weight: float = 0.0
    """The weight of the auxiliary loss that revives dead features. 0.03 is usual; the paper has none."""
    dead_after: int = 50
    """A feature is dead after this many steps without firing."""
    held_out: float = 0.1
    """The share of images whose rows are kept for measuring."""
    seed: int = 0
    """Seeds the held-out images, the first weights and the shuffling."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, None, "k", "expansion", "steps", "dead_after")
        self.require_within(2, None, "batch_size")
        self.require_within(1e-9, None, "learning_rate")
        self.require_within(0, None, "aux_weight")
        self.require_within(0.001, 0.9, "held_out")
        self.require_within(0, 2**32 - 1, "seed")


def require_apart(source: str | None, out: str | None) -> None:
    """Refuse to write into the folder that is read, where `overwrite` would delete it."""
    if source and out:
        read, written = (Path(path).expanduser().resolve() for path in (source, out))
        if read == written or any(
            folder.match("layer*") and folder.parent == written for folder in (read, read.parent)
        ):
            raise MogrError(f"this run reads {source}, so it cannot write there: choose another --out")


@dataclass(frozen=True, kw_only=True)
class SaeCollectSettings(DeviceSettings, CollectionSettings, LoadedModelSettings):
    """Write the residuals of image-caption pairs or questions, for training SAEs."""

    data: str = "drawn"
    """Pairs in a table, an image folder, WebDataset shards or a hub data set; or any source of questions."""


@dataclass(frozen=True, kw_only=True)
class SaeTrainSettings(DeviceSettings, DictionarySettings, RunSettings):
    """Train a Top-K sparse autoencoder on each collected layer."""

    activations: str
    """The folder that sae collect wrote."""
    layers: Sequence[int] | None = None
    """By default, all that were collected."""
    device: str | None = None
    """Such as cpu or cuda:1. By default, the best there is."""
    checkpoint_seconds: float = 300.0
    """The time between the checkpoints that a killed run resumes from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        require_apart(self.activations, self.out)


@dataclass(frozen=True, kw_only=True)
class SaeReleaseSettings(RunSettings):
    """Write trained SAEs as a folder that SAELens loads from the hub."""

    saes: str
    """The folder that sae train wrote, or one layer's folder in it."""
    license: str = "unknown"
    """The hub's name for the licence that you release them under, such as mit."""
    upload: str | None = None
    """A hub repository, as owner/name, to upload the folder to. A new one is private."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_apart(self.saes, self.out)
