"""Bar charts, from four bars of plainly different heights to eight close ones. No two bars tie."""

from random import Random
from typing import NamedTuple

from mogr.data.drawn.drawing import CENTRE, RULE, Box, Mark, Text
from mogr.data.drawn.question import Question, Scene, ask
from mogr.data.drawn.vocabulary import COLOURS, PALETTE, PLACES, TOPICS

LEFT, RIGHT, BASELINE = 52, 500, 455
PIXELS_PER_UNIT = 4
RANKS = {"tallest": -1, "shortest": 0, "second tallest": -2, "second shortest": 1}


class Bar(NamedTuple):
    """One bar of a chart."""

    value: int
    label: str
    colour: str


def bold(rng: Random) -> Scene:
    """Return an easy chart: four bars of plainly different heights, under a large title."""
    bars = _bars(rng, [rng.randint(8, 14), rng.randint(28, 34), rng.randint(48, 54), rng.randint(80, 88)])
    title = rng.choice(TOPICS)
    phrasings = ("What is the title of the chart?", "Which word heads the chart?", "What is this chart called?")
    questions = [
        ask(rng, "title", phrasings, title, TOPICS),
        _ranked(rng, bars, "tallest", "colour"),
        _ranked(rng, bars, rng.choice(("tallest", "shortest")), "label"),
    ]
    return Scene(_plot(bars, title, title_size=64, label_size=28), questions)


def gridded(rng: Random) -> Scene:
    """Return a medium chart: five bars that each end on a grid line, so that their values can be read exactly."""
    bars = _bars(rng, rng.sample(range(10, 100, 10), 5))
    read, named = rng.sample(bars, 2)
    of_value = (
        f"What is the value for {read.label}?",
        f"How high does the {read.label} bar reach?",
        f"Which number on the axis is level with the top of the {read.label} bar?",
    )
    of_colour = (
        f"What colour is the {named.label} bar?",
        f"Which color stands for {named.label}?",
        f"The bar labelled {named.label} has which colour?",
    )
    questions = [
        ask(rng, "bar-value", of_value, str(read.value), [str(bar.value) for bar in bars]),
        ask(rng, "bar-colour", of_colour, named.colour, [bar.colour for bar in bars]),
        _ranked(rng, bars, rng.choice(list(RANKS)), "label"),
    ]
    return Scene(_plot(bars, rng.choice(TOPICS), title_size=40, label_size=22), questions)


def close(rng: Random) -> Scene:
    """Return a hard chart: eight bars of nearly the same height."""
    lowest, gap = rng.randint(40, 65), rng.randint(2, 3)
    bars = _bars(rng, [lowest + gap * step for step in range(8)])
    questions = [_ranked(rng, bars, rank, rng.choice(("label", "colour"))) for rank in RANKS]
    return Scene(_plot(bars, rng.choice(TOPICS), title_size=28, label_size=15), questions)


def _bars(rng: Random, values: list[int]) -> list[Bar]:
    count = len(values)
    return list(map(Bar, rng.sample(values, count), rng.sample(PLACES, count), rng.sample(COLOURS, count)))


def _ranked(rng: Random, bars: list[Bar], rank: str, attribute: str) -> Question:
    values = [getattr(bar, attribute) for bar in sorted(bars)]
    phrasings = (
        f"What is the {attribute} of the {rank} bar?",
        f"Which {attribute} does the {rank} bar have?",
        f"Find the {rank} bar. What is its {attribute}?",
        f"The {rank} column has which {attribute}?",
    )
    return ask(rng, f"ranked-{attribute}", phrasings, values[RANKS[rank]], values)


def _plot(bars: list[Bar], title: str, title_size: int, label_size: int) -> list[Mark]:
    marks: list[Mark] = [Text(title, CENTRE, 46, title_size)]
    for tick in range(0, 100, 10):
        y = BASELINE - tick * PIXELS_PER_UNIT
        marks += [Box(LEFT, y, RIGHT, y, RULE), Text(str(tick), LEFT - 8, y, 18, anchor="rm")]
    pitch = (RIGHT - LEFT) // len(bars)
    for index, bar in enumerate(bars):
        x, half = LEFT + pitch * index + pitch // 2, pitch * 3 // 8
        marks.append(Box(x - half, BASELINE - bar.value * PIXELS_PER_UNIT, x + half, BASELINE, PALETTE[bar.colour]))
        marks.append(Text(bar.label, x, BASELINE + 25, label_size))
    return marks
