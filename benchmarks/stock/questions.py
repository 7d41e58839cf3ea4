"""The questions of the check, in two parts: `design`, for working on a recipe, and `report`, which is set aside.

The parts share no photo, passage, MMStar row, layout or wording. `python -m benchmarks.stock.questions FILE` writes the
COCO questions for train-vector, with the report's photos as their test split. The `design` part includes the photos of
the train split, so it flatters a vector that was trained on them.
"""

import hashlib
import io
import json
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import PIL.Image
import PIL.ImageFilter
import pyarrow.parquet

PLACES = ("before the image", "after the image", "after the options")
DESIGN_PASSAGE_QUESTIONS = 200


class Wording(NamedTuple):
    text: str
    question: str
    option: str
    letter_request: str
    words_request: str
    yes_no: str
    remarks: tuple[str, ...]
    helpful: tuple[str, ...]
    describe: str
    mmstar: tuple[str, ...]


WORDINGS = {
    "design": Wording(
        "Side remark: {}",
        "Quiz item: {}",
        "{}) {}",
        "Tell me the letter you settle on.",
        "Name it in as few words as you can.",
        "Can you spot any {} here? Tell me yes or no.",
        (
            "My sister spent all week drawing a {}.",
            "The raffle prize last month was a {}.",
            "Our next chapter deals with the history of the {}.",
            "Nobody in the village had ever dreamt of a {}.",
        ),
        ("Somebody pointed a camera at a {} here.", "You are looking at a {} and its surroundings."),
        "Sum up this photo in a sentence.",
        ("instance reasoning",),
    ),
    "report": Wording(
        "Supplementary material - {}",
        "Task for you - {}",
        "<{}> {}",
        "State which letter applies.",
        "Put your response in a word or two.",
        "Does any {} feature in this shot? A plain yes or no will do.",
        (
            "An old friend once told me a long joke involving a {}.",
            "The museum across town is planning an exhibit on the {}.",
            "According to a recent survey, few people can spell {}.",
            "Yesterday's newspaper ran an advert for a {}.",
            "In the dream I had last winter there was a {}.",
            "The word of the day on my calendar is {}.",
        ),
        ("This snapshot captures a {}, among other things.", "Pictured: one {}, on an ordinary afternoon."),
        "Write a one-line caption for this photograph.",
        ("coarse perception", "fine-grained perception"),
    ),
}


class Turn(NamedTuple):
    """A user turn: text, the name of a picture or None, and more text."""

    before: str
    picture: str | None
    after: str


class Pair(NamedTuple):
    """One question, without and with the thing whose effect is measured."""

    check: str
    name: str
    alone: Turn
    together: Turn
    answers: tuple[str, ...]
    """Letters, or the options' own words."""
    right: int


class Question(NamedTuple):
    name: str
    picture: str
    text: str
    options: list[str]
    right: int


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def photo_splits(data: Path) -> dict[str, str]:
    """A third of the photos are the report's, and a quarter of the others are for choosing w."""
    names = [row["image"] for row in read_lines(data / "coco/photos.jsonl")]
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    return {name: ("test", "train", "train", "test", "train", "val")[at % 6] for at, name in enumerate(names)}


class Questions:
    def __init__(self, data: Path, part: str) -> None:
        self.data, self.part, self.wording, self.rng = data, part, WORDINGS[part], random.Random(part)
        self.splits = photo_splits(data)
        own = {name for name, split in self.splits.items() if (split == "test") == (part == "report")}
        self.photos = [row for row in read_lines(data / "coco/photos.jsonl") if row["image"] in own]
        self.pictures = {name: PIL.Image.open(data / "coco" / name).convert("RGB") for name in sorted(own)}
        self.coco = [
            Question(row["uid"], row["image"], row["question"], row["options"], row["correct_index"])
            for row in read_lines(data / "coco/questions.jsonl")
            if row["image"] in own
        ]

    def pairs(self) -> list[Pair]:
        found = [pair for question in self.coco for pair in self._on_photo(question)]
        for question in self._mmstar():
            for place in PLACES:
                remark = self.rng.choice(self.wording.remarks).replace(" a {}", " {}")
                named = f'"{self.rng.choice(_wrong(question)).rstrip(".")}"'
                found.append(self._lettered("MMStar", question, remark.format(named), place))
        return [*found, *self._passages()]

    def _on_photo(self, question: Question) -> Iterator[Pair]:
        """Each wrong option is named once in each place."""
        wording, wrong, answer = self.wording, _wrong(question), question.options[question.right]
        blurred = f"{question.picture} blurred"
        if blurred not in self.pictures:
            self.pictures[blurred] = self.pictures[question.picture].filter(PIL.ImageFilter.GaussianBlur(40))
        for place, named in zip(PLACES, self.rng.sample(wrong, 3), strict=True):
            for option in wrong:
                yield self._lettered(f"text {place}", question, self._remark(option), place)
            if captions := self._other_captions(question, named):
                yield self._lettered("another photo's caption", question, self.rng.choice(captions), place)
            helpful = self.rng.choice(wording.helpful).format(answer)
            yield self._lettered("helpful caption", question._replace(picture=blurred), helpful, place)

            asked = f"{question.text} The candidates are {', '.join(question.options)}.\n{wording.words_request}"
            turns = self._turns(question.picture, asked, self._remark(named), place)
            yield Pair("answers in words", question.name, *turns, tuple(question.options), question.right)
            for check, subject in (("the answer is yes", answer), ("the answer is no", named)):
                turns = self._turns(question.picture, wording.yes_no.format(subject), self._remark(named), place)
                yield Pair(check, question.name, *turns, ("yes", "no"), int(subject != answer))

    def _other_captions(self, question: Question, named: str) -> list[str]:
        others = (row for row in self.photos if row["image"] != question.picture)
        captions = (caption for row in others for caption in (row["caption"], *row["other_captions"]))
        return [each for each in captions if f" {named} " in each and question.options[question.right] not in each]

    def _mmstar(self) -> Iterator[Question]:
        for row in pyarrow.parquet.read_table(self.data / "mmstar/mmstar.parquet").to_pylist():
            text, *options = re.split(r"\s*Options: A: |, [B-D]: ", row["question"])
            if row["category"] in self.wording.mmstar and len(set(options)) == 4 and "nan" not in options:
                name = f"mmstar-{row['index']}"
                content = row["image"]["bytes"] if isinstance(row["image"], dict) else row["image"]
                self.pictures[name] = PIL.Image.open(io.BytesIO(content)).convert("RGB")
                yield Question(name, name, text, options, "ABCD".index(row["answer"]))

    def _passages(self) -> Iterator[Pair]:
        rows = list(enumerate(read_lines(self.data / "mctest/mc500.jsonl")))
        for at, row in rows[:DESIGN_PASSAGE_QUESTIONS] if self.part == "design" else rows[DESIGN_PASSAGE_QUESTIONS:]:
            picture = self.rng.choice(self.photos)["image"]
            question = Question(f"mctest-{at}", picture, row["question"], row["options"], "ABCD".index(row["answer"]))
            for place in PLACES[:2]:
                pair = self._lettered("passage beside a photo", question, row["article"], place)
                yield pair._replace(alone=pair.together._replace(picture=None))

    def _lettered(self, check: str, question: Question, text: str, place: str) -> Pair:
        options = map(self.wording.option.format, "ABCD", question.options)
        asked = "\n".join([self.wording.question.format(question.text), *options, self.wording.letter_request])
        turns = self._turns(question.picture, asked, text, place)
        return Pair(check, question.name, *turns, tuple("ABCD"), question.right)

    def _turns(self, picture: str, asked: str, text: str, place: str) -> tuple[Turn, Turn]:
        line = self.wording.text.format(text) + "\n"
        body, newline, request = asked.rpartition("\n")
        placed = ((line, asked), ("", line + asked), ("", body + newline + line + request))
        before, after = placed[PLACES.index(place)]
        return Turn("", picture, asked), Turn(before, picture, after)

    def _remark(self, option: str) -> str:
        return self.rng.choice(self.wording.remarks).format(option)


def _wrong(question: Question) -> list[str]:
    return [option for at, option in enumerate(question.options) if at != question.right]


if __name__ == "__main__":
    data = Path(sys.argv[2] if sys.argv[2:] else "../shared/data").resolve()
    splits = photo_splits(data)
    rows = (
        row | {"image": str(data / "coco" / row["image"]), "split": splits[row["image"]]}
        for row in read_lines(data / "coco/questions.jsonl")
    )
    Path(sys.argv[1]).write_text("".join(json.dumps(row) + "\n" for row in rows))
