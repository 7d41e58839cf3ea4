"""Each command's settings. This file imports nothing heavy, so that `mogr --help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.curate.settings import PanelSettings, SelectionSettings
from mogr.data.settings import DataSettings
from mogr.errors import MogrError
from mogr.models.conditions import CONDITIONS
from mogr.models.settings import ModelSettings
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
class AuditSettings(PanelSettings, DataSettings, RunSettings):
    """Find the questions that can be answered without being read."""


@dataclass(frozen=True, kw_only=True)
class DebiasSettings(SelectionSettings, PanelSettings, DataSettings, RunSettings):
    """Replace the wrong options that give the answer away."""

    model: str = ""
    """A VLM to test the repair with; --models takes several. By default there is none."""


COMMANDS: dict[str, type[RunSettings]] = {
    "evaluate": EvaluateSettings,
    "train-vector": TrainVectorSettings,
    "export": ExportSettings,
    "convert": ConvertSettings,
    "audit": AuditSettings,
    "debias": DebiasSettings,
}
