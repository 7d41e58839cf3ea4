"""Scenes of coloured shapes: two large ones, a handful, or a dense grid."""

from itertools import product
from random import Random

from mogr.data.drawn.drawing import CENTRE, SIZE, Shape
from mogr.data.drawn.question import OPTION_COUNT, Question, Scene, ask, draw_count
from mogr.data.drawn.vocabulary import COLOURS, PALETTE, SHAPES

GRID = 6
STEPS = {"above": (0, -1), "below": (0, 1), "to the left of": (-1, 0), "to the right of": (1, 0)}


def pair(rng: Random) -> Scene:
    """Return an easy scene: two large shapes, side by side."""
    centres = [(CENTRE + side * 125, CENTRE + rng.randint(-70, 70)) for side in (-1, 1)]
    return _distinct_shapes(rng, centres, radius=rng.randint(95, 115))


def handful(rng: Random) -> Scene:
    """Return a medium scene: two to six shapes, which differ in both form and colour."""
    count, options = draw_count(rng, 2, len(SHAPES))
    cells = rng.sample(list(product((90, CENTRE, SIZE - 90), repeat=2)), count)
    centres = [(x + rng.randint(-18, 18), y + rng.randint(-18, 18)) for x, y in cells]
    marks, questions = _distinct_shapes(rng, centres, radius=rng.randint(45, 60))
    phrasings = (
        "How many shapes are there?",
        "What is the total number of shapes?",
        "Count the shapes. How many do you get?",
        "How many separate figures are there in all?",
    )
    return Scene(marks, [*rng.sample(questions, 3), ask(rng, "count", phrasings, str(count), options)])


def crowd(rng: Random) -> Scene:
    """Return a hard scene: a full grid, in which one shape occurs once and serves as a landmark."""
    landmark, *shapes = rng.sample(SHAPES, OPTION_COUNT + 1)
    colours = rng.sample(COLOURS, OPTION_COUNT)
    looks = list(product(colours, shapes))
    colour, shape = counted = looks.pop(rng.randrange(len(looks)))
    count, options = draw_count(rng, 3, 11)
    others = [counted] * count + rng.choices(looks, k=GRID**2 - 1 - count)
    column, row = spot = rng.randint(1, GRID - 2), rng.randint(1, GRID - 2)
    cells = [cell for cell in product(range(GRID), repeat=2) if cell != spot]
    rng.shuffle(cells)
    grid = {spot: (rng.choice(colours), landmark), **dict(zip(cells, others, strict=True))}
    radius = rng.randint(24, 32)
    marks = [Shape(form, 56 + 80 * x, 56 + 80 * y, radius, PALETTE[hue]) for (x, y), (hue, form) in grid.items()]

    plural = f"{colour} {shape}{'es' if shape == 'cross' else 's'}"
    phrasings = (f"How many {plural} are there?", f"What is the number of {plural}?", f"Count the {plural}.")
    questions = [ask(rng, "dense-count", phrasings, str(count), options)]
    for side, (attribute, values) in zip(
        rng.sample(list(STEPS), 2), (("colour", colours), ("shape", shapes)), strict=True
    ):
        across, down = STEPS[side]
        (answer,) = (value for value in grid[column + across, row + down] if value in values)
        phrasings = (
            f"What {attribute} is the figure directly {side} the {landmark}?",
            f"Find the only {landmark}. What is the {attribute} of the figure just {side} it?",
            f"Which {attribute} lies immediately {side} the {landmark}?",
        )
        questions.append(ask(rng, f"neighbour-{attribute}", phrasings, answer, values))
    return Scene(marks, questions)


def _distinct_shapes(rng: Random, centres: list[tuple[int, int]], radius: int) -> Scene:
    """No colour or shape repeats, so either one identifies a figure."""
    shapes, colours = rng.sample(SHAPES, len(centres)), rng.sample(COLOURS, len(centres))
    marks = []
    questions: list[Question] = []
    for (x, y), shape, colour in zip(centres, shapes, colours, strict=True):
        marks.append(Shape(shape, x, y, radius, PALETTE[colour]))
        by_shape = (
            f"What colour is the {shape}?",
            f"Which colour does the {shape} have?",
            f"What is the color of the {shape}?",
            f"The {shape} is filled with which color?",
        )
        by_colour = (
            f"Which shape is {colour}?",
            f"What shape is the {colour} object?",
            f"What is the shape of the {colour} figure?",
            f"The {colour} object has what form?",
        )
        questions.append(ask(rng, "colour-of-shape", by_shape, colour, colours, COLOURS))
        questions.append(ask(rng, "shape-of-colour", by_colour, shape, shapes, SHAPES))
    return Scene(marks, questions)
