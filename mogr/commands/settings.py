"""Each command's settings. This file imports nothing heavy, so that `mogr --help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.curate.settings import PanelSettings, SelectionSettings
from mogr.data.settings import DataSettings
from mogr.errors import MogrError
from mogr.models.conditions import CONDITIONS
from mogr.models.settings import ModelSettings
from mogr.sae.settings import CollectionSettings, DictionarySettings, require_apart
from mogr.settings import Settings
from mogr.vector.settings import ChoiceSettings, TrainingSettings


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    out: str | None = None
    """The folder to write. By default, one under checkpoints/ named after the command, model and data."""
    overwrite: bool = False
    """Replace the run in that folder instead of resuming it."""


@dataclass(frozen=True, kw_only=True)
class SubjectSettings(DataSettings, ModelSettings, RunSettings):
    """A model, perhaps with a vector, and the questions to put to it."""

    adapter: str | None = None
    """A LoRA adapter's folder."""
    w: float | None = None
    """The adapter's strength: by default 1, the adapter as it is."""
    add_captions: bool = False
    """Give each vision question without a caption one that names a wrong option."""
    seed: int = 0
    """Seeds the added captions and every other random choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(-100, 100, "w")
        self.require_within(0, 2**32 - 1, "seed")
        if self.w is not None and not self.adapter:
            raise MogrError("w scales an adapter: give one with --adapter")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(SubjectSettings):
    """Measure accuracy and modality distraction."""

    conditions: Sequence[str] = ("v", "t", "vt")
    """Any of v (image), t (caption), vt (both) and vo (image and options, without the question)."""
    circular: bool = False
    """Also score every rotation of the options; an item then counts only if all are right."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("conditions")
        asked = {condition.lower() for condition in self.conditions}
        if not asked or asked - CONDITIONS.keys():
            raise MogrError(f"conditions must be among {', '.join(CONDITIONS)}, not {','.join(self.conditions)!r}")
        object.__setattr__(self, "conditions", [condition for condition in CONDITIONS if condition in asked])


@dataclass(frozen=True, kw_only=True)
class TrainVectorSettings(ChoiceSettings, TrainingSettings, DataSettings, ModelSettings, RunSettings):
    """Train a robustness vector, choose its strength, test it and export it."""


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    """Write an adapter scaled by w, or a whole model with it merged in."""

    adapter: str
    """The adapter's folder."""
    w: float | None = None
    """Its strength. By default, the one that train-vector chose."""
    merge: bool = False
    """Write a whole float32 model and its processor."""
    model: str | None = None
    """Where the base model is, if not where the adapter says."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(-100, 100, "w")


@dataclass(frozen=True, kw_only=True)
class ConvertSettings(DataSettings, RunSettings):
    """Write any source of questions in the native format, with its media."""


@dataclass(frozen=True, kw_only=True)
class TraceSettings(SubjectSettings):
    """Follow each answer through the layers: the logit lens, the commit layer and the patch."""


@dataclass(frozen=True, kw_only=True)
class InterveneSettings(SubjectSettings):
    """Try edits that might undo distraction, each against its control."""

    layers: Sequence[int] | None = None
    """The layers to edit, from 0. By default those at 60%, 75% and 90% of the depth."""
    folds: int = 5
    """Probes and gates are fitted on all folds but the one that they are applied to."""
    sae: str | None = None
    """A folder of SAEs, or one layer's, whose features to ablate. Its layers become the default."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.require_within(2, 100, "folds")
        require_apart(self.sae, self.out)


@dataclass(frozen=True, kw_only=True)
class AuditSettings(PanelSettings, DataSettings, RunSettings):
    """Find the questions that can be answered without being read."""


@dataclass(frozen=True, kw_only=True)
class DebiasSettings(SelectionSettings, PanelSettings, DataSettings, RunSettings):
    """Replace the wrong options that give the answer away."""

    model: str = ""
    """A VLM to test the repair with; --models takes several. By default there is none."""


@dataclass(frozen=True, kw_only=True)
class SaeCollectSettings(CollectionSettings, SubjectSettings):
    """Write the residuals of image-caption pairs or questions, for training SAEs."""

    data: str = "drawn"
    """Pairs in a table, an image folder, WebDataset shards or a hub data set; or any source of questions."""


@dataclass(frozen=True, kw_only=True)
class SaeTrainSettings(DictionarySettings, RunSettings):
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


COMMANDS: dict[str, type[RunSettings]] = {
    "evaluate": EvaluateSettings,
    "train-vector": TrainVectorSettings,
    "export": ExportSettings,
    "convert": ConvertSettings,
    "audit": AuditSettings,
    "debias": DebiasSettings,
    "trace": TraceSettings,
    "intervene": InterveneSettings,
    "sae collect": SaeCollectSettings,
    "sae train": SaeTrainSettings,
    "sae release": SaeReleaseSettings,
}
