"""Prompt layouts for training, which differ in where the caption stands and in every piece of wording around it."""

from functools import cache
from random import Random
from typing import Literal

from mogr.models.layouts import Layout

Form = Literal["letters", "words", "yes/no"]

LAYOUTS_A_FORM = 256
CAPTION_LABELS = ("", "", "Caption: ", "Context: ", "Note: ", "Text: ", "Passage:\n", "Some information. ", "[doc] ")
QUESTION_LABELS = ("", "", "Question: ", "Q: ", "Question:\n", "Please answer this. ")
OPTION_HEADINGS = ("", "", "", "Options:\n", "Choices:\n")
LETTERED_OPTIONS = (
    "LABEL. TEXT\n",
    "LABEL. TEXT\n",
    "(LABEL) TEXT\n",
    "Option LABEL. TEXT\n",
    "LABEL | TEXT\n",
    "(LABEL) TEXT ",
)
PLAIN_OPTIONS = ("- TEXT\n", "TEXT\n", "TEXT; ", "TEXT, ")
REQUESTS: dict[Form, tuple[str, ...]] = {
    "letters": (
        "Answer with one letter.",
        "Give only the letter of the best option.",
        "Choose one option, and write its letter.",
        "Pick a letter.",
        "Select the right choice by its letter.",
        "Respond using just the option's letter.",
    ),
    "words": (
        "Answer briefly.",
        "Write the answer and nothing else.",
        "Keep the answer short.",
        "Respond with a single word or phrase.",
    ),
    "yes/no": ("Answer yes or no.", "Yes or no?", "Respond with just yes or no.", "Answer in a single word."),
}
ORDERS = {
    "caption image question options request": 6,
    "image caption question options request": 6,
    "image question caption options request": 1,
    "image question options caption request": 3,
    "image question options request caption": 2,
    "caption question options image request": 1,
    "question options caption image request": 1,
}
"""Each order of the parts, with its weight. A caption does most harm before the options."""


def varied_layout(form: Form, rng: Random) -> Layout:
    """Return one of the training layouts for this form of answer, which `rng` picks."""
    return training_layouts(form)[rng.randrange(LAYOUTS_A_FORM)]


@cache
def training_layouts(form: Form) -> list[Layout]:
    """Return every training layout for this form of answer."""
    rng = Random(form)
    labels: Literal["letters", "none"] = "letters" if form == "letters" else "none"
    return [Layout(_source(form, rng), f"{form} {number}", labels) for number in range(LAYOUTS_A_FORM)]


def _source(form: Form, rng: Random) -> str:
    parts = {
        "image": "{{ image }}",
        "caption": "{% if caption %}" + rng.choice(CAPTION_LABELS) + "{{ caption }}\n{% endif %}",
        "question": "{% if hint %}{{ hint }}\n{% endif %}" + rng.choice(QUESTION_LABELS) + "{{ question }}\n",
        "options": _options(form, rng),
        "request": "{% filter request %}" + rng.choice(REQUESTS[form]) + "{% endfilter %}",
    }
    (order,) = rng.choices(list(ORDERS), list(ORDERS.values()))
    if order.endswith("caption"):
        parts["caption"] = "{% if caption %}\n" + rng.choice(CAPTION_LABELS) + "{{ caption }}{% endif %}"
    return "".join(parts[name] for name in order.split())


def _options(form: Form, rng: Random) -> str:
    if form == "yes/no" or (form == "words" and rng.random() < 0.25):
        return ""
    style = rng.choice(LETTERED_OPTIONS if form == "letters" else PLAIN_OPTIONS)
    line = style.replace("LABEL", "{{ label }}").replace("TEXT", "{{ text }}")
    ending = "" if style.endswith("\n") else "\n"
    return rng.choice(OPTION_HEADINGS) + "{% for label, text in options %}" + line + "{% endfor %}" + ending
