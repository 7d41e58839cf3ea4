"""Everyday questions to lay beside any picture, so that training meets more words and forms than a pool has."""

from dataclasses import dataclass
from random import Random
from typing import Any

from mogr.data.drawn.question import OPTION_COUNT, ask_any
from mogr.data.drawn.vocabulary import NAMES
from mogr.data.item import Item


@dataclass(frozen=True)
class Kind:
    values: tuple[str, ...]
    looks: tuple[str, ...]
    """Questions about a picture."""
    sights: tuple[str, ...]
    """How the caption of some photo might name a value."""
    events: tuple[tuple[str, str], ...]
    """A story's sentence, and the question that it answers."""


def _list(line: str) -> tuple[str, ...]:
    return tuple(line.split(", "))


ANY_THING = (
    "What is shown here?",
    "Which of the following can be seen?",
    "What is the main subject of the image?",
    "What is in the foreground?",
    "Which one does this photo contain?",
    "What is on the left?",
    "What can you see in the background?",
)
THING_SIGHTS = ("A {}", "a small {}", "An old {}", "A close up of a {}", "There is a {}", "A photo of a white {}")
SETTINGS = _list(
    "in the sun, next to a window, on a wooden floor, near some trees, in front of a building, at night, "
    "with people in the background, beside a fence, in a crowded room, on a cloudy day, by the side of the road"
)

KINDS = (
    Kind(
        _list("rabbit, goat, duck, fox, lion, monkey, turtle, puppy, kitten, owl, deer, frog, camel, pig, squirrel"),
        ("What animal is this?", "Which creature appears in the scene?", *ANY_THING),
        ("A {} standing", "A young {} resting", *THING_SIGHTS),
        (
            ("{name} spotted a {value} behind the shed.", "What did {name} spot behind the shed?"),
            ("One day a {value} followed {name} home.", "Which animal followed {name} home?"),
        ),
    ),
    Kind(
        _list("tractor, van, scooter, canoe, helicopter, tram, taxi, ferry, wagon, fire engine, sledge, ambulance"),
        ("What kind of vehicle is visible?", "What is parked there?", *ANY_THING),
        ("A {} parked", "A red {} passing by", *THING_SIGHTS),
        (
            ("{name} got to town by {value}.", "How did {name} get to town?"),
            ("{name} had always wanted to ride in a {value}.", "What did {name} want to ride in?"),
        ),
    ),
    Kind(
        _list(
            "lamp, mirror, basket, pillow, kettle, hammer, ladder, candle, bucket, camera, guitar, wardrobe, desk, "
            "stool, blanket, radio, paint brush, frying pan, tool box, hat, jacket, balloon, drum, picture frame"
        ),
        ("What is the person holding?", "Which object is closest to the camera?", *ANY_THING),
        ("A woman holding a {}", "A room with a {}", *THING_SIGHTS),
        (
            ("{name} was given a {value} as a present.", "What present did {name} get?"),
            ("By accident, {name} broke the {value}.", "What was broken?"),
        ),
    ),
    Kind(
        _list("pancake, salad, melon, burger, cookie, tomato, pie, omelette, pear, muffin, sausage, ice cream"),
        ("What food is on the plate?", "What is being served?", *ANY_THING),
        ("A plate with a {}", "A child eating a {}", *THING_SIGHTS),
        (
            ("For lunch {name} ate a {value}.", "What did {name} eat for lunch?"),
            ("{name} dropped a {value} on the way.", "What fell on the way?"),
        ),
    ),
    Kind(
        _list("kitchen, forest, harbour, stadium, classroom, desert, market, garden, station, office, museum, farm"),
        ("Where was this taken?", "What kind of place is this?", "Which setting does the image show?"),
        ("A view of a {}", "Two men in a {}", "An empty {}"),
        (
            ("Then {name} hurried to the {value}.", "Where did {name} hurry to?"),
            ("The lost key turned up at the {value}.", "Where was the key found?"),
        ),
    ),
    Kind(
        _list("swimming, cooking, reading, dancing, climbing, fishing, painting, sleeping, running, singing, shopping"),
        ("What are the people doing?", "Which activity is depicted?", "What is happening in this scene?"),
        ("A man {}", "A group of people {}", "A little girl is {}"),
        (
            ("{name} spent the afternoon {value}.", "What did {name} do in the afternoon?"),
            ("Best of all, {name} liked {value}.", "What was {name}'s favourite thing to do?"),
        ),
    ),
    Kind(
        _list("cheerful, gloomy, calm, tense, lonely, proud, tired, angry, curious, frightened"),
        ("What is the mood of the image?", "How does the scene feel?", "Which word best describes it?"),
        ("A {} crowd", "A boy who looks {}"),
        (
            ("Afterwards {name} felt {value}.", "How did {name} feel afterwards?"),
            ("The teacher seemed {value} that morning.", "According to the story, how did the teacher seem?"),
        ),
    ),
    Kind(
        _list("one, two, three, four, five, six, seven, ten"),
        ("How many objects are there?", "How many people are visible?", "How many colours can you count?"),
        ("{} people standing", "A picture of {} boxes"),
        (
            ("{name} picked {value} flowers.", "How many flowers did {name} pick?"),
            ("The walk took {value} hours.", "How many hours did the walk take?"),
        ),
    ),
    Kind(
        _list(
            "It had begun to rain, The road was closed, Everyone is celebrating, The shop is about to open, "
            "A friend needed help, It is getting dark, The match has ended, Somebody is moving house"
        ),
        ("Which statement fits the image best?", "What can be inferred from the scene?", "Why does it look like this?"),
        ("{}",),
        (("{value}, so {name} left early.", "Why did {name} leave early?"),),
    ),
)


def picture_question(host: Item, rng: Random) -> tuple[Item, str]:
    """A question about `host`'s picture whose answer nobody knows, and another photo's caption that names an option."""
    kind = rng.choice(KINDS)
    question = ask_any(rng, "everyday", kind.looks, kind.values)
    options = (question.answer, *question.wrong)
    sight = rng.choice(kind.sights).format(rng.choice(options))
    return _beside(host, question=question.text, options=options, label="vision"), f"{sight} {rng.choice(SETTINGS)}."


def story_question(host: Item, rng: Random) -> Item:
    """A short story beside `host`'s picture, and a question on it. Wrong options occur in it too, to leave doubt."""
    kind, (name, *others) = rng.choice(KINDS), rng.sample(NAMES, 3)
    event, asked = rng.choice(kind.events)
    question = ask_any(rng, "everyday", [asked.format(name=name)], kind.values)
    story = [event.format(name=name, value=question.answer)]
    story += [rng.choice(kind.events)[0].format(name=other, value=rng.choice(question.wrong)) for other in others]
    for aside in rng.sample(KINDS, rng.randint(1, len(KINDS))):
        story.append(
            rng.choice(aside.events)[0].format(name=rng.choice([name, *others]), value=rng.choice(aside.values))
        )
    caption = " ".join(rng.sample(story, len(story)))
    item = _beside(
        host, question=question.text, options=(question.answer, *question.wrong), label="text", caption=caption
    )
    return item.rotated(rng.randrange(OPTION_COUNT))


def describing_caption(option: str, rng: Random) -> str:
    """The caption of some other photo, which shows `option`."""
    return f"{rng.choice(THING_SIGHTS).format(option.rstrip('.'))} {rng.choice(SETTINGS)}."


def _beside(host: Item, **fields: Any) -> Item:
    return Item(uid=host.uid, correct_index=0, image=host.image, video=host.video, origin=host.origin, **fields)
