"""The tables that a study can make across runs, in the order in which its report shows them."""

from typing import NamedTuple


class Measure(NamedTuple):
    """What one table shows."""

    title: str
    note: str
    by_benchmark: bool = True
    """Whether each column is a benchmark, so that a mean over the columns makes sense."""
    printed: bool = False
    """Whether the terminal shows the table too."""


_OWN = "Each model is measured on the items that it solves itself."
_PAIRED = "Every method is measured on the items that the base model solves, and p tests it against the base model."
_CHANGE = "This is the method's accuracy minus the base model's on the same items, in percentage points."
_SELECTION = "This is on the selection data, on which w is chosen."

METHOD_DISTRACTION = {
    "v": Measure("Paired v-distraction by method", _PAIRED, printed=True),
    "t": Measure("Paired t-distraction by method", _PAIRED, printed=True),
}
METHOD_ACCURACY = Measure("Change in accuracy by method", f"{_CHANGE} It is over all items, under vt.", printed=True)
CAPABILITY = Measure("Capability by method", "This is accuracy on rows that were not used to choose a setting.")
CAPABILITY_CHANGE = Measure("Change in capability by method", _CHANGE, printed=True)
SWEEP_DISTRACTION = Measure("Paired v-distraction at each w", _SELECTION, by_benchmark=False)
SWEEP_ACCURACY = Measure("Accuracy at each w", _SELECTION, by_benchmark=False)

DISTRACTION = {kind: Measure(f"{kind}-distraction by model", _OWN, printed=True) for kind in "vt"}
DOMAIN_DISTRACTION = {kind: Measure(f"{kind}-distraction by domain", _OWN, by_benchmark=False) for kind in "vt"}
BROKEN_AND_FIXED = Measure(
    "Answers that a caption breaks and fixes",
    "Broken is the share of the vision items that are right from the image alone and wrong with the caption "
    "(v-distraction). Fixed is the reverse (v-recovery). The net change is in percentage points of all vision items.",
    by_benchmark=False,
)
GROUNDING = {
    "v": Measure("v-grounding by model", "This is accuracy on the vision items, from the image alone.", printed=True),
    "t": Measure("t-grounding by model", "This is accuracy on the text items, from the caption alone."),
}
ACCURACY = Measure("Accuracy by model", "This is accuracy on all items, with both the image and the caption (vt).")
CIRCULAR_ACCURACY = Measure("Circular accuracy by model", "This is from the image alone (v).")

EDITS = Measure(
    "Edits against their controls",
    "An edit's control is in the row below it, and p tests the edit's recovery against its control's.",
    by_benchmark=False,
)

AUDITED = {
    "vo": Measure("Accuracy without the question", "The model sees the image and the options (vo).", printed=True),
    "v": Measure("Accuracy with the question", "The model sees the image, the question and the options (v)."),
    "blind": Measure("Accuracy without the image", "The model sees the question and the options."),
}
ABOVE_CHANCE = Measure(
    "Points above chance without the question",
    "Compare these where the number of options differs, since chance then differs too.",
    printed=True,
)
BIAS = {
    "easy_option_bias": Measure("Easy-option bias", "At least one of the models is right without the question."),
    "total_bias": Measure("Total bias", "Every one of the models is right without the question."),
}

MEASURES = (
    *(*METHOD_DISTRACTION.values(), METHOD_ACCURACY, CAPABILITY_CHANGE, CAPABILITY, SWEEP_DISTRACTION, SWEEP_ACCURACY),
    *(*DISTRACTION.values(), *DOMAIN_DISTRACTION.values(), BROKEN_AND_FIXED, *GROUNDING.values()),
    *(ACCURACY, CIRCULAR_ACCURACY, EDITS, *AUDITED.values(), ABOVE_CHANCE, *BIAS.values()),
)
