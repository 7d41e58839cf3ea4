"""The batches that `VectorDataModule` gives to `VectorModule`."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mogr.data.item import Item
from mogr.models.prompt import Prompt


class TrainingBatch(NamedTuple):
    """This process's examples of one optimiser step.

    A *position* is a place where the model predicts a token that is trained on. An example that is answered by a
    letter has one, and an example with a longer reply has one for each of its tokens.
    """

    size: int
    """The number of examples that all the processes have together."""
    prompts: list[Prompt]
    positions: list[range]
    """For each example, the rows that its positions have in the tensors below."""
    tokens: list[int]
    """Every token that is an option or an answer at some position."""
    is_option: Tensor
    """[positions, tokens]: the tokens that begin an option. The logit distance is over these."""
    is_answer: Tensor
    """[positions, tokens]: the tokens that are right. A word has several, since it may be capitalised or not."""
    references: Tensor
    """[positions, d]: the base model's state on the KL reference. It is far smaller than its distribution."""
    weights: Tensor
    """[positions, 3]: the weights of the cross-entropy, the KL and the logit distance."""
    caption_free: dict[int, Prompt] | None
    """The prompts without a caption for self-distillation, by first position. It is None if no process has one."""


class ValidationBatch(NamedTuple):
    """This process's share of some validation items."""

    items: Sequence[Item]
