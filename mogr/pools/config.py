"""The settings of the `mogr pool` commands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.evaluation.config import BackendSettings
from mogr.models.chat_config import DEFAULT_CHAT_MODEL, ChatSettings
from mogr.runs.config import RunSettings


@dataclass(frozen=True, kw_only=True)
class WriterSettings(ChatSettings):
    """A chat model that writes or judges a pool's items."""

    model: str | Any = DEFAULT_CHAT_MODEL
    """The chat model: the endpoint's name for it, or a preset, hub id or folder to run here."""
    processor: Any = None
    """In Python, the processor or tokenizer of a chat model that is loaded already."""
    device: str | None = None
    """The device for local models, such as cpu, mps or cuda:1. By default, the best one that is available."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The precision of a local chat model. By default it is bfloat16 on CUDA, and float32 elsewhere."""
    reply_tokens: int = 1024
    """The most tokens in a reply. A reasoning model needs more."""
    rounds: int = 2
    """The most times to ask for one item, if the replies cannot be used."""
    seed: int = 0
    """Seeds the splits, the order of options and the model's second tries."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, None, "reply_tokens")
        self.require_within(1, 20, "rounds")
        self.require_within(0, 2**31 - 100, "seed")


@dataclass(frozen=True, kw_only=True)
class PoolDrawSettings(RunSettings):
    """Write the built-in pool at any size."""

    size: int = 3400
    """How many items to draw."""
    subset: Literal["small", "large"] = "large"
    """The mix of difficulties. With small every item is easy, which suits small models."""
    seed: int = 0
    """Another seed gives other pictures."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 1_000_000, "size")


@dataclass(frozen=True, kw_only=True)
class PoolGenerateSettings(WriterSettings, DataSettings, RunSettings):
    """Have a VLM write a vision and a text question for each image-caption pair."""

    data: str | Any = field()
    """Image-caption pairs in a table, an image folder, WebDataset shards or a hub data set."""
    domain: str | None = None
    """The items' domain. By default, the data's name."""


@dataclass(frozen=True, kw_only=True)
class PoolCertifySettings(BackendSettings):
    """Keep the items that an oracle answers from their own modality alone."""

    model: str | Any = DEFAULT_CHAT_MODEL
    """The oracle: a preset, hub id or folder, or the endpoint's name for it. Measure distraction on other models."""
    rotate: bool = True
    """Ask each question with its options in every rotation. Otherwise it is asked once, as in the MoGround paper."""
    second_model: str | None = None
    """A second oracle, to compare with the first on a sample."""
    second_endpoint: str | None = None
    """The address of the second oracle's server, if it does not run on this machine."""
    second_api_key_env: str | None = None
    """The variable that holds that server's key, if it is not the first oracle's server."""
    second_answer_prefix: str | None = None
    """The text that the second oracle's reply is made to start with, as --answer-prefix is for the first."""
    second_sample: int = 200
    """How many items the second oracle is asked about."""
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

    data: str | Any = field()
    """Vision questions, passage questions or both. The filters and --limit apply to these."""
    corpus: str
    """Image-caption pairs in a table, an image folder, WebDataset shards or a hub data set."""
    passages: str | None = None
    """A further data set of questions on passages, such as race-high."""
    passages_limit: int | None = None
    """Use only the first N of the questions that --passages gives."""
    corpus_columns: dict[str, str] | None = None
    """The names of the corpus's image and caption columns, if mogr does not recognise them."""
    encoder: str = "sentence-transformers/all-mpnet-base-v2"
    """The hub id or folder of the sentence-transformers model that finds the nearest captions."""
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
