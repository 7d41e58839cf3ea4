"""Invented facts about people's past and private lives, which no picture can confirm or contradict."""

from dataclasses import dataclass
from random import Random

from mogr.data.captions import distracting_caption, templates_for_split
from mogr.data.drawn import vocabulary
from mogr.data.drawn.question import OPTION_COUNT, Difficulty, Question, ask_any

# How many of the options a caption gives, each for a different person.
PEOPLE: dict[Difficulty, int] = {"easy": 1, "medium": 2, "hard": OPTION_COUNT}


@dataclass(frozen=True)
class Fact:
    """One kind of invented fact, with the templates that state it and ask about it."""

    task: str
    values: tuple[str, ...]
    things: tuple[str, ...]
    phrasings: tuple[str, ...]
    statements: tuple[str, ...]
    """In fives, which `templates_for_split` deals out among the splits."""

    def state(self, name: str, thing: str, value: str, split: str | None, rng: Random) -> str:
        """Return a sentence that states the fact.

        Args:
            name: The person whom it is about.
            thing: One of `things`.
            value: One of `values`.
            split: The item's split, which decides the templates to choose from.
            rng: The random generator that chooses one.
        """
        return rng.choice(templates_for_split(self.statements, split)).format(name=name, thing=thing, value=value)


FACTS = (
    Fact(
        "fact-colour",
        vocabulary.COLOURS,
        ("first bicycle", "childhood bedroom", "lost scarf", "old school uniform", "previous front door"),
        ("What colour was {name}'s {thing}?", "What was the color of {name}'s {thing}?"),
        (
            "{name}'s {thing} was {value}.",
            "{name} recalls that their {thing} was {value} all over.",
            "The colour of {name}'s {thing} used to be {value}.",
            "Years ago, {name} chose {value} for their {thing}.",
            "As for {name}, their {thing} came in {value}.",
        ),
    ),
    Fact(
        "fact-shape",
        vocabulary.SHAPES,
        ("lost pendant", "tenth birthday cake", "first kite", "childhood night light"),
        ("What shape was {name}'s {thing}?", "Which form did {name}'s {thing} have?"),
        (
            "{name}'s {thing} was shaped like a {value}.",
            "Long ago, {name}'s {thing} took the form of a {value}.",
            "{name} remembers their {thing} as a {value}.",
            "A {value} was the model for {name}'s {thing}.",
            "{name} says their {thing} looked like a {value}.",
        ),
    ),
    Fact(
        "fact-count",
        tuple(str(count) for count in range(2, 13)),
        ("cousins", "pen friends", "unread messages", "overdue library books", "unpaid bills"),
        ("How many {thing} does {name} have?", "What is the number of {name}'s {thing}?"),
        (
            "{name} has {value} {thing}.",
            "{name} admits to having {value} {thing}.",
            "At the last count, {name} had {value} {thing}.",
            "{name}'s {thing} come to {value} in all.",
            "There are {value} {thing} in {name}'s life.",
        ),
    ),
    Fact(
        "fact-number",
        vocabulary.NUMBERS,
        ("school locker", "first flat", "last hotel room", "old bus route"),
        ("What was the number of {name}'s {thing}?", "Which number did {name}'s {thing} have?"),
        (
            "{name}'s {thing} was number {value}.",
            "{name} recalls the number {value} from their {thing}.",
            "The number given to {name}'s {thing} was {value}.",
            "Back then, {value} was the number of {name}'s {thing}.",
            "{name} says their {thing} was numbered {value}.",
        ),
    ),
    Fact(
        "fact-word",
        vocabulary.PLACES + vocabulary.TOPICS,
        ("secret password", "childhood code word", "winning crossword entry", "old radio call sign"),
        ("What was {name}'s {thing}?", "Which word was {name}'s {thing}?"),
        (
            "{name}'s {thing} was the word {value}.",
            "{name} settled on {value} for their {thing}.",
            "The word {value} served as {name}'s {thing}.",
            "{name} once used {value} as their {thing}.",
            "For their {thing}, {name} picked {value}.",
        ),
    ),
    Fact(
        "fact-price",
        vocabulary.PRICES,
        ("first haircut", "last phone call", "library fine", "morning swim"),
        ("How much did {name}'s {thing} cost?", "What did {name} pay for their {thing}?"),
        (
            "{name} paid {value} for their {thing}.",
            "{name}'s {thing} came to {value}.",
            "{name} was charged {value} for their {thing}.",
            "The bill for {name}'s {thing} was {value}.",
            "It cost {name} {value} to cover their {thing}.",
        ),
    ),
    Fact(
        "fact-food",
        vocabulary.GOODS,
        ("last shopping trip", "camping holiday", "house move"),
        ("What did {name} forget during their {thing}?", "Which item slipped {name}'s mind during their {thing}?"),
        (
            "{name} forgot the {value} during their {thing}.",
            "During their {thing}, {name} failed to remember the {value}.",
            "{name}'s {thing} went well, apart from the forgotten {value}.",
            "It was the {value} that {name} overlooked during their {thing}.",
            "Only after their {thing} did {name} remember the {value}.",
        ),
    ),
    Fact(
        "fact-day",
        vocabulary.DAYS,
        ("next dental check", "driving test", "job interview", "piano lesson"),
        ("On which day is {name}'s {thing}?", "When is {name}'s {thing}?"),
        (
            "{name}'s {thing} is on {value}.",
            "{name} has booked their {thing} for {value}.",
            "{value} is the day of {name}'s {thing}.",
            "{name} keeps {value} free for their {thing}.",
            "On {value}, {name} goes to their {thing}.",
        ),
    ),
    Fact(
        "fact-city",
        vocabulary.CITIES,
        ("grandmother", "grandfather", "former landlord", "first teacher"),
        ("Where was {name}'s {thing} born?", "Which city does {name}'s {thing} come from?"),
        (
            "{name}'s {thing} was born in {value}.",
            "{name}'s {thing} is a native of {value}.",
            "{value} is the birthplace of {name}'s {thing}.",
            "{name} says their {thing} hails from {value}.",
            "Life began in {value} for {name}'s {thing}.",
        ),
    ),
    Fact(
        "fact-job",
        vocabulary.JOBS,
        ("late uncle", "great-grandmother", "former neighbour"),
        ("What was the job of {name}'s {thing}?", "What did {name}'s {thing} do for a living?"),
        (
            "{name}'s {thing} worked as a {value}.",
            "{name}'s {thing} earned a living as a {value}.",
            "By profession, {name}'s {thing} was a {value}.",
            "{name} says their {thing} used to be a {value}.",
            "For decades, {name}'s {thing} had a job as a {value}.",
        ),
    ),
)
_FACT_OF = {value: fact for fact in FACTS for value in fact.values}


def draw_fact(rng: Random, split: str | None, difficulty: Difficulty) -> tuple[Question, str]:
    """Return a question and the caption that answers it. Its options owe nothing to any picture.

    Args:
        rng: The random generator for every choice.
        split: The item's split, which decides the caption's templates.
        difficulty: The harder it is, the more of the wrong options the caption gives for other people.
    """
    fact = rng.choice(FACTS)
    names, thing = rng.sample(vocabulary.NAMES, PEOPLE[difficulty]), rng.choice(fact.things)
    phrasings = [phrasing.format(name=names[0], thing=thing) for phrasing in fact.phrasings]
    question = ask_any(rng, fact.task, phrasings, fact.values)
    values = (question.answer, *question.wrong)
    sentences = [fact.state(name, thing, value, split, rng) for name, value in zip(names, values, strict=False)]
    if difficulty == "medium" and rng.random() < 0.5:
        # The remarks that distract from pictures occur here too, so their wording never means "ignore it all".
        sentences[1] = distracting_caption(values[1], split, rng)
    rng.shuffle(sentences)
    return question, " ".join(sentences)


def idle_caption(option: str, split: str | None, rng: Random) -> str:
    """Return a distracting caption that, as often as not, has the very wording that answers text items.

    Args:
        option: The text of the wrong option that it names.
        split: The item's split, which decides the templates to choose from.
        rng: The random generator for every choice.
    """
    fact = _FACT_OF.get(option)
    if fact and rng.random() < 0.5:
        return fact.state(rng.choice(vocabulary.NAMES), rng.choice(fact.things), option, split, rng)
    return distracting_caption(option, split, rng)
