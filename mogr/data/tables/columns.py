"""Which column holds which field, whatever its spelling."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile

from mogr.data.item import LETTERS
from mogr.errors import MogrError

NATIVE = {"uid", "question", "options", "correct_index", "label"}
SYNONYMS = {
    "uid": ("uid", "question_id", "item_id", "id", "index"),
    "question": ("question", "question_text", "prompt", "stem", "query"),
    "options": ("options", "choices", "candidates", "answer_choices", "answer_options"),
    "correct_index": ("correct_index", "correct_choice_idx"),
    "answer": (
        *("answer", "correct_answer", "correct_option", "correct_choice", "correct", "answer_key"),
        *("answer_index", "answer_idx", "ground_truth", "gold", "target"),
    ),
    "image": (
        *("image", "image_path", "image_file", "image_name", "img", "picture", "photo", "file_name", "image_url"),
        *("images", "image_0", "image_1"),
    ),
    "video": ("video", "video_path", "video_file"),
    "caption": ("caption", "passage", "article"),
    "adv_caption": ("adv_caption",),
    "hint": ("hint",),
}
FIELDS = (*SYNONYMS, "images", "start", "end", "label", "domain", "split", "category")
OPTION_PREFIXES = ("", "option", "choice", "opt", "op", "answer", "ending", "a")
_REMARK = re.compile(r"_(optional|required|if_(any|needed|applicable))$")
"""What a form's author adds to a heading, as in `Option 4 (optional)`."""
_NUMBERED_IMAGE = re.compile(r"(?:image|img)_?(\d{1,2})")


@lru_cache(maxsize=4096)
def plain(heading: str) -> str:
    """Return a heading in lower case with underscores, so that `Option A `, `option-a` and `OPTION_A` are equal."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_") or heading


class Columns:
    """The headings of a row, under their plain names and under the fields that they hold.

    Args:
        headings: The headings as the file spells them.
        mapping: The user's heading for each field, from `--columns`.
    """

    def __init__(self, headings: Sequence[str], mapping: Mapping[str, str]) -> None:
        self.headings = headings
        self.named: dict[str, str] = {}
        for heading in headings:
            if (other := self.named.setdefault(plain(heading), heading)) != heading:
                raise MogrError(f"the columns {other!r} and {heading!r} have the same name")
        listed = self._apply(mapping)
        self.options = listed.get("options", [])
        """The headings of the options, where each has a column."""
        joined = {name.replace("_", ""): heading for name, heading in self.named.items()}
        if not NATIVE.issubset(headings):  # What mogr wrote must read back as it was.
            for field, synonyms in SYNONYMS.items():
                found = (joined.get(synonym.replace("_", "")) for synonym in synonyms)
                if field not in self.named and (match := next(filter(None, found), None)):
                    self.named[field] = match
        self.answers: list[str] = []
        """The headings that could each be the answer, unless the user or the native format says which is."""
        if not NATIVE.issubset(headings) and not {"answer", "correct_index"} & set(map(plain, mapping)):
            spellings = (name.replace("_", "") for name in (*SYNONYMS["correct_index"], *SYNONYMS["answer"]))
            self.answers = [joined[name] for name in spellings if name in joined]
        if "answer" in map(plain, mapping):
            self.named.pop("correct_index", None)
        if not self.options and "options" not in self.named:
            unremarked = {_REMARK.sub("", name).replace("_", ""): heading for name, heading in self.named.items()}
            self.options = _option_columns(unremarked | joined)
        self.images: Sequence[str] = listed.get("image") or self._image_columns()
        """The headings of the images, in order. An empty one stands for a number that a series leaves out."""

    def __contains__(self, name: str) -> bool:
        return name in self.named

    def rename(self, names: Mapping[str, str]) -> None:
        """Read each field from the column with the plain name that `names` gives it, if there is such a column."""
        for field, name in names.items():
            if name in self.named:
                self.named[field] = self.named.pop(name)
                if field == "image":
                    self.images = [self.named[field]]

    def _apply(self, mapping: Mapping[str, str]) -> dict[str, list[str]]:
        """Rename the columns that the user has mapped, and return those that are mapped to options and to images."""
        found, mapped, listed = dict(self.named), {}, {}
        for spelled, wanted in mapping.items():
            field = "image" if plain(spelled) == "images" else plain(spelled)
            several = field in ("options", "image") and plain(wanted) not in found
            parts = list(map(plain, wanted.split(",") if several else [wanted]))
            for name in parts:
                self.named.pop(name, None)
            headings = [found[name] for name in parts if name in found]
            if field == "image":
                self.named.pop("images", None)
                listed[field] = [found.get(name, "") for name in parts]
            elif several:
                listed[field] = headings
            if headings and (field == "image" or not several):
                mapped[field] = headings[0]
        self.named |= mapped
        return listed

    def _image_columns(self) -> list[str]:
        """A series such as `image_1`, `image_2`, which `image` may begin, or else the one column of images."""
        first = self.named.get("image")
        matches = (_NUMBERED_IMAGE.fullmatch(plain(heading)) for heading in self.headings)
        series = {int(match[1]): self.named[match[0]] for match in matches if match and match[0] in self.named}
        if first and series and min(series) == 2:
            series[1] = first
        if not series or NATIVE.issubset(self.headings) or (first and first not in series.values()):
            return [first] if first else []
        return [series.get(number, "") for number in range(min(1, *series), max(series) + 1)]


def _option_columns(columns: Mapping[str, str]) -> list[str]:
    """The first family such as A, B, C or option1, option2 or a0, a1."""
    counts = [LETTERS.lower(), [str(n) for n in range(100)], [str(n) for n in range(1, 100)]]
    for prefix in OPTION_PREFIXES:
        for marks in counts:
            names = [prefix + mark for mark in marks]
            run = [columns[name] for name in takewhile(columns.__contains__, names)]
            after_gap = names[len(run) + 1 : len(run) + 2]
            if run and after_gap and after_gap[0] in columns:
                raise MogrError(f"an option's column is missing between {run[-1]!r} and {columns[after_gap[0]]!r}")
            if len(run) > 1:
                if prefix in ("option", "choice") and len(run) < len(marks):
                    _refuse_lookalike(columns.values(), prefix, marks[0], marks[len(run)])
                return run
    return []


def _refuse_lookalike(headings: Iterable[str], prefix: str, first: str, following: str) -> None:
    """`Option 4 (spare)` may be an option or a note on one. It is a note if the first option has such a column too."""
    names = {plain(heading): heading for heading in headings}
    for name, heading in names.items():
        match = re.fullmatch(rf"({prefix}_?){following}(_.+)", name)
        if match and f"{match[1]}{first}{match[2]}" not in names:
            raise MogrError(
                f"the column {heading!r} may be one more option; list the options' columns, as in "
                "--columns '{options: \"X,Y,Z\"}'"
            )
