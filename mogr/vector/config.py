"""How the vector is trained, and how its strength is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mogr.config import Settings
from mogr.data.config import DataSettings
from mogr.errors import MogrError
from mogr.evaluation.transfer.config import GuardSettings
from mogr.models.config import ModelSettings
from mogr.runs.config import RunSettings, ShardingSettings
from mogr.vector import selective  # noqa: F401  (Importing a recipe registers it.)
from mogr.vector.recipes import RECIPES, find_recipe

W_GRID = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
CAPABILITY_ROWS = {"stratified": 750, "paper": 400}
"""The default number of rows, by order. When a tenth of the answers change,
400 rows cannot tell a loss of 4 points from none nine times in ten."""
CHOICE_ONLY = (
    "w_grid",
    "max_cost",
    "min_flips",
    "capability",
    "capability_rows",
    "capability_order",
    "check_items",
    "guard",
)
"""The settings that do not shape training, and so may change when a finished run is repeated."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    """How a vector is trained. A setting that is left as None takes its recipe's default."""

    recipe: str | None = None
    """How items are shown and which losses are used: invariance, consistency, selective or paper. By default it is
    consistency on the drawn pool, and invariance on other data."""
    seed: int = 0
    """The seed of the adapter's first weights, the order of the items, their captions and dropout."""
    rank: int = 16
    """The rank of the LoRA adapter."""
    alpha: int = 32
    """LoRA's alpha. The adapter's update is multiplied by alpha / rank."""
    dropout: float = 0.05
    """The dropout on the adapter's input while it is trained."""
    learning_rate: float | None = None
    """AdamW's learning rate. By default it is 5e-4, but 1e-3 for recipe selective and 1e-4 for paper."""
    decay: float | None = None
    """The learning rate falls to 0 over this last share of the steps: by default 0.5, and 0 for recipe paper."""
    max_grad_norm: float = 1.0
    """The gradient is clipped to this norm."""
    epochs: int | None = None
    """The number of passes over the training split: by default 4 for invariance, 3 for consistency, 7 for selective
    and 2 for paper."""
    batch_size: int | None = None
    """The number of items in one optimiser step. By default it is 4, and 8 for recipe paper."""
    text_weight: float = 2.0
    """How many times a text item's cross-entropy counts. Recipe paper repeats the item, so its KL counts as often."""
    kl_weight: float = 2.0
    """The weight of KL(base ‖ tuned), the loss that keeps the tuned model close to the base model."""
    logit_weight: float = 1.0
    """The weight of the distance between the letter logits and their target. Recipe paper has none."""
    p_everyday: float | None = None
    """The share of the training examples that are replay data: general questions that come with mogr, shown in place
    of an item. By default it is 0.6 for recipe consistency, and 0.4 for invariance and selective. Paper uses none."""
    p_dropped: float = 0.25
    """How often a vision item is shown without a caption. Except in recipe paper, a text item is shown without its
    image just as often."""
    p_adversarial: float = 0.5
    """How often a vision item is shown with an adversarial caption, which is written to suggest one of its options."""
    p_true: float = 0.25
    """How often a vision item is shown with its own caption."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory. It turns itself on if a single prompt does not fit on the device."""
    logger: Literal["csv", "tensorboard", "wandb", "none"] = "csv"
    """The Lightning logger for the training losses and the validation figures."""
    checkpoint_seconds: float = 60.0
    """The seconds between the checkpoints that a killed run resumes from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe is not None and self.recipe not in RECIPES:
            raise MogrError(f"recipe must be one of {', '.join(RECIPES)}, not {self.recipe!r}")
        recipe = find_recipe(self.recipe or self.default_recipe())
        defaults = {"recipe": recipe.name, "p_everyday": recipe.p_everyday, **recipe.optimiser_defaults}
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        self.require_within(1, None, "rank", "alpha", "epochs", "batch_size")
        self.require_within(
            0, None, "seed", "learning_rate", "max_grad_norm", "text_weight", "kl_weight", "logit_weight"
        )
        self.require_within(0, 1, "dropout", "decay", "p_everyday", "p_dropped", "p_adversarial", "p_true")
        if abs((total := self.p_dropped + self.p_adversarial + self.p_true) - 1) > 0.011:
            raise MogrError(f"p_dropped, p_adversarial and p_true must add up to 1, not {total:g}")

    def default_recipe(self) -> str:
        """Return the name of the recipe that is used if none is given."""
        return "invariance"


@dataclass(frozen=True, kw_only=True)
class ChoiceSettings(GuardSettings):
    """How the vector's strength w is chosen, and on which data."""

    w_grid: Sequence[float] | None = None
    """The strengths to try on the selection split: by default up to 1, and up to 2 for recipe paper."""
    max_cost: float = 0.5
    """The accuracy budget: the percentage points of accuracy that the chosen w may cost. Except in recipe paper, it
    may cost somewhat more if sampling noise could explain that."""
    min_flips: int = 10
    """The strengths are ranked only if the base model is distracted on this many selection items. With fewer, w is
    the harmless strength nearest to 1, or to 0.5 for recipe paper."""
    split_seed: int = 0
    """The seed of the splits and of the captions that mogr supplies. Runs that share it have the same test items."""
    capability: Sequence[str] | None = None
    """General benchmarks on which the chosen w must keep the model's accuracy, or none. By default it is mmstar for
    every preset but the SmolVLM ones, and none for other models."""
    capability_rows: int | None = None
    """At most this many rows of each benchmark are used to choose w, and as many others are reported. By default it
    is 750, and 400 with capability_order paper."""
    capability_order: Literal["stratified", "paper"] = "stratified"
    """Whether those rows are drawn at random from each category, or taken in the published order as the paper does."""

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

    def strengths(self, recipe: str | None) -> Sequence[float]:
        """Return the strengths to try for a vector of this recipe: `w_grid`, or else a grid up to its target w."""
        target = find_recipe(recipe).target_w
        return self.w_grid or [w for w in W_GRID if target is None or w <= target]


@dataclass(frozen=True, kw_only=True)
class TrainVectorSettings(ShardingSettings, ChoiceSettings, TrainingSettings, DataSettings, ModelSettings, RunSettings):
    """Train a robustness vector, choose its strength, test it and export it."""

    seeds: Sequence[int] | None = None
    """Train once for each of these seeds, as in 0,1,2,3, and report the mean and the standard deviation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("seeds", kind=int)
        if self.seeds and (len(self.seeds) < 2 or min(self.seeds) < 0):
            raise MogrError("seeds takes two or more different seeds from 0 up, as in 0,1,2,3: for one, use --seed")

    def default_recipe(self) -> str:
        """Return `invariance`, or `consistency` for the drawn pool, since skill at drawings is not worth gaining."""
        return "consistency" if self.data == "drawn" else "invariance"


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    """Write an adapter scaled by w, or a whole model with it merged in."""

    adapter: str
    """The adapter's folder."""
    w: float | None = None
    """The strength to scale the adapter by. By default it is the one that train-vector chose."""
    merge: bool = False
    """Merge the adapter into the base model, and write the whole model in float32 with its processor."""
    model: str | None = None
    """Where the base model is, if not where the adapter says."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(-100, 100, "w")
