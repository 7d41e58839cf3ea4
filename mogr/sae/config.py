"""The settings of `mogr sae collect`, `mogr sae train` and `mogr sae release`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mogr.config import Settings
from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.models.conditions import CONDITIONS
from mogr.paths import require_apart
from mogr.runs.config import DeviceSettings, RunSettings

LAYER_FOLDERS = ("layer*",)
"""Matches the folders in which a run keeps its SAEs."""
PAGE_FEATURES = 200
"""The most features on one page."""


@dataclass(frozen=True, kw_only=True)
class CollectionSettings(Settings):
    """Which residuals to collect, and how to store them."""

    layers: Sequence[int] | None = None
    """The layers to collect, counted from 0, as in 13,20. By default they are at 60%, 75% and 90% of the depth."""
    conditions: Sequence[str] = ("vt",)
    """The conditions to show each item under, from v, t, vt and vo. Each condition gives one prompt."""
    positions: Literal["last", "all"] = "last"
    """Keep each prompt's last token, or all of its tokens after the chat template's opening."""
    prompt: Literal["question", "caption"] = "question"
    """Use the multiple-choice prompt that mogr scores, or the MoGround paper's, which has only caption and image."""
    questions: str = "drawn"
    """The questions that image-caption pairs are shown with. This can be anything that --data takes."""
    questions_per_pair: int = 1
    """How many questions each pair is shown with. They share the work on its caption and image."""
    shard_rows: int = 16384
    """A shard, which is one file of activations, is written once it has this many rows."""
    checkpoint_seconds: float = 300.0
    """A shard is also written after this many seconds, so a killed run loses no more work than that."""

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
    """The shape of an SAE, and how it is trained."""

    k: int = 32
    """How many features may be active for one row."""
    expansion: int = 8
    """The number of features, as a multiple of the model's width."""
    batch_size: int = 4096
    """The number of rows in one step. If there are fewer training rows, a step has that many."""
    steps: int | None = None
    """The number of steps. By default it is enough for ten passes over the training rows, and at least 200."""
    learning_rate: float | None = None
    """The learning rate. By default it is 0.75 / sqrt(steps × width), the MoGround paper's 3e-4 at its scale."""
    aux_weight: float = 0.0
    """The weight of the auxiliary loss that revives dead features. 0.03 is usual, and the MoGround paper has none."""
    dead_after: int = 50
    """A feature is dead after this many steps without firing."""
    held_out: float = 0.1
    """The share of the images whose rows are kept out of training, to measure the SAE on."""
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


@dataclass(frozen=True, kw_only=True)
class SaeCollectSettings(DeviceSettings, CollectionSettings, LoadedModelSettings):
    """Write the residuals of image-caption pairs or questions, for training SAEs."""

    data: str = "drawn"
    """Image-caption pairs (a table, an image folder, WebDataset shards or a hub data set), or any questions."""
    more_data: Sequence[str] | None = None
    """Further sources of either kind, as in a.jsonl,b.parquet. --limit and the other filters apply to each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("more_data")


@dataclass(frozen=True, kw_only=True)
class SaeTrainSettings(DeviceSettings, DictionarySettings, RunSettings):
    """Train a Top-K sparse autoencoder on each collected layer."""

    activations: str
    """The folder that sae collect wrote."""
    layers: Sequence[int] | None = None
    """The layers to train an SAE for. By default they are all those that were collected."""
    device: str | None = None
    """The device to train on, such as cpu or cuda:1. By default it is a GPU if there is one."""
    logger: Literal["csv", "tensorboard", "wandb", "none"] = "csv"
    """The Lightning logger for the losses and the held-out metrics, which writes into logs/layerN."""
    checkpoint_seconds: float = 300.0
    """The number of seconds between the checkpoints that a killed run resumes from."""
    load_model: bool = True
    """Load the model after training, to measure the loss recovered and find the tokens that each feature promotes."""
    loss_prompts: int = 64
    """The most held-out prompts to measure the loss recovered on."""
    model: str | None = None
    """Where the model is now, if it has moved since sae collect read it."""
    data: str | None = None
    """Where the data is now, if it has moved since sae collect read it."""

    def __post_init__(self) -> None:
        if self.data is not None:
            object.__setattr__(self, "data", DataSettings(data=self.data).data)  # It may be a table in memory.
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.require_within(1, None, "loss_prompts")
        require_apart(self.activations, self.out, outputs=LAYER_FOLDERS)


@dataclass(frozen=True, kw_only=True)
class SaeFeaturesSettings(RunSettings):
    """Show the tokens and image patches on which an SAE's features fire, and the tokens that they promote."""

    saes: str
    """A folder of SAEs, or one layer's folder."""
    activations: str
    """A folder that sae collect wrote for the same model. It need not be the one that the SAEs were trained on."""
    features: Sequence[int] | None = None
    """Up to 200 features to show, as in 7,1042. By default they are a sample from the densest to the rarest."""
    model: str | None = None
    """Where the model is now, if it has moved since sae collect read it."""
    device: str | None = None
    """The device to work on, such as cpu or cuda:1. By default it is a GPU if there is one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("features", kind=int)
        if self.features is not None and not 1 <= len(self.features) <= PAGE_FEATURES:
            raise MogrError(f"a page shows 1 to {PAGE_FEATURES} features, and {len(self.features)} were asked for")
        require_apart([self.saes, self.activations], self.out, outputs=LAYER_FOLDERS)


@dataclass(frozen=True, kw_only=True)
class SaeReleaseSettings(RunSettings):
    """Write trained SAEs as a folder that SAELens loads from the hub."""

    saes: str
    """The folder that sae train wrote, or one layer's folder in it."""
    license: str = "unknown"
    """The hub's name for the licence that you release them under, such as mit."""
    upload: str | None = None
    """A hub repository, as owner/name, to upload the folder to. A new one is private."""
    pages: str | None = None
    """A folder that sae features wrote, whose pages are released in place of those beside the SAEs."""
    publish_examples: bool = False
    """Keep the examples on the features' pages. They are text, ids and small copies of images from your data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_apart([self.saes, self.pages], self.out, outputs=LAYER_FOLDERS)
