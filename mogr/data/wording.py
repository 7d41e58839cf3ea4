"""What can be told from an option's words alone."""

import re
import unicodedata
from functools import lru_cache

from num2words import num2words

from mogr.data.item import LETTERS, Item

_NUMBER_WORDS = {num2words(number): str(number) for number in (*range(21), *range(30, 100, 10))}
_NUMBER = r"\d+(?:\.\d+)?"
_ABOUT_OTHER_OPTIONS = re.compile(
    r"\b(?:all|none|both|neither|either) (?:of )?(?:the )?(?:above|of these|of them|(?:other )?(?:option|choice)s)\b"
    r"|\A(?:all|both|neither|other answers?)\W*\Z|\bboth [a-e] ?(?:,|and|&)",
    re.IGNORECASE,
)
_ASKS_FOR_THE_FALSE = re.compile(
    r"\b(?:NOT|EXCEPT)\b|(?i:\bwhich\b[^.?]*(?:\bnot\b|n't\b|\b(?:cannot|except|incorrect|false|untrue)\b))"
)


@lru_cache(2**18)
def normalize(text: str) -> str:
    """Equal for texts that differ only in case, articles, punctuation or the spelling of a number."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    tokens = re.findall(rf"{_NUMBER}|[^\W\d]+|[^\w\s.,;!?'\"\u2019]", re.sub(r"(?<=[a-z]{2})-(?=[a-z]{2})", " ", plain))
    words = [token for token in tokens if token not in ("a", "an", "the")] or tokens
    return " ".join(_NUMBER_WORDS.get(word) or re.sub(r"(\.\d*?[1-9])0+$|\.0+$", r"\1", word) for word in words)


@lru_cache(2**18)
def numeric_tokens(text: str) -> str:
    """Its numbers, signs and one-letter labels. Sentence encoders blur these, though they make another answer."""
    return " ".join(word for word in normalize(text).split() if len(word) == 1 or not word.isalpha())


def overlaps(first: str, second: str) -> bool:
    """Whether one only adds words to the other, as 'playing golf' does to 'golf'."""
    shorter, longer = sorted((set(normalize(text).split()) for text in (first, second)), key=len)
    return (
        shorter < longer and numeric_tokens(first) == numeric_tokens(second) and not (longer - shorter) & {"no", "not"}
    )


def mentions(text: str, option: str, share: float = 1.0) -> bool:
    """Whether a text holds that share of an option's words, in the singular or the plural."""
    said, wanted = ({word.removesuffix("s") for word in normalize(each).split()} for each in (text, option))
    return bool(wanted) and len(said & wanted) >= share * len(wanted)


def only_in(option: str, answer: str) -> str:
    """The words that tell a wrong option from the right one: 'blue', of 'blue shirt' against 'red shirt'."""
    return " ".join(word for word in normalize(option).split() if not mentions(answer, word))


def form(text: str) -> str:
    """Options of different forms do not belong in one question: 25° is no rival to Yes, to 3 m or to a sentence."""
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
    """Such as 'none of the above', whose truth changes with the options around it."""
    return bool(_ABOUT_OTHER_OPTIONS.search(text))


def asks_for_the_false(question: str) -> bool:
    """Such as 'Which is not...', to which nearly any stray text is a right answer."""
    return bool(_ASKS_FOR_THE_FALSE.search(question))


def lettered_question(item: Item) -> str:
    """Return the question with its hint, as a prompt to a chat model shows it."""
    options = (f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False))
    return "\n".join([*([f"Hint: {item.hint}"] if item.hint else []), f"Question: {item.question}", *options])
