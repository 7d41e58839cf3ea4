"""The built-in pool, which `--data drawn` names: questions on shapes, charts, signs and documents that mogr draws.

Each picture has two or three vision items, which it alone answers, and one text item, which only an invented fact in
the caption answers. All the items on a picture share a split.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import Any

from mogr.data.captions import SPLIT_CYCLE, adversarial_caption
from mogr.data.drawn import charts, documents, shapes, signs
from mogr.data.drawn.drawing import Drawing
from mogr.data.drawn.facts import draw_fact, idle_caption
from mogr.data.drawn.question import OPTION_COUNT, Difficulty, Question, Scene
from mogr.data.image import Image
from mogr.data.item import Item, Label
from mogr.errors import MogrError

SCENES: dict[str, dict[Difficulty, Callable[[Random], Scene]]] = {
    "shapes": {"easy": shapes.pair, "medium": shapes.handful, "hard": shapes.crowd},
    "charts": {"easy": charts.bold, "medium": charts.gridded, "hard": charts.close},
    "signs": {
        "easy": signs.board,
        "medium": partial(signs.signpost, boards=4),
        "hard": partial(signs.signpost, boards=11),
    },
    "documents": {
        "easy": documents.ticket,
        "medium": partial(documents.receipt, lines=5, size=34),
        "hard": partial(documents.receipt, lines=16, size=15),
    },
}
# Pictures step through these two cycles, the domains and the splits. The four lengths are coprime,
# so every combination comes up in proportion.
DIFFICULTY_CYCLE: tuple[Difficulty, ...] = ("easy", "medium", "easy", "hard", "medium", "easy", "hard")
VISION_ITEMS_CYCLE = (2, 2, 3)


SUBSETS: dict[str, tuple[int, tuple[Difficulty, ...]]] = {
    "small": (420, ("easy",)),  # On harder questions a small model only guesses, and its flips are noise.
    "large": (3400, DIFFICULTY_CYCLE),
}
"""The size and the mix of each ready-made pool."""


def draw_pool(size: int, seed: int = 0, difficulties: Sequence[Difficulty] = DIFFICULTY_CYCLE) -> list[Item]:
    """Return items on drawn pictures, with their captions and splits. A picture is painted only when it is read.

    Args:
        size: The number of items. A smaller pool is the beginning of a larger one with the same other arguments.
        seed: The seed of the pictures and the questions. `--data drawn` uses 0.
        difficulties: The levels that the pictures cycle through, each `easy`, `medium` or `hard`.
    """
    if size < 1:
        raise MogrError(f"the drawn pool needs a size of at least 1, not {size}")
    return list(islice(_endless_pool(seed, difficulties), size))


def draw_text_items(items: Sequence[Item], count: int, seed: int = 0) -> list[Item]:
    """Return new text items, each of which asks about an invented fact beside an irrelevant image or video.

    Args:
        items: The items whose media are reused. A new item is in the split of the one that its media came from.
        count: The number of text items to make.
        seed: The seed of the facts and of the choice of media.
    """
    if count < 1:
        return []
    rng = Random(f"supplied/{seed}")
    candidates = [item for item in items if item.media]
    if not candidates:
        raise MogrError("text items are laid beside images or videos, and no item has either")
    # Even steps through the items in order of split give each split its share.
    candidates.sort(key=lambda item: (item.split or "", rng.random()))
    chosen = [candidates[(2 * step + 1) * len(candidates) // (2 * count)] for step in range(count)]
    rng.shuffle(chosen)
    marker = "+text"
    while any(marker in item.uid for item in items):
        marker += "+"
    writer = _ItemWriter(rng)
    return [
        writer.text_item(
            item.split,
            difficulty,
            uid=f"{item.uid}{marker}{index}",
            images=item.images,
            video=item.video,
            domain="supplied-text",
            origin=item.origin,
        )
        for index, (item, difficulty) in enumerate(zip(chosen, cycle(DIFFICULTY_CYCLE)))
    ]


def _endless_pool(seed: int, difficulties: Sequence[Difficulty]) -> Iterator[Item]:
    rng = Random(f"drawn/{seed}")
    writer = _ItemWriter(rng)
    seen: set[Drawing] = set()
    mix = "".join(level[0] for level in difficulties)  # Images are told apart by name.
    plan = zip(cycle(SCENES), cycle(SPLIT_CYCLE), cycle(difficulties), cycle(VISION_ITEMS_CYCLE))
    for domain, split, difficulty, vision_items in plan:
        marks, questions = SCENES[domain][difficulty](rng)
        drawing = Drawing(tuple(marks), paper=(rng.randint(243, 255), rng.randint(243, 255), rng.randint(243, 255)))
        if drawing in seen:
            continue
        name = f"drawn-{seed}-{len(seen):05}"
        seen.add(drawing)
        shared = {"image": Image(f"{name}-{mix}", fetch=drawing.png), "domain": domain}
        for index, question in enumerate(rng.sample(questions, vision_items)):
            yield writer.vision_item(question, split, difficulty, uid=f"{name}-v{index}", **shared)
        yield writer.text_item(split, difficulty, uid=f"{name}-t", **shared)


class _ItemWriter:
    """Writes captions, and deals answer positions so that they stay level within each split and label."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.positions: dict[tuple[str | None, Label], list[int]] = defaultdict(list)

    def vision_item(self, question: Question, split: str, difficulty: Difficulty, **fields: Any) -> Item:
        caption = idle_caption(self.rng.choice(question.wrong), split, self.rng)
        adv_caption = adversarial_caption(self.rng.choice(question.wrong), split, self.rng)
        return self._item(question, "vision", split, difficulty, caption=caption, adv_caption=adv_caption, **fields)

    def text_item(self, split: str | None, difficulty: Difficulty, **fields: Any) -> Item:
        question, caption = draw_fact(self.rng, split, difficulty)
        return self._item(question, "text", split, difficulty, caption=caption, **fields)

    def _item(self, question: Question, label: Label, split: str | None, difficulty: Difficulty, **fields: Any) -> Item:
        deck = self.positions[split, label]
        if not deck:
            deck += self.rng.sample(range(OPTION_COUNT), OPTION_COUNT)
        position = deck.pop()
        # A caption names the first wrong options, which must not give away where the answer is.
        options = self.rng.sample(question.wrong, len(question.wrong))
        options.insert(position, question.answer)
        return Item(
            question=question.text,
            options=tuple(options),
            correct_index=position,
            label=label,
            split=split,
            extra={"difficulty": difficulty, "task": question.task, "caption_source": "mogr"},
            **fields,
        )
