"""The batches that `VectorDataModule` gives to `VectorModule`."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mogr.data.item import Item
from mogr.models.prompt import Prompt


class TrainingBatch(NamedTuple):
    """This process's examples of one optimiser step."""

    size: int
    """The number of examples that all the processes have together."""
    prompts: list[Prompt]
    answers: Tensor
    """[examples]: the right letter's token."""
    references: Tensor
    """[examples, d]: the base model's last state on the KL reference. It is far smaller than its distribution."""
    weights: Tensor
    """[examples, 3]: the weights of the cross-entropy, the KL and the logit distance."""
    caption_free: dict[int, Prompt] | None
    """For each example with self-distillation, its prompt without the caption. It is None if no process has one."""


class ValidationBatch(NamedTuple):
    """This process's share of some validation items."""

    items: Sequence[Item]
    prompts: list[Prompt]
    """Two for each item: first with its own modality alone, and then with both."""
