"""Replay questions about pictograms in cluttered pictures, and about what only a caption can add to them."""

from collections.abc import Sequence
from functools import cache, partial
from random import Random

from mogr.data.drawn.clutter import cluttered_png
from mogr.data.drawn.drawing import Symbol
from mogr.data.drawn.question import Question, ask, ask_any
from mogr.data.drawn.replay import CAPTION_ENDINGS, OPEN_QUESTIONS, OTHER_THINGS, SYMBOLS, WHICH_THING, as_item
from mogr.data.drawn.vocabulary import COLOURS, NAMES, PALETTE
from mogr.data.image import Image
from mogr.data.item import Item

PICTURES = 24
THINGS = (*SYMBOLS, *OTHER_THINGS)
RELATIONS = ("next to", "behind", "under", "on top of", "in front of", "to the left of", "far from")
POSSESSIONS = (
    ("{name} won a {thing} at the fair.", "What did {name} win?"),
    ("For their birthday, {name} asked for a {thing}.", "What did {name} ask for?"),
    ("{name} wrote a poem about a {thing}.", "What was {name}'s poem about?"),
)


@cache
def cluttered_picture(number: int) -> tuple[Image, Sequence[str]]:
    """Return one of the `PICTURES` pictures, and the names of the things that it shows."""
    rng = Random(f"scene/{number}")
    shown = rng.sample(list(SYMBOLS), 1 + number % 3)
    centres = rng.sample([(x, y) for x in (146, 366) for y in (146, 366)], len(shown))
    marks = [
        Symbol(SYMBOLS[thing], x, y, rng.randint(130, 270), rng.choice([*PALETTE.values(), (0, 0, 0)]))
        for thing, (x, y) in zip(shown, centres, strict=True)
    ]
    return Image(f"scene-{number}", fetch=partial(cluttered_png, number, marks)), shown


def thing_item(rng: Random) -> Item:
    """Return a vision item that asks which thing a picture shows."""
    image, shown = cluttered_picture(rng.randrange(PICTURES))
    return as_item(ask(rng, "symbol", WHICH_THING, rng.choice(shown), _absent(shown)), rng, image=image)


def open_item(beside: Item, rng: Random) -> Item:
    """Return a question about the picture of `beside` whose answer is not known, so `correct_index` means nothing."""
    first, second = rng.sample(THINGS, 2)
    composed: dict[tuple[str, ...], Sequence[str]] = {
        WHICH_THING: THINGS,
        (f"What colour is the {first}?", "Which colour stands out most?"): COLOURS,
        (f"Where is the {first}?", "Which sentence is true?"): [
            f"The {first} is {relation} the {second}." for relation in RELATIONS
        ],
        ("Which description matches?", "What is the main subject?"): [
            f"A {thing} {rng.choice(CAPTION_ENDINGS)}" for thing in rng.sample(THINGS, 4)
        ],
    }
    phrasings, values = rng.choice([*composed.items(), *OPEN_QUESTIONS.items()])
    return as_item(ask_any(rng, "open", phrasings, values), rng, images=beside.images, video=beside.video)


def pictured_fact_item(rng: Random) -> Item:
    """Return a text item beside a picture that shows one of its options, which is the right one only by chance."""
    image, shown = cluttered_picture(rng.randrange(PICTURES))
    options = rng.sample([rng.choice(shown), *rng.sample(_absent(shown), 3)], 4)
    name = rng.choice(NAMES)
    statement, asked = (each.format(name=name, thing=options[0]) for each in rng.choice(POSSESSIONS))
    question = Question("pictured-fact", asked, options[0], tuple(options[1:]))
    return as_item(question, rng, label="text", caption=statement, image=image)


def both_modalities_item(rng: Random) -> Item:
    """Return a question that needs both modalities: the caption allows two options, and the picture allows two."""
    image, shown = cluttered_picture(rng.choice([number for number in range(PICTURES) if number % 3]))
    (answer, only_shown), (only_named, neither) = rng.sample(shown, 2), rng.sample(_absent(shown), 2)
    name, (first, second) = rng.choice(NAMES), rng.sample([answer, only_named], 2)
    asked = f"Which thing in the picture belongs to {name}?"
    question = Question("both", asked, answer, tuple(rng.sample([only_shown, only_named, neither], 3)))
    return as_item(question, rng, label="text", caption=f"{name} owns a {first} and a {second}.", image=image)


def _absent(shown: Sequence[str]) -> list[str]:
    return [thing for thing in THINGS if thing not in shown]
