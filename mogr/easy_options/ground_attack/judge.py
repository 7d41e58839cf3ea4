"""The judge, which looks at the image and drops the new options that may be right answers too.

It is asked the item's own question, with the new option beside two known wrong ones and "none of these". An option's
*margin* is its logit minus the highest of the others. The right answer is put to the judge in the same way, as a
*planted* second answer, which shows whether the judge can answer that question at all.

The second answers that a judge misses are mostly things that it does not see, so a lower margin is hardly safer. Fewer
new options are. An item gets as few as it can if the judge cannot answer it, or if it is like "Which of these is in the
picture?", to which many texts are right. It gets none if both hold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mogr.data.item import Item
from mogr.data.wording import asks_among_the_options, is_about_other_options
from mogr.easy_options.ground_attack.candidates import JUDGED_RIGHT, NO_VERDICT, UNANSWERED, Candidates
from mogr.easy_options.ground_attack.judge_model import JudgeModel
from mogr.easy_options.heuristics import wrong_options

NONE_OF_THESE = "none of these"
KNOWN_WRONG = 2

Select = Callable[[Sequence[Candidates]], Mapping[str, Sequence[str]]]
"""Returns the wrong options that a selector chooses, by uid. An item with too few candidates is left out."""


@dataclass
class Verdicts:
    """The judge's margins on one item. None stands for a reply that could not be read."""

    item: Item
    margins: dict[str, float | None] = field(default_factory=dict)
    """The margins of the new options, and of the two controls: the planted answer and a known wrong option."""

    @property
    def planted(self) -> float | None:
        """The margin of the right answer."""
        return self.margins.get(self.item.answer)

    @property
    def known_wrong(self) -> float | None:
        """The margin of one of the item's own wrong options, if it has one to spare."""
        return next((self.margins.get(text) for text in _known_wrong(self.item)[KNOWN_WRONG:]), None)

    @property
    def new(self) -> dict[str, float | None]:
        """The margins of the new options alone."""
        return {text: margin for text, margin in self.margins.items() if text not in self.item.options}

    @property
    def is_answered(self) -> bool:
        """Whether the judge picks the right answer when that is offered."""
        return self.planted is not None and self.planted > 0

    @property
    def risks(self) -> int:
        """How many of the two reasons for care hold: the judge cannot answer, and many texts may be right."""
        return (not self.is_answered) + asks_among_the_options(self.item.question)

    def limit(self, margin: float) -> float:
        """Return the margin that a new option must stay under, given the setting `judge_margin`.

        Any plausible option beats two easy ones. So where there is no reason for care, it is enough that an option is
        nearer to those than to the planted answer.
        """
        return (0 if self.risks else (self.planted or 0) / 2) - margin

    def passes(self, text: str, margin: float) -> bool:
        """Return whether a text is one of the item's own wrong options, or has been judged and found wrong."""
        found = self.margins.get(text)
        return text in wrong_options(self.item) or (found is not None and found < self.limit(margin))


def judge_wanted(
    candidates: Sequence[Candidates], model: JudgeModel, select: Select, rounds: int, margin: float
) -> tuple[list[Candidates], list[Verdicts]]:
    """Judge the options that the selector wants, and let it choose again for each item that loses one.

    Args:
        candidates: Each item's candidates. They are left as they are.
        model: The judge.
        select: The selector.
        rounds: The most times that an item's choice is judged.
        margin: How far below its usual limit a new option's margin must lie.

    Returns:
        For each item, only those candidates that are safe, and the judge's margins.
    """
    left = [replace(each, dropped=dict(each.dropped)) for each in candidates]
    verdicts = [Verdicts(each.item) for each in candidates]
    offered, sizes = list(left), dict[str, int]()
    for number in range(1, rounds + 1):
        chosen = select(offered)
        sizes |= {uid: len(texts) for uid, texts in chosen.items()}
        wanted = [chosen.get(each.item.uid, ()) for each in left]
        if not _judge(verdicts, wanted, model, f"Judging, round {number}"):
            break
        for at, (each, own, texts) in enumerate(zip(left, verdicts, wanted, strict=True)):
            fallen = [text for text in texts if not own.passes(text, margin)]
            for text in fallen:
                each.drop([text], NO_VERDICT if own.margins[text] is None else JUDGED_RIGHT)
            if own.margins and own.risks == 2:
                each.drop([text for text in each.texts if text not in each.item.options], UNANSWERED)
            # An item that is settled is offered only what has passed, so that the selector asks for no more checks.
            safe = _safe(each, own, len(texts), margin)
            if texts and set(texts) <= set(each.texts):
                offered[at] = replace(each, texts=list(texts))
            elif own.risks and len(safe.texts) >= len(texts) and set(safe.texts) & set(own.new):
                offered[at] = safe
            else:
                offered[at] = each
    pairs = zip(left, verdicts, strict=True)
    return [_safe(each, own, sizes.get(each.item.uid, 0), margin) for each, own in pairs], verdicts


def judge_question(item: Item, text: str) -> Item:
    """Return the item as the judge is asked it about one text, which is its right option.

    The text comes late, so that the questions about one item share most of their tokens.
    """
    known = _known_wrong(item)[:KNOWN_WRONG]
    return replace(item, options=(*known, text, NONE_OF_THESE), correct_index=len(known))


def _safe(candidates: Candidates, verdicts: Verdicts, m: int, margin: float) -> Candidates:
    """The candidates that pass. Where many texts may be right, the selector is left only the safest new one."""
    texts = [text for text in candidates.texts if verdicts.passes(text, margin)]
    if not verdicts.risks:
        return replace(candidates, texts=texts)
    new = verdicts.new
    safe = replace(candidates, texts=sorted(texts, key=lambda text: new.get(text, np.inf) or 0), few_new=True)
    return safe.with_few_new(m) if asks_among_the_options(candidates.item.question) else safe


def _judge(verdicts: Sequence[Verdicts], wanted: Sequence[Sequence[str]], model: JudgeModel, task: str) -> bool:
    """Add the margins that are missing, and return whether any was."""
    asked = []
    for own, texts in zip(verdicts, wanted, strict=True):
        item = own.item
        if new := [text for text in texts if text not in item.options]:
            controls = [item.answer, *_known_wrong(item)[KNOWN_WRONG : KNOWN_WRONG + 1]]
            asked += [(own, judge_question(item, text)) for text in (*controls, *new) if text not in own.margins]
    for (own, question), logits in zip(asked, model.logits([(each, "v") for _, each in asked], task), strict=True):
        at = question.correct_index
        own.margins[question.answer] = None if logits is None else float(logits[at] - np.delete(logits, at).max())
    return bool(asked)


def _known_wrong(item: Item) -> list[str]:
    """An option such as 'none of the above' is no longer wrong once the answer is taken away."""
    return [text for text in dict.fromkeys(wrong_options(item)) if not is_about_other_options(text)]
