"""Replay (regularisation) data: general questions that replace some training items.

They keep a robustness vector from learning only the words and pictures of one pool.
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any

from mogr.data.drawn.drawing import WHITE, Drawing, Symbol
from mogr.data.drawn.facts import draw_fact
from mogr.data.drawn.question import OPTION_COUNT, Question, ask, ask_any
from mogr.data.drawn.vocabulary import PALETTE
from mogr.data.image import Image
from mogr.data.item import Item

PICTURES = 24
"""How many different pictures of symbols there are."""
TEXT_SHARE = 0.5
"""The share of text items. With fewer, the quickest way to ignore a caption is to stop reading any."""
OPEN_SHARE = 0.25
"""Of the vision items, the share that ask an open question about the original item's picture."""
PASSAGE_SHARE = 0.5
"""Of the text items, the share that ask about a passage and not about a short fact."""


def _list(line: str) -> tuple[str, ...]:
    return tuple(line.split(", "))


SYMBOLS = dict(
    zip(
        _list(
            "umbrella, telephone, airplane, scissors, anchor, cup, horse, envelope, pencil, snowman, sun, cloud, moon, "
            "snowflake, gear, skull, crown, flower, flag, hammer, clover, mouse, cow, cat, monkey, hand, wheelchair, "
            "sword, keyboard, tower, vase"
        ),
        "☂☎✈✂⚓☕♞✉✏☃☀☁☾❄⚙☠♛✿⚑⚒☘🐭🐮🐱🐵☝♿⚔⌨♜⚱",
        strict=True,
    )
)
OTHER_THINGS = _list(
    "rabbit, goat, duck, fox, lion, turtle, owl, frog, camel, pig, tractor, van, scooter, canoe, tram, taxi, wagon, "
    "fire engine, lamp, mirror, basket, pillow, kettle, ladder, candle, bucket, camera, guitar, wardrobe, desk, stool, "
    "blanket, radio, paint brush, frying pan, hat, jacket, balloon, drum, pancake, salad, melon, burger, cookie, pear"
)
WHICH_THING = (
    "What is shown here?",
    "Which of the following can be seen?",
    "What does the image depict?",
    "Which object appears in the scene?",
    "Which one does this photo contain?",
    "What is visible in this picture?",
    "What can you see?",
)
OPEN_QUESTIONS = {
    ("Where was this taken?", "What kind of place is this?", "Which setting does the image show?"): _list(
        "kitchen, forest, harbour, stadium, classroom, desert, market, garden, station, office, museum, farm"
    ),
    ("What are the people doing?", "Which activity is depicted?", "What is happening in this scene?"): _list(
        "swimming, cooking, reading, dancing, climbing, fishing, painting, sleeping, running, singing, shopping"
    ),
    ("What is the mood of the image?", "How does the scene feel?", "Which word best describes it?"): _list(
        "Cheerful, Gloomy, Calm, Tense, Lonely, Playful, Tired, Angry, Curious, Frightening"
    ),
    ("How many objects are there?", "How many people are visible?", "How many colours can you count?"): _list(
        "0, 1, 2, 3, 4, 5, 6, 7"
    ),
    ("Which statement fits the image best?", "What can be inferred from the scene?", "What is its topic?"): _list(
        "It has begun to rain., The road is closed., Everyone is celebrating., The shop is about to open., "
        "A simple design on a plain background, Several objects side by side, An animal resting on the grass, "
        "A man walking past a tall building, A chart of the year's sales"
    ),
}
CAPTION_OPENINGS = ("A {}", "a small {}", "An old {}", "A close up of a {}", "There is a {}", "A woman with a {}")
CAPTION_ENDINGS = _list(
    "in the light, next to a window, on a wooden floor, near some trees, in front of a building, at night, "
    "with people in the background, beside a fence, in a crowded room, on a rainy day, by the side of the road"
)


def replay_item(original: Item, rng: Random) -> tuple[Item, bool]:
    """Return a replay item to train on in place of another, and whether its right answer is known.

    It is a text item, a question about drawn symbols, or an open question about the original's picture. The answer to
    an open question is not known, so its `correct_index` means nothing.

    Args:
        original: The training item that is replaced. Its image or video may be reused.
        rng: The random generator for every choice.
    """
    if rng.random() < TEXT_SHARE or not original.media:
        return replay_text_item(original, rng), True
    if rng.random() < OPEN_SHARE:
        phrasings, values = rng.choice(list(OPEN_QUESTIONS.items()))
        return as_item(
            ask_any(rng, "open", phrasings, values), rng, images=original.images, video=original.video
        ), False
    image, shown = _symbol_picture(rng.randrange(PICTURES))
    absent = [thing for thing in (*SYMBOLS, *OTHER_THINGS) if thing not in shown]
    return as_item(ask(rng, "symbol", WHICH_THING, rng.choice(shown), absent), rng, image=image), True


def replay_text_item(original: Item, rng: Random) -> Item:
    """Return a question about a passage or a short fact, beside `original`'s picture. `rng` makes every choice."""
    if rng.random() < PASSAGE_SHARE:
        passage = rng.choice(passages())
        text, answer, *wrong = rng.choice(passage["questions"])
        question, caption = Question("passage", text, answer, tuple(wrong)), passage["text"]
    else:
        question, caption = draw_fact(rng, "train", rng.choice(("easy", "easy", "medium")))
    return as_item(question, rng, label="text", caption=caption, images=original.images, video=original.video)


def describing_caption(option: str, rng: Random) -> str:
    """Return a caption that describes some other photo, in which `option` is shown. `rng` picks the wording."""
    return f"{rng.choice(CAPTION_OPENINGS).format(option.rstrip('.'))} {rng.choice(CAPTION_ENDINGS)}."


def as_item(question: Question, rng: Random, **fields: Any) -> Item:
    """Return the question as a replay item with these `fields`. `rng` picks the place of its answer."""
    options = (question.answer, *question.wrong)
    item = Item(uid=f"everyday-{question.task}", question=question.text, options=options, correct_index=0, **fields)
    return item.rotated(rng.randrange(OPTION_COUNT))


@cache
def _symbol_picture(number: int) -> tuple[Image, Sequence[str]]:
    """Large and small symbols, so that the model is sure of some and wavers on others."""
    rng = Random(f"symbols/{number}")
    shown = rng.sample(list(SYMBOLS), 1 + number % 4)
    centres = rng.sample([(x, y) for x in (136, 376) for y in (136, 376)], len(shown))
    marks = [
        Symbol(SYMBOLS[thing], x, y, rng.randint(70, 220), rng.choice(list(PALETTE.values())))
        for thing, (x, y) in zip(shown, centres, strict=True)
    ]
    return Image(f"symbols-{number}", fetch=Drawing(tuple(marks), WHITE).png), shown


@cache
def passages() -> list[dict[str, Any]]:
    """Return mogr's own passages, each with its `text` and its `questions`."""
    return tomllib.loads(files(__package__).joinpath("passages.toml").read_text(encoding="utf-8"))["passage"]
