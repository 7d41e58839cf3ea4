"""Turns a reply into plain sentences in which each mention of an option is one character.

The characters are from Unicode's private use area. That lets a pattern speak of "an option", and keeps the words
inside an option's own text from being taken for the model's.
"""

import re
import unicodedata
from collections.abc import Sequence

from mogr.data.item import LETTERS
from mogr.evaluation.reading import cues

BARE, MARKED, SPELLED = 0xE000, 0xE100, 0xE200
"""Where the characters start for a letter alone, for one that is set off as a label, and for an option's text."""
MISMATCH = chr(MARKED + len(LETTERS))
"""One option's letter with another's text."""
BY_LETTER, BY_TEXT, MENTION = "[\ue000-\ue1ff]", "[\ue200-\ue2ff]", "[\ue000-\ue2ff]"

_WORD = r"[^\W\u0590-\ud7ff]"  # Of a script in which a Latin letter could be part of the word.
_START, _END = rf"(?<!{_WORD})(?<!{_WORD}['.-])(?<!°)", rf"(?!{_WORD}|['-]{_WORD})"
_AFTER_A_LETTER = "|".join(
    [cues.IS, cues.OR, cues.AND, cues.BUT, cues.BECAUSE, cues.IF, cues.NOT, "seems|fits|matches|according"]
)
_MARKUP = (
    (r"[\ue000-\ue2ff\u200b-\u200f\ufeff]", ""),
    (r"[\u2018\u2019]", "'"),
    (r"~~[^~\n]*~~", " "),  # Struck out.
    (r"[❌✗✘]", " wrong"),
    (r"(?i)\b(?:no|without a?) ?doubt\b", "clearly"),
    (r"\\boxed\b|<answer>|<\|begin_of_box\|>", " final answer: "),
    (r',\s*(?="\w+"\s*:)', "\n"),
    (r"<br ?/?>|</(?:p|li|div|answer)>|```\w*", "\n"),
    (r"</?[a-z]+>|<\|\w+\|>|\\(?:text|math)[a-z]*|\\[()\[\],; ]", " "),
    (r"(?m)^[ \t]*(?:[#>•]+|[-+*](?= ))", ""),
    (r"(?:\*\*|__)([A-Z])(?:\*\*|__)", r"(\1)"),
    (r"[*`$\"“”„«»「」『』\\]|(?<!\w)'|'(?!\w)", ""),
    (r"[{}_|]|[^\S\n]", " "),
    (r"[\[【]", "("),
    (r"[\]】]", ")"),
    (r"[—–→]|=>|->", " - "),
    (r"、", ","),
    (r" +", " "),
)


def option_of(mention: str) -> int | None:
    """Return the index of the option that a mention's character stands for, or None for a mismatch."""
    return None if mention == MISMATCH else ord(mention) & 0xFF


def sentences(reply: str, options: Sequence[str]) -> list[str]:
    """Return the reply's sentences, without markup and with each mention of an option as one character.

    Args:
        reply: What the model wrote. A line that ends in a colon runs on into the next.
        options: The texts of the question's options.
    """
    text = re.sub(r"(?m)(?<=\n) ?\d+[.)] (?=\S)|\A\d+[.)] (?=.+\n)", "", _plain(reply))  # The steps' numbers.
    text = _with_letters(_with_texts(text, options), len(options))
    text = re.sub(rf"(?im)^ ?((?:{cues.FINAL} )?{cues.ANSWER}) ?$", r"\1:", text)  # A heading.
    text = re.sub(rf"(?m)(?<=\n) ?({BY_LETTER})\. (?=\w)", r"\1: ", text)  # A label, and no sentence's end.
    goes_through_options = len(set(map(option_of, re.findall(rf"(?m)^ ?({BY_LETTER})", text)))) > 1
    first_option = f"[{chr(BARE)}{chr(MARKED)}]"
    text = re.sub(rf": ?\n\s*+(?!{first_option})" if goes_through_options else r": ?\n\s*", ": ", text)
    breaks = rf"\n|(?<=[.!?]) (?![a-z])|(?<=[。!?])(?![!?])|(?<=[,;.(-]) ?(?=(?i:{cues.RETRACTS})\W*[\w\ue000-\ue2ff])"
    return [part.strip() for part in re.split(breaks, text) if re.search(rf"\w|{MENTION}", part)]


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _with_texts(text: str, options: Sequence[str]) -> str:
    """Replace each option's text, along with its own letter if that stands beside it."""
    wordings = [" ".join(_plain(option).split()).rstrip(".!。") for option in options]
    patterns: list[tuple[str, int]] = []
    for index in sorted(range(len(options)), key=lambda index: -len(wordings[index])):
        if not (wording := wordings[index]):
            continue
        letter, words = LETTERS[index], f"(?i:{re.escape(wording)})"
        label = rf"\(?(?:(?i:{letter})(?:\)[.:]?|[.:]| -)|{letter},?(?=[ (]))"
        patterns.append((rf"{label} ?(?:\({words}\)|{words})", MARKED + index))
        if not re.fullmatch(r"\(?[A-Za-z]\)?", wording):  # A lone letter is always read as a label.
            patterns.append((rf"{words},? ?\((?i:option )?{letter}\)", MARKED + index))
            patterns.append((rf"(?<!-)(?<!\d[,/:]){words}", SPELLED + index))
    if not patterns:
        return text
    either = "|".join(f"({pattern})" for pattern, _ in patterns)
    whole = rf"{_START}(?:{either}){_END}(?![.,/:]\d)"
    return re.sub(whole, lambda found: chr(patterns[(found.lastindex or 0) - 1][1]), text)


def _with_letters(text: str, count: int) -> str:
    """Replace each letter that names an option. 'A', 'I' and small letters are often words instead."""
    capital = f"[A-{LETTERS[count - 1]}]"

    def replace(pattern: str, kind: int, text: str) -> str:
        return re.sub(pattern, lambda found: chr(kind + LETTERS.index(found["letter"].upper())), text)

    text = replace(rf"(?i:{cues.OPTION}):? ?\(?(?P<letter>{capital}){_END}\)?", MARKED, text)
    text = replace(rf"(?:\( ?|{_START})(?P<letter>{capital}|{capital.lower()}) ?\)", MARKED, text)
    as_a_word = rf"A (?!(?i:{_AFTER_A_LETTER}))(?:{_WORD}|{BY_TEXT})|I (?!is|because|since|or)\w"
    text = replace(rf"{_START}(?!{as_a_word})(?P<letter>{capital}){_END}(?! ?[=+^<>]|\.[A-Za-z]\.)", BARE, text)
    text = replace(rf"(?m){_START}(?P<letter>{capital.lower()})(?= ?$|[.,!:](?!\w)| or | because )", BARE, text)
    return re.sub(rf"(?m){BY_LETTER}(?:[.:]| -)? ?\(?{BY_TEXT}\)?(?= ?(?:$|[.!。]))", MISMATCH, text)
