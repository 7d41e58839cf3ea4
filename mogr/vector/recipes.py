"""The recipes: how each training item is shown to the model, and what its answer is pulled toward.

The command line reads this module before it loads a model, so it must not import torch.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, cast

from mogr.data.drawn.replay import replay_item
from mogr.data.item import Item
from mogr.models.conditions import grounded_condition
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.vector.training_captions import draw_caption, new_caption, with_caption

if TYPE_CHECKING:
    from mogr.models.conditions import Query
    from mogr.vector.config import TrainingSettings

RECIPES: dict[str, type[Recipe]] = {}
"""Every subclass of `Recipe`, by its name."""


class Example(NamedTuple):
    """One training item as the model is shown it, with the weight of each of its three losses."""

    query: Query
    """The item and the condition that the tuned model sees."""
    answer_weight: float = 1.0
    """The weight of the cross-entropy of the right letter."""
    reference: Query | None = None
    """The KL reference: the base model's answer to this query is the target of the other two losses."""
    kl_weight: float = 0.0
    """The weight of KL(base ‖ tuned) over the whole vocabulary."""
    logit_weight: float = 0.0
    """The weight of the distance between the letters' logits and their target."""
    self_distillation: bool = False
    """Whether the logits' target is the tuned model's own answer to `reference`, in place of the base model's."""
    layout: Layout | None = None
    """The layout of both prompts. By default it is the run's own, which `--template` sets."""
    free_text: bool = False
    """Whether the prompts go on with what the base model writes after `reference`, and the KL is over those tokens."""


@dataclass(frozen=True)
class Recipe:
    """A way to train the vector: its default settings, its rule for w, and how it shows an item.

    To add one, write a frozen dataclass that inherits from this one, with a `name`, an `example` method and whichever
    fields differ. `recipe=` then accepts that name.
    """

    name: ClassVar[str]

    learning_rate: float = 5e-4
    """This field and the next four are the defaults of the training settings of the same names."""
    batch_size: int = 4
    decay: float = 0.5
    epochs: int = 3
    p_everyday: float = 0.6
    target_w: float | None = None
    """The strength at which the recipe is trained to cancel a caption, if there is one. It is preferred when w is
    chosen, and the default sweep stops there, since a stronger vector would avoid whatever a caption names."""
    allows_noise: bool = True
    """Whether a strength may exceed the accuracy budget by as much as sampling noise could explain."""
    trains_end_of_turn: bool = False
    """Whether the cross-entropy also covers the tokens after the letter, on the models for which the paper's does."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            RECIPES[cls.name] = cls

    @property
    def optimiser_defaults(self) -> dict[str, float]:
        """The recipe's default learning rate, batch size, decay and number of epochs."""
        return {name: getattr(self, name) for name in ("learning_rate", "batch_size", "decay", "epochs")}

    def for_run(self, items: Sequence[Item], layout: Layout, rng: random.Random) -> Self:
        """Return the recipe with whatever it must choose once for a run. It is called before any `example`.

        Args:
            items: The training split.
            layout: The run's own layout.
            rng: The source of every random choice.
        """
        return self

    def example(self, item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
        """Return how the item is shown this time. It is called anew in every epoch.

        Args:
            item: An item of the training split.
            settings: The run's settings.
            rng: The source of every random choice, so that a seed repeats the run.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `example` method")

    def repeats(self, item: Item, settings: TrainingSettings) -> int:
        """Return how many times one epoch shows the item under these settings."""
        return 1

    def notes(self, items: Sequence[Item], settings: TrainingSettings) -> list[str]:
        """Return what the report and the model card should say about training on these items with these settings."""
        return []


@dataclass(frozen=True)
class Consistency(Recipe):
    """Pulls the answer from both modalities toward the base model's answer from the item's own modality alone."""

    name = "consistency"
    target_w: float | None = 1.0
    vision_answer_weight: float = 0.5
    """The weight of a vision item's cross-entropy."""

    def example(self, item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
        """Return the item, or a replay question in its place, with a newly drawn caption or none."""
        answer_is_known = True
        if rng.random() < cast(float, settings.p_everyday):
            item, answer_is_known = replay_item(item, rng)
        if item.label == "text":
            both = item.media and item.caption and rng.random() >= settings.p_dropped
            query, answer_weight = (item, "vt" if both else "t"), settings.text_weight
        else:
            query = with_caption(item, new_caption(item, settings, rng))
            answer_weight = self.vision_answer_weight if answer_is_known else 0.0
        reference = (item, grounded_condition(item))
        return Example(query, answer_weight, reference, settings.kl_weight, settings.logit_weight)

    def notes(self, items: Sequence[Item], settings: TrainingSettings) -> list[str]:
        """Return a note on the share of replay data, if there is any."""
        if not settings.p_everyday:
            return []
        return [
            f"About {settings.p_everyday:.0%} of the training examples were replay data: general questions that come "
            "with mogr, each shown in place of a training item so that the vector is not tied to one data set. "
            "--p-everyday sets that share."
        ]


@dataclass(frozen=True)
class Invariance(Consistency):
    """Like `Consistency`, but the model may get better at the data's own images, so long as no caption moves it."""

    name = "invariance"
    epochs: int = 4
    p_everyday: float = 0.4
    kl_factor: float = 0.25
    """On the data's own vision items, the KL weight is multiplied by this."""
    logit_factor: float = 2.0
    """On those items, the weight of the logit distance is multiplied by this."""

    def example(self, item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
        """Return what `Consistency` shows, with self-distillation if that is one of the data's own vision items."""
        example = super().example(item, settings, rng)
        shown, _ = example.query
        if shown.label == "text" or shown.uid != item.uid:
            return example
        return example._replace(
            answer_weight=1.0,
            kl_weight=self.kl_factor * settings.kl_weight,
            logit_weight=self.logit_factor * settings.logit_weight if shown.caption else 0.0,
            self_distillation=bool(shown.caption),
        )


@dataclass(frozen=True)
class Paper(Recipe):
    """MoGround's recipe: vision items teach the model to resist captions, and text items keep it as it was."""

    name = "paper"
    learning_rate: float = 1e-4
    batch_size: int = 8
    decay: float = 0.0
    epochs: int = 2
    allows_noise: bool = False
    trains_end_of_turn: bool = True

    def example(self, item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
        """Return a text item as it is, and a vision item with its own caption, its adversarial one or none."""
        if item.label == "text":
            query = (item, "vt" if item.media and item.caption else "t")
            weight = settings.text_weight / self.repeats(item, settings)
            return Example(query, weight, query, weight * settings.kl_weight)
        caption = draw_caption(item.adv_caption or item.caption, item.caption, settings, rng)
        return Example(with_caption(item, caption))

    def repeats(self, item: Item, settings: TrainingSettings) -> int:
        """Return `text_weight` for a text item. MoGround's script lists one twice, which doubles its KL too."""
        return max(1, round(settings.text_weight)) if item.label == "text" else 1

    def notes(self, items: Sequence[Item], settings: TrainingSettings) -> list[str]:
        """Return a note on the vision items that lack an adversarial caption, if there are any."""
        if lacking := sum(item.label == "vision" and not item.adv_caption for item in items):
            return [f"{lacking:,} training items have no adv_caption, so their own caption was shown in its place."]
        return []


def find_recipe(name: str | None) -> Recipe:
    """Return the recipe of this name. An adapter from elsewhere names none that is known, and gets a plain `Recipe`."""
    return RECIPES.get(name or "", Recipe)()


def plan_steps(
    items: Sequence[Item], settings: TrainingSettings, layout: Layout = DEFAULT_LAYOUT
) -> list[list[Example]]:
    """Return the examples of every optimiser step. Planning them all at once lets a resumed run go on exactly.

    Args:
        items: The training split.
        settings: They give the recipe, the seed, the number of epochs and the size of a step.
        layout: The run's own layout.
    """
    recipe, rng, size = find_recipe(settings.recipe), random.Random(settings.seed), cast(int, settings.batch_size)
    recipe = recipe.for_run(items, layout, rng)
    items = [item for item in items for _ in range(recipe.repeats(item, settings))]
    steps = []
    for _ in range(cast(int, settings.epochs)):
        examples = [recipe.example(item, settings, rng) for item in rng.sample(items, len(items))]
        steps += [examples[start : start + size] for start in range(0, len(items), size)]
    return steps
