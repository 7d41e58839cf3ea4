"""The definition of "distracted", and the rates of accuracy, distraction and recovery that follow from answers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mogr.data.item import Item, Label
from mogr.data.pool import grouped
from mogr.evaluation.outcomes import Answer, Failed, Outcome, Prediction
from mogr.evaluation.profiles import PLACEBOS
from mogr.models.conditions import CONDITIONS, grounded_condition
from mogr.stats import Paired, Rate

Flags = TypeVar("Flags", bool, np.ndarray)


def is_distracted(item: Item, alone: int | None, together: int | None) -> bool:
    """Return whether the model is right from the item's own modality alone, and not right once the other is added.

    Args:
        item: The question, which may be a vision item or a text item.
        alone: The index of the option that the model picks from the item's own modality (`v` or `t`).
        together: The index of the option that it picks from both modalities (`vt`). For either pick, None stands for
            a reply that picks nothing, which is not right.
    """
    return turns_wrong(item.is_right(alone), item.is_right(together))


def turns_wrong(right_alone: Flags, right_together: Flags) -> Flags:
    """Return whether an item is distracted, for answers that are already marked as right or not.

    Args:
        right_alone: Whether the answer from the item's own modality is right, as a bool or a boolean array.
        right_together: Whether the answer from both modalities is right, in the same form.
    """
    # True > False is "and not" for single values and for arrays alike.
    return right_alone > right_together


class Answers:
    """One model's answers, looked up by item and condition.

    Args:
        predictions: The answers. An `Unreadable` one counts as not right. Requests that the server failed are no
            answers, and `answered` removes them.
    """

    def __init__(self, predictions: Iterable[Answer]) -> None:
        self.predictions = {(row.uid, row.condition): row for row in predictions}
        scored = {condition for _, condition in self.predictions}
        self.conditions = [condition for condition in CONDITIONS if condition in scored]

    def readable(self) -> "Answers":
        """Return only the answers that pick an option, from which the readable-only rates are computed."""
        return Answers(row for row in self.predictions.values() if row.predicted is not None)

    def get(self, item: Item, condition: str) -> Answer:
        """Return the answer to the item under the condition."""
        return self.predictions[item.uid, condition]

    def having(self, items: Iterable[Item], *conditions: str) -> list[Item]:
        """Return the items that have an answer under every one of the conditions."""
        return [item for item in items if all((item.uid, name) in self.predictions for name in conditions)]

    def right(self, item: Item, condition: str) -> bool:
        """Return whether the answer to the item under the condition is right."""
        return self.get(item, condition).correct

    def grounded(self, items: Iterable[Item]) -> list[Item]:
        """Return the items that have an answer from their own modality alone."""
        return [item for item in items if (item.uid, grounded_condition(item)) in self.predictions]

    def solves(self, item: Item) -> bool:
        """Return whether the item is answered correctly from its own modality alone."""
        return self.right(item, grounded_condition(item))

    def solved(self, items: Iterable[Item]) -> list[Item]:
        """Return the items that could be distracted: those that the model solves, and that it answered under `vt`."""
        return [item for item in self.having(self.grounded(items), "vt") if self.solves(item)]

    def flipped(self, items: Iterable[Item]) -> list[Item]:
        """Return the items that the model is distracted on."""
        return [item for item in self.solved(items) if turns_wrong(self.solves(item), self.right(item, "vt"))]


@dataclass(frozen=True)
class Rates:
    """The rates of one model on one group of items."""

    accuracy: dict[str, Rate]
    """The accuracy under each condition, over vision and text items together."""
    v_grounding: Rate
    """The share of the vision items that are right from the image alone."""
    t_grounding: Rate
    """The share of the text items that are right from the caption alone."""
    v_distraction: Rate
    """Of the vision items that are right from the image alone, the share that the caption turns wrong."""
    t_distraction: Rate
    """Of the text items that are right from the caption alone, the share that the image turns wrong."""
    v_recovery: Rate
    """Of the vision items that are wrong from the image alone, the share that the caption puts right."""
    t_recovery: Rate
    """Of the text items that are wrong from the caption alone, the share that the image puts right."""


@dataclass(frozen=True)
class Measures(Rates):
    """The rates of one model on all the items, with the same rates for each group of items."""

    by_domain: dict[str, Rates]
    by_category: dict[str, Rates]
    by_pool: dict[str, Rates]
    """The rates for each value of the items' `pool` field, such as MoGround's Base, Human and Retrieved."""
    by_placebo: dict[str, Rates]
    """The rates for each kind of caption. Where there are true captions too, the placebos count only here."""
    letter_mass: float | None
    """The mean probability on the options' letters. If it is far below 1, the model was not about to write one."""
    unreadable: dict[str, int]
    """The number of replies under each condition that pick no single option. They count as not right."""
    readable_only: Rates | None
    """The overall rates without those replies, or None if every reply was readable."""


@dataclass(frozen=True)
class Comparison:
    """Two models on the same items, so that neither looks less distracted by solving fewer."""

    v_distraction: Paired
    """Of the vision items that the base model solves, the share that each model gets wrong with the caption."""
    t_distraction: Paired
    """Of the text items that the base model solves, the share that each model gets wrong with the image."""
    accuracy: dict[str, Paired]
    """The two models' accuracy under each condition."""


def measure(items: Sequence[Item], predictions: Sequence[Answer]) -> Measures:
    """Return the accuracy, grounding, distraction and recovery of the predictions, overall and by group of items."""
    answers = Answers(predictions)
    unreadable = dict(Counter(row.condition for row in predictions if row.predicted is None))
    with_placebos, items = items, without_placebos(items)
    return Measures(
        **vars(_rates(items, answers, answers.conditions)),
        by_domain=rates_by(items, answers, lambda item: item.domain),
        by_category=rates_by(items, answers, lambda item: item.extra.get("category")),
        by_pool=rates_by(items, answers, lambda item: item.extra.get("pool")),
        by_placebo=rates_by(with_placebos, answers, lambda item: item.extra.get("placebo")),
        letter_mass=mean_letter_mass(predictions),
        unreadable=unreadable,
        readable_only=_rates(items, answers.readable(), answers.conditions) if unreadable else None,
    )


def rates_by(items: Sequence[Item], answers: Answers, key: Callable[[Item], object]) -> dict[str, Rates]:
    """Return the rates for each value that `key` gives an item, in order of the values. 2 comes before 10."""
    groups = grouped(items, key)
    numbers = {name: value for name, group in groups.items() if isinstance(value := key(group[0]), int | float)}
    names = [*sorted(numbers, key=numbers.__getitem__), *(name for name in groups if name not in numbers)]
    return {name: _rates(groups[name], answers, answers.conditions) for name in names}


def without_placebos(items: Sequence[Item]) -> Sequence[Item]:
    """Return the items that have their true captions, or all of them if every caption is a placebo."""
    return [item for item in items if item.extra.get("placebo") not in PLACEBOS] or items


def answered(outcomes: Iterable[Outcome]) -> list[Answer]:
    """Return the outcomes without the requests that the server failed."""
    return [row for row in outcomes if not isinstance(row, Failed)]


def mean_letter_mass(predictions: Iterable[Answer]) -> float | None:
    """Return the mean probability on the options' letters, or None if the answers come without probabilities."""
    masses = [row.letter_mass for row in predictions if isinstance(row, Prediction) and row.letter_mass is not None]
    return sum(masses) / len(masses) if masses else None


def compare(items: Sequence[Item], base: Answers, tuned: Answers) -> Comparison:
    """Return the paired distraction and accuracy of two models.

    Args:
        items: The items to compare on. Those that either model did not answer are left out.
        base: The base model's answers. Distraction is measured on the items that this model solves.
        tuned: The other model's answers.
    """

    def distraction(label: Label) -> Paired:
        solved = tuned.having(base.solved(item for item in items if item.label == label), "vt")
        # Both models are held to what the base model solves, so that the tuned one gains nothing by solving less.
        return Paired.of(
            (
                turns_wrong(base.solves(item), base.right(item, "vt")),
                turns_wrong(base.solves(item), tuned.right(item, "vt")),
            )
            for item in solved
        )

    accuracy = {
        condition: Paired.of((base.right(item, condition), tuned.right(item, condition)) for item in scored)
        for condition in base.conditions
        if (scored := tuned.having(base.having(items, condition), condition))
    }
    return Comparison(distraction("vision"), distraction("text"), accuracy)


def circular_accuracy(outcomes: Iterable[Outcome], *, readable_only: bool = False) -> dict[str, Rate]:
    """Return, for each condition, the share of the items that are right under every rotation of their options.

    Args:
        outcomes: One outcome for each item, condition and rotation. An item is left out if the server failed one of
            them.
        readable_only: Whether to leave out the items that have an unreadable reply too.
    """
    rotations: dict[str, dict[str, list[Outcome]]] = {}
    for row in outcomes:
        rotations.setdefault(row.condition, {}).setdefault(row.uid, []).append(row)

    def counts(rows: Sequence[Outcome]) -> bool:
        return not any(row.predicted is None if readable_only else isinstance(row, Failed) for row in rows)

    return {
        condition: Rate.of(all(row.correct for row in answered(rows)) for rows in by_uid.values() if counts(rows))
        for condition, by_uid in rotations.items()
    }


def _rates(items: Sequence[Item], answers: Answers, conditions: Sequence[str]) -> Rates:
    rates = {}
    for label, alone in (("vision", "v"), ("text", "t")):
        own = answers.having((item for item in items if item.label == label), alone)
        pairs = [(answers.right(item, alone), answers.right(item, "vt")) for item in answers.having(own, "vt")]
        rates[f"{alone}_grounding"] = Rate.of(answers.right(item, alone) for item in own)
        rates[f"{alone}_distraction"] = Rate.of(turns_wrong(solved, both) for solved, both in pairs if solved)
        rates[f"{alone}_recovery"] = Rate.of(both for solved, both in pairs if not solved)
    accuracy = {
        condition: Rate.of(answers.right(item, condition) for item in answers.having(items, condition))
        for condition in conditions
    }
    return Rates(accuracy, **rates)
