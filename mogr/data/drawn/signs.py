"""Signs: one large board, or a post of boards that each hold an arrow, a place and a distance."""

from random import Random

from mogr.data.drawn.drawing import CENTRE, RULE, SIZE, Box, Mark, Shape, Text, legible_on
from mogr.data.drawn.question import Scene, ask, ask_any
from mogr.data.drawn.vocabulary import COLOURS, DIRECTIONS, NUMBERS, PALETTE, PLACES

POST = Box(CENTRE - 10, CENTRE, CENTRE + 10, SIZE, RULE)


def board(rng: Random) -> Scene:
    """Return an easy scene: one coloured board with a word and a number."""
    of_word = ("Which word is on the sign?", "What place does the sign name?", "What word does the sign display?")
    of_number = ("What number is on the sign?", "Which number does the sign carry?", "The sign bears what number?")
    of_colour = ("What is the main colour of the sign?", "What color is the board?", "Which colour fills the sign?")
    word, number = ask_any(rng, "sign-word", of_word, PLACES), ask_any(rng, "sign-number", of_number, NUMBERS)
    colour = ask_any(rng, "sign-colour", of_colour, COLOURS)
    x, y, fill = CENTRE + rng.randint(-20, 20), 220 + rng.randint(-30, 30), PALETTE[colour.answer]
    marks: list[Mark] = [
        POST,
        Box(x - 215, y - 160, x + 215, y + 160, fill),
        Text(word.answer, x, y - 70, rng.randint(85, 105), legible_on(fill)),
        Text(number.answer, x, y + 70, rng.randint(100, 130), legible_on(fill)),
    ]
    return Scene(marks, [word, number, colour])


def signpost(rng: Random, boards: int) -> Scene:
    """Return a post with this many boards, each of which holds an arrow, a place and a distance."""
    # The distances lie close together, so that a glimpse of the first digit does not settle one.
    start = rng.randrange(len(NUMBERS) - 2 * boards)
    distances = rng.sample(NUMBERS[start : start + 2 * boards], boards)
    places, arrows = rng.sample(PLACES, boards), rng.choices(DIRECTIONS, k=boards)
    colours = rng.sample(COLOURS, min(boards, len(COLOURS)))
    colours += rng.choices(COLOURS, k=boards - len(colours))
    pitch = 440 // boards
    size, half = pitch * 2 // 5, min(235, pitch * 3)
    marks: list[Mark] = [POST]
    for row, (place, distance, arrow, colour) in enumerate(zip(places, distances, arrows, colours, strict=True)):
        y, ink = 20 + pitch * row + pitch // 2, legible_on(PALETTE[colour])
        marks += [
            Box(CENTRE - half, y - pitch // 2 + 3, CENTRE + half, y + pitch // 2 - 3, PALETTE[colour]),
            Shape(arrow, CENTRE - half + size, y, size * 2 // 3, ink),
            Text(place, CENTRE - half + 2 * size, y, size, ink, "lm"),
            Text(f"{distance} km", CENTRE + half - size // 2, y, size, ink, "rm"),
        ]

    far, reached, pointed, painted = rng.sample(range(boards), 4)
    of_distance = (f"How many kilometres is it to the {places[far]}?", f"How far is the {places[far]}, in km?")
    of_place = (f"Which place is {distances[reached]} km away?", f"What lies at a distance of {distances[reached]} km?")
    of_arrow = (
        f"Which way does the arrow for the {places[pointed]} point?",
        f"In which direction is the arrow beside {places[pointed]} pointing?",
    )
    of_colour = (
        f"What is the main colour of the {places[painted]} sign?",
        f"What color is the board that says {places[painted]}?",
    )
    questions = [
        ask(rng, "distance-of-place", of_distance, distances[far], distances),
        ask(rng, "place-at-distance", of_place, places[reached], places),
        ask(rng, "arrow", of_arrow, arrows[pointed], DIRECTIONS),
        ask(rng, "board-colour", of_colour, colours[painted], sorted(set(colours))),
    ]
    return Scene(marks, questions)
