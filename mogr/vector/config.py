"""How the vector is trained, and how its strength is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mogr.config import Settings
from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.models.config import ModelSettings
from mogr.runs.config import RunSettings, ShardingSettings

RECIPE_DEFAULTS = {
    "paper": {"learning_rate": 1e-4, "batch_size": 8, "decay": 0.0, "epochs": 2},
    "consistency": {"learning_rate": 5e-4, "batch_size": 4, "decay": 0.5, "epochs": 3},
    "invariance": {"learning_rate": 5e-4, "batch_size": 4, "decay": 0.5, "epochs": 4},
}
W_GRID = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
AIMS: dict[str | None, float] = {"invariance": 1.0, "consistency": 1.0}
"""The w at which a recipe is trained to cancel a caption. Past it, the model would turn against what is named."""
CAPABILITY_ROWS = {"stratified": 750, "paper": 400}
"""When a tenth of the answers change, 400 rows cannot tell a loss of 4 points from none nine times in ten."""
CHOICE_ONLY = ("w_grid", "max_cost", "min_flips", "capability", "capability_rows", "capability_order")
"""The settings that do not shape training, and so may change when a finished run is repeated."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    recipe: Literal["invariance", "consistency", "paper"] | None = None
    """What the model is shown and pulled toward: by default consistency on the drawn pool, and else invariance."""
    seed: int = 0
    """Seeds the adapter, the order of the items, their captions and dropout."""
    rank: int = 16
    """LoRA rank."""
    alpha: int = 32
    """LoRA alpha."""
    dropout: float = 0.05
    """LoRA dropout."""
    learning_rate: float | None = None
    """AdamW's rate: by default 5e-4, and 1e-4 for recipe paper."""
    decay: float | None = None
    """The last share of the steps, over which the rate falls to 0: by default 0.5, and 0 for recipe paper."""
    max_grad_norm: float = 1.0
    """The gradient is clipped to this norm."""
    epochs: int | None = None
    """Passes over the training split: by default 4 for recipe invariance, 3 for consistency and 2 for paper."""
    batch_size: int | None = None
    """Items in one optimiser step, in however many passes: by default 4, and 8 for recipe paper."""
    text_weight: float = 2.0
    """How many times a text item's cross-entropy counts. Recipe paper repeats the item, so its KL counts as often."""
    kl_weight: float = 2.0
    """The weight of KL(base ‖ tuned)."""
    logit_weight: float = 1.0
    """The weight of the distance between the letter logits and their target. Recipe paper has none."""
    p_everyday: float | None = None
    """How often an everyday question stands in for an item: by default 0.4 in invariance and 0.6 in consistency."""
    p_dropped: float = 0.25
    """How often a vision item is shown without a caption, and, but for recipe paper, a text item without its image."""
    p_adversarial: float = 0.5
    """How often a vision item is shown with its adversarial caption."""
    p_true: float = 0.25
    """How often a vision item is shown with its own caption."""
    gradient_checkpointing: bool = False
    """Trade time for memory. It turns itself on if a single prompt does not fit on the device."""
    logger: Literal["csv", "tensorboard", "wandb", "none"] = "csv"
    """The Lightning logger for the losses."""
    checkpoint_seconds: float = 60.0
    """The time between the checkpoints that a killed run resumes from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        recipe = self.recipe or self.usual_recipe()
        everyday = 0.4 if recipe == "invariance" else 0.6
        for name, default in (RECIPE_DEFAULTS[recipe] | {"recipe": recipe, "p_everyday": everyday}).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        self.require_within(1, None, "rank", "alpha", "epochs", "batch_size")
        self.require_within(
            0, None, "seed", "learning_rate", "max_grad_norm", "text_weight", "kl_weight", "logit_weight"
        )
        self.require_within(0, 1, "dropout", "decay", "p_everyday", "p_dropped", "p_adversarial", "p_true")
        if abs((total := self.p_dropped + self.p_adversarial + self.p_true) - 1) > 0.011:
            raise MogrError(f"p_dropped, p_adversarial and p_true must add up to 1, not {total:g}")

    def usual_recipe(self) -> str:
        return "invariance"


@dataclass(frozen=True, kw_only=True)
class ChoiceSettings(Settings):
    w_grid: Sequence[float] | None = None
    """The strengths to try on the selection split: by default up to 1, and up to 2 for recipe paper."""
    max_cost: float = 0.5
    """The points of accuracy that the chosen w may cost. Every recipe but paper adds an allowance for noise."""
    min_flips: int = 10
    """With fewer flips on the selection split, w is the harmless strength nearest to 1, or to 0.5 for recipe paper."""
    split_seed: int = 0
    """Seeds the splits and the supplied captions. Runs that share it are tested on the same items."""
    capability: Sequence[str] | None = None
    """Benchmarks that guard the choice of w, or none. By default mmstar for the seven large presets."""
    capability_rows: int | None = None
    """The most rows of each benchmark that choose w, and that are reported: by default 750, and 400 in paper order."""
    capability_order: Literal["stratified", "paper"] = "stratified"
    """Slice each benchmark at random within its categories, or in its published order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("capability")
        if self.capability_rows is None:
            object.__setattr__(self, "capability_rows", CAPABILITY_ROWS[self.capability_order])
        self.accept_commas("w_grid", kind=float)
        self.require_within(0, None, "max_cost", "split_seed")
        self.require_within(1, None, "min_flips", "capability_rows")
        if self.w_grid is None:
            return
        grid = {0.0, *self.w_grid}
        if len(grid) < 2 or not all(abs(w) <= 100 for w in grid):
            raise MogrError(f"w_grid must hold numbers from -100 to 100, one of them not 0, and is {self.w_grid}")
        object.__setattr__(self, "w_grid", sorted(grid))

    def strengths(self, aim: float | None) -> Sequence[float]:
        return self.w_grid or [w for w in W_GRID if aim is None or w <= aim]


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
