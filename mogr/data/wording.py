"""What can be told from the words of an option or a question, without a model. The rules are for English."""

import re
import unicodedata
from functools import lru_cache

from num2words import num2words

from mogr.data.item import IMAGE_MARKER, LETTERS, Item

_NUMBER_WORDS = {num2words(number): str(number) for number in (*range(21), *range(30, 100, 10))}
_NUMBER = r"\d+(?:\.\d+)?"
_ABOUT_OTHER_OPTIONS = re.compile(
    r"\b(?:all|none|both|neither|either) (?:of )?(?:the )?(?:above|of these|of them|(?:other )?(?:option|choice)s)\b"
    r"|\A(?:all|both|neither|other answers?)\W*\Z|\bboth [a-e] ?(?:,|and|&)",
    re.IGNORECASE,
)
_POINTS_AT_AN_IMAGE = re.compile(
    r"\b(?:first|second|third|[a-z]+th|last) (?:image|picture|photo|figure)\b"
    r"|\b(?:image|picture|photo|figure) (?:\d+|(?-i:[A-Z]))\b",
    re.IGNORECASE,
)
_ASKS_FOR_THE_FALSE = re.compile(
    r"\b(?:NOT|EXCEPT)\b|(?i:\bwhich\b[^.?]*(?:\bnot\b|n't\b|\b(?:cannot|except|incorrect|false|untrue)\b))"
)
_ASKS_AMONG_THE_OPTIONS = re.compile(
    r"\bwhich (?:one )?(?:of (?:these|those|the following|the (?:option|choice|statement)s)|options?|statements?"
    r"|is (?:right|correct|true))\b(?![^.?]*\b(?:best|most|least|main|\w{3,}(?<!for)(?<!inter)est)\b)",
    re.IGNORECASE,
)


@lru_cache(2**18)
def normalize(text: str) -> str:
    """Return a form that is equal for texts that differ only in case, articles, punctuation or a number's spelling."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    tokens = re.findall(rf"{_NUMBER}|[^\W\d]+|[^\w\s.,;!?'\"\u2019]", re.sub(r"(?<=[a-z]{2})-(?=[a-z]{2})", " ", plain))
    words = [token for token in tokens if token not in ("a", "an", "the")] or tokens
    return " ".join(_NUMBER_WORDS.get(word) or re.sub(r"(\.\d*?[1-9])0+$|\.0+$", r"\1", word) for word in words)


@lru_cache(2**18)
def numeric_tokens(text: str) -> str:
    """Return a text's numbers, signs and one-letter labels.

    Sentence encoders blur these, although a change in one of them makes another answer.
    """
    return " ".join(word for word in normalize(text).split() if len(word) == 1 or not word.isalpha())


def overlaps(first: str, second: str) -> bool:
    """Return whether one of two texts only adds words to the other, as 'playing golf' does to 'golf'.

    Args:
        first: Either text.
        second: The other text.
    """
    shorter, longer = sorted((set(normalize(text).split()) for text in (first, second)), key=len)
    return (
        shorter < longer and numeric_tokens(first) == numeric_tokens(second) and not (longer - shorter) & {"no", "not"}
    )


def mentions(text: str, option: str, share: float = 1.0) -> bool:
    """Return whether a text holds an option's words, in the singular or the plural.

    Args:
        text: The text to search, such as a caption.
        option: The words to look for, in any order.
        share: The share of those words that must occur.
    """
    said, wanted = ({word.removesuffix("s") for word in normalize(each).split()} for each in (text, option))
    return bool(wanted) and len(said & wanted) >= share * len(wanted)


def distinguishing_words(option: str, answer: str) -> str:
    """Return the words that tell a wrong option from the right one, such as 'blue' in 'blue shirt'.

    Args:
        option: The wrong option, such as 'blue shirt'.
        answer: The right answer, such as 'red shirt'.
    """
    return " ".join(word for word in normalize(option).split() if not mentions(answer, word))


def option_form(text: str) -> str:
    """Return the kind of answer that a text is, such as yes or no, a number with its unit, or words.

    Options of different forms do not belong in one question, since 25° is no alternative to Yes or to 3 m.
    """
    text = text.strip().rstrip(".")
    if text.lower() in ("yes", "no", "true", "false"):
        return "yes or no" if text.lower() in ("yes", "no") else "true or false"
    if text.lower() in _NUMBER_WORDS:
        return "number word"
    if len(text) == 1 and text.islower():
        return "small letter"
    shape = re.sub(rf"-?{_NUMBER}(?:,\d{{3}})*", "0", text)
    if "0" in shape and len(re.findall(r"[^\W\d]{3,}", shape)) <= 1:
        return shape
    labels = re.sub(r"\b[A-Z]\b", "A", text)
    return labels if re.fullmatch(r"A(?:\W+(?:and )?A)*", labels) else "words"


def is_about_other_options(text: str) -> bool:
    """Return whether an option is like 'none of the above', whose truth depends on the options around it."""
    return bool(_ABOUT_OTHER_OPTIONS.search(text))


def points_at_an_image(text: str) -> bool:
    """Return whether an option is like '<image 2>' or 'the second image', which picks one of a question's images."""
    return bool(IMAGE_MARKER.search(text) or _POINTS_AT_AN_IMAGE.search(text))


def asks_for_the_false(question: str) -> bool:
    """Return whether a question is like 'Which is not...', to which nearly any stray text is a right answer."""
    return bool(_ASKS_FOR_THE_FALSE.search(question))


def asks_among_the_options(question: str) -> bool:
    """Return whether a question is like 'Which of these is in the picture?', to which many texts are right.

    A question such as 'Which of these is the largest?' has one answer whatever its options are.
    """
    return bool(_ASKS_AMONG_THE_OPTIONS.search(question))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as '1 item' or '1,200 items'.

    Args:
        count: How many there are.
        noun: A noun in the singular, whose plural adds an s.
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def lettered_question(item: Item) -> str:
    """Return the question with its hint, as a prompt to a chat model shows it."""
    options = (f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False))
    return "\n".join([*([f"Hint: {item.hint}"] if item.hint else []), f"Question: {item.question}", *options])
