"""Each command's settings. This file imports nothing heavy, so that `mogr --help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mogr.commands.shared_settings import (
    DeviceSettings,
    RespondentSettings,
    RunSettings,
    ShardingSettings,
    SubjectSettings,
)
from mogr.curate.settings import PanelSettings, SelectionSettings, WriterSettings
from mogr.data.settings import DataSettings
from mogr.diagnostics.config import GpuCheckSettings
from mogr.errors import MogrError
from mogr.models.chat_settings import DEFAULT_CHAT_MODEL, ChatSettings
from mogr.models.conditions import CONDITIONS
from mogr.models.settings import ModelSettings
from mogr.sae.settings import CollectionSettings, DictionarySettings, require_apart
from mogr.settings import Settings
from mogr.vector.settings import ChoiceSettings, TrainingSettings

BASELINES = ("instruction", "chain-of-thought", "contrastive", "patch-all", "patch-oracle", "patch-gate")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ShardingSettings, RespondentSettings):
    """Measure accuracy and modality distraction."""

    conditions: Sequence[str] = ("v", "t", "vt")
    """Any of v (image), t (caption), vt (both) and vo (image and options, without the question)."""
    circular: bool = False
    """Also score every rotation of the options; an item then counts only if all are right."""
    blur: float = 0.0
    """Blur every picture by this radius, in its own pixels."""
    downscale: float = 1.0
    """Shrink every picture to this share of its width and height, and enlarge it again."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(0, 1000, "blur")
        self.require_within(0.001, 1, "downscale")
        self.accept_commas("conditions")
        asked = {condition.lower() for condition in self.conditions}
        if not asked or asked - CONDITIONS.keys():
            raise MogrError(f"conditions must be among {', '.join(CONDITIONS)}, not {','.join(self.conditions)!r}")
        object.__setattr__(self, "conditions", [condition for condition in CONDITIONS if condition in asked])


@dataclass(frozen=True, kw_only=True)
class TrainVectorSettings(ShardingSettings, ChoiceSettings, TrainingSettings, DataSettings, ModelSettings, RunSettings):
    """Train a robustness vector, choose its strength, test it and export it."""

    seeds: Sequence[int] | None = None
    """Train once for each, as in 0,1,2,3, and report the mean and spread."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("seeds", kind=int)
        if self.seeds and (len(self.seeds) < 2 or min(self.seeds) < 0):
            raise MogrError("seeds takes two or more different seeds from 0 up, as in 0,1,2,3: for one, use --seed")

    def usual_recipe(self) -> str:
        return "consistency" if self.data == "drawn" else "invariance"  # Skill at drawings is not worth gaining.


@dataclass(frozen=True, kw_only=True)
class CompareSettings(ChoiceSettings, SubjectSettings):
    """Set the vector beside the base model and every baseline."""

    w: float | None = None
    """The vector's strength. By default it is chosen on the selection split."""
    baselines: Sequence[str] = BASELINES
    """Which ones to run, or none."""
    layers: Sequence[int] | None = None
    """The layers that the patches choose from. By default those at 60%, 75% and 90% of the depth."""
    reply_tokens: int = 256
    """The longest chain of thought."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("baselines")
        self.accept_commas("layers", kind=int)
        self.require_within(1, None, "reply_tokens")
        if unknown := set(self.baselines) - {*BASELINES, "none"}:
            raise MogrError(f"baselines takes {', '.join(BASELINES)} or none, not {min(unknown)!r}")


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
class TraceSettings(DeviceSettings, SubjectSettings):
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
class SaeCollectSettings(DeviceSettings, CollectionSettings, SubjectSettings):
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


@dataclass(frozen=True, kw_only=True)
class PoolDrawSettings(RunSettings):
    """Write the built-in pool at any size."""

    size: int = 3400
    """How many items."""
    subset: Literal["small", "large"] = "large"
    """Whose mix of difficulties: small is easy throughout."""
    seed: int = 0
    """Another seed gives other pictures."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 1_000_000, "size")


@dataclass(frozen=True, kw_only=True)
class PoolGenerateSettings(WriterSettings, DataSettings, RunSettings):
    """Have a VLM write a vision and a text question for each image-caption pair."""

    data: str = field()
    """Pairs in a table, an image folder, WebDataset shards or a hub data set."""
    domain: str | None = None
    """The items' domain. By default, the data's name."""


@dataclass(frozen=True, kw_only=True)
class PoolCertifySettings(RespondentSettings):
    """Keep the items that an oracle answers from their own modality alone."""

    model: str = DEFAULT_CHAT_MODEL
    """The oracle: a preset, hub id or folder, or the endpoint's name for it. Measure distraction on other models."""
    rotate: bool = True
    """Ask every rotation of the options. Without it the oracle has one guess, as in the paper."""
    second_model: str | None = None
    """A second oracle, to compare with the first on a sample."""
    second_endpoint: str | None = None
    """Its server, if it does not run here."""
    second_api_key_env: str | None = None
    """The variable that holds that server's key, if it is not the first oracle's server."""
    second_answer_prefix: str | None = None
    """Its answer prefix."""
    second_sample: int = 200
    """How many items it is given."""
    sheet_rows: int = 100
    """How many of the kept items go on the audit sheet."""
    audited: Sequence[str] | None = None
    """Sheets that people have filled in. The run's own audit.csv is always read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("audited")
        self.require_within(1, None, "second_sample", "sheet_rows")
        ChatSettings(endpoint=self.second_endpoint, api_key_env=self.second_api_key_env)
        if self.second_endpoint and not self.second_model:
            raise MogrError("name the second endpoint's model with --second-model")


@dataclass(frozen=True, kw_only=True)
class PoolRetrieveSettings(WriterSettings, DataSettings, RunSettings):
    """Give vision questions the nearest captions of a corpus, and passages its nearest images."""

    data: str = field()
    """Vision questions, passage questions or both. The filters and --limit apply to these."""
    corpus: str
    """Image-caption pairs in a table, an image folder, WebDataset shards or a hub data set."""
    passages: str | None = None
    """More questions, on passages, such as race-high."""
    passages_limit: int | None = None
    """Keep the first N of those."""
    corpus_columns: dict[str, str] | None = None
    """The corpus's names for image and caption."""
    encoder: str = "sentence-transformers/all-mpnet-base-v2"
    """The mean-pooled sentence encoder."""
    with_options: bool = True
    """Search with a vision question's options as well as its words."""
    judge: bool = True
    """Have the model drop the items whose retrieved caption asserts or contradicts an option."""


@dataclass(frozen=True, kw_only=True)
class PoolAdversarialSettings(WriterSettings, DataSettings, RunSettings):
    """Have a chat model write an adversarial caption for each vision item that has none."""


@dataclass(frozen=True, kw_only=True)
class PoolPlaceboSettings(DataSettings, RunSettings):
    """Write the vision items under mismatched, scrambled and neutral captions."""

    add_captions: bool = False
    """First give each vision question without a caption one that names a wrong option."""
    seed: int = 0
    """Seeds the captions and the splits."""


@dataclass(frozen=True, kw_only=True)
class StudySettings(RunSettings):
    """Analyse finished runs together: placebos, the grounding knob, and what predicts distraction."""

    runs: Sequence[str] = field(kw_only=False)
    """Folders of evaluate and trace runs, or folders that hold such."""
    cell_items: int = 20
    """The fewest items of one model, domain and modality that make a cell."""
    ceiling: float = 0.99
    """The grounding from which a cell counts as at ceiling."""
    seed: int = 0
    """Seeds the bootstrap."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "runs", [self.runs] if isinstance(self.runs, str) else list(map(str, self.runs)))
        self.require_within(1, None, "cell_items")
        self.require_within(0, 1, "ceiling")
        self.require_within(0, 2**32 - 1, "seed")


COMMANDS: dict[str, type[Settings]] = {
    "evaluate": EvaluateSettings,
    "train-vector": TrainVectorSettings,
    "compare": CompareSettings,
    "export": ExportSettings,
    "convert": ConvertSettings,
    "audit": AuditSettings,
    "debias": DebiasSettings,
    "trace": TraceSettings,
    "intervene": InterveneSettings,
    "sae collect": SaeCollectSettings,
    "sae train": SaeTrainSettings,
    "sae release": SaeReleaseSettings,
    "pool draw": PoolDrawSettings,
    "pool generate": PoolGenerateSettings,
    "pool certify": PoolCertifySettings,
    "pool retrieve": PoolRetrieveSettings,
    "pool adversarial": PoolAdversarialSettings,
    "pool placebo": PoolPlaceboSettings,
    "study": StudySettings,
    "gpu-check": GpuCheckSettings,
}
