"""The settings of `mogr audit` and `mogr debias`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.models.chat_config import ChatSettings
from mogr.models.config import ModelSettings
from mogr.runs.config import RunSettings

Selector = Literal["random", "clip", "cluster", "balanced"]
SELECTORS: tuple[Selector, ...] = get_args(Selector)
MAX_M = 25
MAX_CANDIDATES = 1024
JUDGE_SETTINGS = ("revision", "answer_prefix", "image_settings", "dtype", "quantize")


@dataclass(frozen=True, kw_only=True)
class BiasAuditorSettings(ModelSettings):
    """The models that try to answer without the question."""

    models: Sequence[str] | None = None
    """The VLMs to ask, such as smolvlm-256m,smolvlm-500m. With none, only the heuristic baselines are scored."""
    matcher: str = "google/siglip-base-patch16-224"
    """The hub id or folder of the SigLIP or CLIP model that scores how well an option fits the image."""
    blind: bool = False
    """Also ask each VLM without the image."""
    dependent: int = 1
    """How many of the VLMs are so alike that they count as one guesser when the chance levels are worked out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("models")
        self.require_within(1, max(1, len(self.vlms)), "dependent")
        if self.revision and len(self.vlms) > 1:
            raise MogrError("revision belongs to one model: to pin several, download each and give their folders")

    @property
    def vlms(self) -> list[str]:
        """The names of the VLMs to ask, whether `models` or `model` gave them."""
        names = [self.model] if self.models is None else self.models
        return [name for name in names if name.lower() not in ("", "none")]

    @property
    def serves_models(self) -> bool:
        """Whether the VLMs are at an endpoint. That of `debias` serves only the models which make the repair."""
        return False


@dataclass(frozen=True, kw_only=True)
class CandidateSettings(ChatSettings):
    """Where GroundAttack's candidates come from, and how they are filtered."""

    candidates: str = "llm"
    """Where new wrong options come from: llm, mined (from similar questions), or a file of uid and candidates."""
    llm: str | None = None
    """The chat model that writes candidates: the endpoint's name for it, or a local one (qwen2.5-vl-7b)."""
    captioner: str | None = None
    """The VLM that describes the images. By default, it is the model that --llm names."""
    local_captioner: bool = False
    """Run the captioner on this machine although the LLM is at an endpoint."""
    captions: str | None = None
    """A table with the columns uid and caption, which gives the images' descriptions in place of the captioner."""
    count: int = 128
    """How many candidates to ask for, or to mine, for each item."""
    enough: int = 16
    """Ask the LLM again while an item has fewer usable candidates than this."""
    rounds: int = 3
    """The most times to ask for one description or one item's candidates."""
    caption_tokens: int = 512
    """The most tokens in an image's description."""
    reply_tokens: int = 4096
    """The most tokens in a list of candidates or a reply of the judge. A reasoning model needs more."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The hub id or folder of the sentence-transformers model that finds similar questions and paraphrases."""
    paraphrase: float = 0.8
    """The cosine similarity from which two texts count as saying the same, so that one is dropped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, MAX_CANDIDATES, "count", "enough")
        self.require_within(1, 20, "rounds")
        self.require_within(1, None, "caption_tokens", "reply_tokens")
        self.require_within(0, 1, "paraphrase")
        if self.endpoint and not self.llm and self.candidates == "llm":
            raise MogrError("name the endpoint's model with --llm")


@dataclass(frozen=True, kw_only=True)
class JudgeSettings(CandidateSettings):
    """The VLM that checks every new option against the image."""

    judge: bool = True
    """Have a VLM look at the image, and drop the new options that may be right answers too."""
    judge_model: str | None = None
    """That VLM. By default it is the one that --captioner or --llm names, or else one that suits this machine."""
    local_judge: bool = False
    """Run the judge on this machine although there is an endpoint."""
    judge_settings: dict[str, Any] | None = None
    """A local judge's own revision, answer_prefix, image_settings, dtype or quantize, as in '{quantize: 4bit}'."""
    judge_margin: float = 0.0
    """How much stricter than usual the judge is, in logits. More leaves more items as they were."""
    judge_rounds: int = 5
    """The most times that the judge checks what the selector chose for one item."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(0, 10, "judge_margin")
        self.require_within(1, 20, "judge_rounds")
        if unknown := set(self.judge_settings or ()) - set(JUDGE_SETTINGS):
            raise MogrError(f"judge_settings takes {', '.join(JUDGE_SETTINGS)}, not {min(map(str, unknown))!r}")
        if self.judge_settings and self.has_served_judge:
            raise MogrError("judge_settings is for a judge that runs here, not for one at an endpoint")
        if self.endpoint and not (self.llm or self.has_served_judge):
            raise MogrError("name the endpoint's model with --llm or --judge-model")

    @property
    def named_judge(self) -> tuple[str | None, bool]:
        """The judge's name if the settings imply one, and whether it is a name at the endpoint."""
        if self.judge_model:
            return self.judge_model, bool(self.endpoint) and not self.local_judge
        if self.local_captioner and self.endpoint:
            return self.captioner, False
        if self.endpoint and self.local_judge:
            return None, False
        # An LLM that is given its descriptions in a file may be unable to see.
        name = self.captioner or (None if self.captions else self.llm)
        return name, bool(name and self.endpoint)

    @property
    def has_served_judge(self) -> bool:
        """Whether there is a judge, and it is at the endpoint."""
        return self.judge and self.named_judge[1]


@dataclass(frozen=True, kw_only=True)
class SelectionSettings(JudgeSettings):
    """How GroundAttack chooses among the candidates, and what the report compares that choice with."""

    selector: Selector = "balanced"
    """How the wrong options are chosen among the candidates. random takes any, clip the most image-like, and cluster
    the most image-like of each of m groups. balanced takes image-like ones that no heuristic baseline can beat."""
    m: int | None = None
    """How many wrong options each item gets. By default it gets as many as it had, so that chance stays the same."""
    balance_vlm: bool = True
    """Have the balanced selector also even out the judge's preferences without the question."""
    compare: Sequence[str] = SELECTORS
    """The selectors that the report sets side by side, or none."""
    compare_m: Sequence[int] = (2, 4, 6)
    """Other values of m for the report, or none. The VLMs are asked only about those of --selector."""
    seed: int = 0
    """Seeds the selectors, the answers' positions and the LLM."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("compare", "compare_m")
        self.require_within(1, MAX_M, "m")
        self.require_within(0, 2**31 - 100, "seed")
        if unknown := set(self.compare) - {*SELECTORS, "none"}:
            raise MogrError(f"compare takes {', '.join(SELECTORS)} or none, not {min(unknown)!r}")
        sizes = set(map(str, self.compare_m)) - {"none"}
        if unknown := sizes - set(map(str, range(1, MAX_M + 1))):
            raise MogrError(f"compare_m takes whole numbers from 1 to {MAX_M}, or none, not {min(unknown)!r}")
        object.__setattr__(self, "compare_m", sorted(map(int, sizes)))
        if self.count < (self.m or 1):
            raise MogrError(f"count must be at least m, which is {self.m}")

    @property
    def balances_vlm(self) -> bool:
        """Whether the judge's preferences are measured, for the selector to even them out."""
        return self.judge and self.balance_vlm and self.selector == "balanced"


@dataclass(frozen=True, kw_only=True)
class AuditSettings(BiasAuditorSettings, ChatSettings, DataSettings, RunSettings):
    """Find the questions that can be answered without being read."""

    data: str | Any = "drawn"
    """The questions: a file, a folder, a hub id or a known name, or several of them, as in mmstar,realworldqa.
    In Python it may also be a pandas DataFrame, a datasets.Dataset, or a list of items, of dicts or of such names."""
    reply_tokens: int = 1024
    """The most tokens in one reply from an endpoint. A reasoning model needs more."""

    def __post_init__(self) -> None:
        names = self.data if isinstance(self.data, list | tuple) else ()
        if names and all(isinstance(name, str | os.PathLike) for name in names):
            object.__setattr__(self, "data", ",".join(map(os.fspath, names)))
        super().__post_init__()
        self.require_within(1, None, "reply_tokens")
        if not self.benchmarks:
            raise MogrError("data must name one or more benchmarks")
        if self.endpoint and self.models is None and self.model == AuditSettings.model:
            raise MogrError("name the endpoint's models with --models")

    @property
    def benchmarks(self) -> list[str]:
        """The benchmarks that `data` names. A file whose own name holds a comma is one benchmark."""
        if "," not in self.data or os.path.exists(Path(self.data).expanduser()):  # noqa: PTH110
            return [self.data]
        return list(dict.fromkeys(name.strip() for name in self.data.split(",") if name.strip()))

    @property
    def serves_models(self) -> bool:
        """Whether the VLMs are at an endpoint."""
        return bool(self.endpoint)


@dataclass(frozen=True, kw_only=True)
class DebiasSettings(SelectionSettings, BiasAuditorSettings, DataSettings, RunSettings):
    """Replace the wrong options that give the answer away."""

    model: str | Any = ""
    """A VLM to test the repair with, which runs here. By default there is none, and --models takes several."""
    sheet_rows: int = 100
    """How many of the items with new options go on the audit sheet."""
    audited: Sequence[str] | None = None
    """Sheets that people have filled in. The run's own audit.csv is always read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("audited")
        self.require_within(1, None, "sheet_rows")
