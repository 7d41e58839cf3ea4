"""The settings of `mogr audit` and `mogr debias`."""

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True, kw_only=True)
class CandidateSettings(ChatSettings):
    """Where GroundAttack's candidates come from, and how they are filtered."""

    candidates: str = "llm"
    """Where new wrong options come from: llm, mined (from similar questions), or a file of uid and candidates."""
    llm: str | None = None
    """The chat model that writes and judges candidates: the endpoint's name for it, or a local one (qwen2.5-vl-7b)."""
    captioner: str | None = None
    """The VLM that describes the images. By default, it is the model that --llm names."""
    local_captioner: bool = False
    """Run the captioner on this machine although the LLM is at an endpoint."""
    captions: str | None = None
    """A table with the columns uid and caption, which gives the images' descriptions in place of the captioner."""
    judge: bool = True
    """Where there is an LLM, have it drop the candidates that are right answers too."""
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
        if self.endpoint and not self.llm:
            raise MogrError("name the endpoint's model with --llm")

    @property
    def has_llm(self) -> bool:
        """Whether a chat model writes or judges the candidates."""
        return self.candidates == "llm" or bool(self.llm and self.judge)


@dataclass(frozen=True, kw_only=True)
class SelectionSettings(CandidateSettings):
    """How GroundAttack chooses among the candidates, and what the report compares that choice with."""

    selector: Selector = "balanced"
    """How the wrong options are chosen among the candidates. random takes any, clip the most image-like, and cluster
    the most image-like of each of m groups. balanced takes image-like ones that no heuristic baseline can beat."""
    m: int | None = None
    """How many wrong options each item gets. By default it gets as many as it had, so that chance stays the same."""
    compare: Sequence[str] = SELECTORS
    """The selectors that the report sets side by side, or none."""
    compare_m: Sequence[int] = (2, 4, 6)
    """Other values of m for the report, or none. They are scored by the heuristic baselines, and by no VLM."""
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


@dataclass(frozen=True, kw_only=True)
class AuditSettings(BiasAuditorSettings, DataSettings, RunSettings):
    """Find the questions that can be answered without being read."""


@dataclass(frozen=True, kw_only=True)
class DebiasSettings(SelectionSettings, BiasAuditorSettings, DataSettings, RunSettings):
    """Replace the wrong options that give the answer away."""

    model: str | Any = ""
    """A VLM to test the repair with. By default there is none, and --models takes several."""
