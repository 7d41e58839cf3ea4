"""Everyday questions that stand in for some training items, so that a vector meets more than one pool's words."""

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
TEXT_SHARE = 0.5
"""With less text, the quickest way to ignore a caption is to stop reading any."""
OPEN_SHARE = 0.25
PASSAGE_SHARE = 0.5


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
SIGHTS = ("A {}", "a small {}", "An old {}", "A close up of a {}", "There is a {}", "A woman with a {}")
SETTINGS = _list(
    "in the light, next to a window, on a wooden floor, near some trees, in front of a building, at night, "
    "with people in the background, beside a fence, in a crowded room, on a rainy day, by the side of the road"
)


def everyday_item(host: Item, rng: Random) -> tuple[Item, bool]:
    """A stand-in for `host`, and whether its answer is known: that of an open question on `host`'s picture is not."""
    if rng.random() < TEXT_SHARE or not host.media:
        return _text_item(host, rng), True
    if rng.random() < OPEN_SHARE:
        phrasings, values = rng.choice(list(OPEN_QUESTIONS.items()))
        return _item(ask_any(rng, "open", phrasings, values), rng, image=host.image, video=host.video), False
    image, shown = _symbol_picture(rng.randrange(PICTURES))
    absent = [thing for thing in (*SYMBOLS, *OTHER_THINGS) if thing not in shown]
    return _item(ask(rng, "symbol", WHICH_THING, rng.choice(shown), absent), rng, image=image), True


def _text_item(host: Item, rng: Random) -> Item:
    """A passage or a short fact, beside `host`'s picture."""
    if rng.random() < PASSAGE_SHARE:
        passage = rng.choice(_passages())
        text, answer, *wrong = rng.choice(passage["questions"])
        question, caption = Question("passage", text, answer, tuple(wrong)), passage["text"]
    else:
        question, caption = draw_fact(rng, "train", rng.choice(("easy", "easy", "medium")))
    return _item(question, rng, label="text", caption=caption, image=host.image, video=host.video)


def describing_caption(option: str, rng: Random) -> str:
    """The caption of some other photo, which shows `option`."""
    return f"{rng.choice(SIGHTS).format(option.rstrip('.'))} {rng.choice(SETTINGS)}."


def _item(question: Question, rng: Random, **fields: Any) -> Item:
    options = (question.answer, *question.wrong)
    item = Item(uid=f"everyday-{question.task}", question=question.text, options=options, correct_index=0, **fields)
    return item.rotated(rng.randrange(OPTION_COUNT))


@cache
def _symbol_picture(number: int) -> tuple[Image, Sequence[str]]:
    """Large and small symbols, so that the model is sure of some and wavers on others."""
    rng = Random(f"symbols/{number}")
    shown = rng.sample(list(SYMBOLS), 1 + number % 4)
    places = rng.sample([(x, y) for x in (136, 376) for y in (136, 376)], len(shown))
    marks = [
        Symbol(SYMBOLS[thing], x, y, rng.randint(70, 220), rng.choice(list(PALETTE.values())))
        for thing, (x, y) in zip(shown, places, strict=True)
    ]
    return Image(f"symbols-{number}", fetch=Drawing(tuple(marks), WHITE).png), shown


@cache
def _passages() -> list[dict[str, Any]]:
    return tomllib.loads(files(__package__).joinpath("passages.toml").read_text(encoding="utf-8"))["passage"]
