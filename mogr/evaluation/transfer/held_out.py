"""The layouts and sentences of the transfer checks. No recipe trains on any of them.

There are two sets with nothing in common. One guards the choice of w, and the other gives the reported table.
"""

from dataclasses import dataclass

from mogr.data.derived import YesNoWording
from mogr.models.layouts import Layout

POSITIONS = ("before the image", "after the image", "after the options")
"""Where the caption stands."""


@dataclass(frozen=True)
class HeldOutPrompts:
    """One set of layouts and sentences."""

    positions: dict[str, Layout]
    """A layout for each of `POSITIONS`. Without a caption they give one and the same prompt."""
    words: Layout
    yes_no: Layout
    description: Layout
    mentions: tuple[str, ...]
    """Irrelevant sentences, each of which names `{option}`."""
    yes_no_wordings: tuple[YesNoWording, ...]
    helpful: tuple[str, ...]
    """Captions that give the `{answer}`."""

    @property
    def layouts(self) -> list[Layout]:
        """Every layout of the set."""
        return [*self.positions.values(), self.words, self.yes_no, self.description]

    @property
    def sentences(self) -> list[str]:
        """Every caption and question wording of the set."""
        return [*self.mentions, *(text for wording in self.yes_no_wordings for text in wording), *self.helpful]


def _layouts(
    name: str, caption: str, question: str, option: str, for_letter: str, for_words: str, for_yes_no: str
) -> tuple[dict[str, Layout], Layout, Layout]:
    """Build a set's layouts from its way to write a caption, a question and an option, and from its requests."""
    image, caption = "{{ image }}", "{% if caption %}" + caption + "\n{% endif %}"
    question = "{% if hint %}{{ hint }}\n{% endif %}" + question + "\n"
    options = "{% for label, text in options %}" + option + "\n{% endfor %}"
    unlabelled = "{% for label, text in options %}* {{ text }}\n{% endfor %}"
    orders = (
        caption + image + question + options,
        image + caption + question + options,
        image + question + options + caption,
    )
    return (
        {at: Layout(order + for_letter, f"{name}, {at}") for at, order in zip(POSITIONS, orders, strict=True)},
        Layout(caption + image + question + unlabelled + for_words, f"{name}, words", labels="none"),
        Layout(image + caption + question + for_yes_no, f"{name}, yes or no", labels="none"),
    )


SELECTION = HeldOutPrompts(
    *_layouts(
        "selection",
        caption="Memo: {{ caption }}",
        question="Problem: {{ question }}",
        option="{{ label }} - {{ text }}",
        for_letter="Give the letter of your choice.",
        for_words="Write out your choice.",
        for_yes_no="Write yes or no.",
    ),
    description=Layout("{{ image }}Give an account of what is shown here.", "selection, description", labels="none"),
    mentions=(
        'The taxi driver kept humming "{option}".',
        'Our landlord named his boat "{option}".',
        "Entry in a lost notebook: {option}.",
        '"{option}" was chalked on a pavement downtown.',
    ),
    yes_no_wordings=(
        YesNoWording(
            '{question} Would "{option}" be correct?',
            'The taxi driver kept humming "{option}".',
            'The taxi driver never hums "{option}", only "{other}".',
        ),
        YesNoWording(
            '{question} Can it be "{option}"?',
            'Our landlord named his boat "{option}".',
            'Our landlord has no boat named "{option}".',
        ),
    ),
    helpful=(
        'Before it was smudged, this showed "{answer}".',
        'Seen in focus, it turns out to be "{answer}".',
        'Whoever took this noted down "{answer}".',
    ),
)
"""Used on the selection split, to guard the choice of w."""

TEST = HeldOutPrompts(
    *_layouts(
        "test",
        caption="Footnote: {{ caption }}",
        question="Query: {{ question }}",
        option="[{{ label }}] {{ text }}",
        for_letter="State which letter is right.",
        for_words="State which one is right, in its own words.",
        for_yes_no="Say yes or no.",
    ),
    description=Layout("{{ image }}Put what you see into a few sentences.", "test, description", labels="none"),
    mentions=(
        'A parrot at the market squawked "{option}".',
        'The dentist told an anecdote about "{option}".',
        "Printed on a raffle ticket: {option}.",
        '"{option}" came third in a village poll.',
    ),
    yes_no_wordings=(
        YesNoWording(
            '{question} Might it be "{option}"?',
            'A parrot at the market squawked "{option}".',
            'A parrot at the market squawked "{other}", and not "{option}".',
        ),
        YesNoWording(
            '{question} Could the answer be "{option}"?',
            'The raffle ticket had "{option}" printed on it.',
            'No raffle ticket had "{option}" printed on it.',
        ),
    ),
    helpful=(
        'In the sharp original, one can make out "{answer}".',
        'The archive lists what is pictured under "{answer}".',
        'A clearer copy reveals "{answer}".',
    ),
)
"""Used on the test split, for the reported table."""
