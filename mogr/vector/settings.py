"""How the vector is trained, and how its strength is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mogr.errors import MogrError
from mogr.settings import Settings

LEARNING_RATES = {"paper": 1e-4, "consistency": 5e-4}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    recipe: Literal["paper", "consistency"] = "paper"
    """What the model is shown and what it is pulled toward."""
    seed: int = 0
    """Seeds the adapter, the order of the items, their captions and dropout."""
    rank: int = 16
    """LoRA rank."""
    alpha: int = 32
    """LoRA alpha."""
    dropout: float = 0.05
    """LoRA dropout."""
    learning_rate: float | None = None
    """AdamW's constant rate: by default 1e-4 for paper and 5e-4 for consistency."""
    max_grad_norm: float = 1.0
    """The gradient is clipped to this norm."""
    epochs: int = 2
    """Passes over the training split."""
    batch_size: int = 8
    """Items in one optimiser step, however many forward passes they take."""
    text_weight: float = 2.0
    """How many times a text item's cross-entropy counts, in recipe paper."""
    kl_weight: float = 2.0
    """The weight of KL(base ‖ tuned)."""
    p_dropped: float = 0.25
    """How often a vision item is shown without a caption."""
    p_adversarial: float = 0.5
    """How often a vision item is shown with its adversarial caption."""
    p_true: float = 0.25
    """How often a vision item is shown with its own caption."""
    gradient_checkpointing: bool = False
    """Trade time for memory. It turns itself on if the device runs out."""
    logger: Literal["csv", "tensorboard", "wandb", "none"] = "csv"
    """The Lightning logger for the losses."""
    checkpoint_seconds: float = 60.0
    """The time between the checkpoints that a killed run resumes from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate is None:
            object.__setattr__(self, "learning_rate", LEARNING_RATES[self.recipe])
        self.require_within(1, None, "rank", "alpha", "epochs", "batch_size")
        self.require_within(0, None, "seed", "learning_rate", "max_grad_norm", "text_weight", "kl_weight")
        self.require_within(0, 1, "dropout", "p_dropped", "p_adversarial", "p_true")
        if abs((total := self.p_dropped + self.p_adversarial + self.p_true) - 1) > 0.011:
            raise MogrError(f"p_dropped, p_adversarial and p_true must add up to 1, not {total:g}")


@dataclass(frozen=True, kw_only=True)
class ChoiceSettings(Settings):
    w_grid: Sequence[float] = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
    """The strengths to try on the selection split."""
    max_cost: float = 0.5
    """The points of accuracy that the chosen w may cost."""
    min_flips: int = 10
    """With fewer flips on the selection split, w is not chosen but set to 0.5."""
    split_seed: int = 0
    """Seeds the splits and the supplied captions. Runs that share it are tested on the same items."""
    capability: Sequence[str] | None = None
    """Benchmarks that guard the choice of w, or none. By default mmstar for the seven large presets."""
    capability_rows: int = 400
    """The most rows of each benchmark in the selection slice, and in the report slice."""
    capability_order: Literal["stratified", "paper"] = "stratified"
    """Slice each benchmark at random within its categories, or in its published order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("capability")
        self.accept_commas("w_grid", kind=float)
        self.require_within(0, None, "max_cost", "split_seed")
        self.require_within(1, None, "min_flips", "capability_rows")
        grid = {0.0, *self.w_grid}
        if len(grid) < 2 or not all(abs(w) <= 100 for w in grid):
            raise MogrError(f"w_grid must hold numbers from -100 to 100, one of them not 0, and is {self.w_grid}")
        object.__setattr__(self, "w_grid", sorted(grid))
