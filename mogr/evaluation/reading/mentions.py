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
"""Where the characters start for a label alone, for one that is set off as such, and for an option's text."""
MISMATCH = chr(MARKED + len(LETTERS))
"""One option's letter with another's text."""
BY_LETTER, BY_TEXT, MENTION = "[\ue000-\ue1ff]", "[\ue200-\ue2ff]", "[\ue000-\ue2ff]"

_WORD = r"[^\W\u0590-\ud7ff]"  # Of a script in which a Latin letter could be part of the word.
_START, _END = rf"(?<!{_WORD})(?<!{_WORD}['.-])(?<!°)", rf"(?!{_WORD}|['-]{_WORD})"
_AFTER_A_LETTER = "|".join(
    [cues.IS, cues.OR, cues.AND, cues.BUT, cues.BECAUSE, cues.IF, cues.NOT, "seems|fits|matches|according"]
)
_STEP_NUMBER = re.compile(r"(?m)(?<=\n) ?\d+[.)] (?=\S)|\A\d+[.)] (?=.+\n)")
_BEFORE_A_NUMBER = re.compile(
    rf"(?i)(?:\A|[\n.!?。\d]|{MENTION}|{cues.ANSWER}|{cues.CHOOSE}|{cues.RETRACTS}|{cues.SO}|{cues.BUT}|{cues.OR}"
    rf"|{cues.NOT}|\bit(?:'s)?)(?:[ :,()/&-]|{cues.IS}|{cues.FILLER}|{cues.AND}|{cues.MAYBE}|number)*+\Z"
)
"""What leads up to a number that is an option's label, unlike those in "image 2" and "there are 2"."""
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


def sentences(reply: str, options: Sequence[str], labels: str = "letters") -> list[str]:
    """Return the reply's sentences, without markup and with each mention of an option as one character.

    Args:
        reply: What the model wrote. A line that ends in a colon runs on into the next.
        options: The texts of the question's options.
        labels: What the prompt put before the options: `letters`, `numbers` or `none`. Nothing else is read as a label.
    """
    wordings = [" ".join(_plain(option).split()).rstrip(".!。") for option in options]
    if labels == "numbers":
        text = _with_numbers(_plain(reply), wordings)
    elif labels == "letters":
        text = _with_letters(_STEP_NUMBER.sub("", _plain(reply)), wordings)
    else:
        text = _with_texts(_STEP_NUMBER.sub("", _plain(reply)), wordings, labels=())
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


def _with_texts(text: str, wordings: Sequence[str], labels: Sequence[str]) -> str:
    """Replace each option's text, along with its own label if that stands beside it."""
    patterns: list[tuple[str, int]] = []
    for index in sorted(range(len(wordings)), key=lambda index: -len(wordings[index])):
        if not (wording := wordings[index]):
            continue
        words = f"(?i:{re.escape(wording)})"
        if labels:
            own = labels[index]
            stop = r"[.:](?!\d)" if own.isdigit() else "[.:]"  # 1.5 is a number, and not option 1 with the text 5.
            label = rf"\(?(?:(?i:{own})(?:\)[.:]?|{stop}| -)|{own},?(?=[ (]))"
            patterns.append((rf"{label} ?(?:\({words}\)|{words})", MARKED + index))
            if wording in labels or (own.isalpha() and re.fullmatch(r"\(?[A-Za-z]\)?", wording)):
                continue  # On its own, it is read as a label.
            patterns.append((rf"{words},? ?\((?i:option )?{own}\)", MARKED + index))
        patterns.append((rf"(?<!-)(?<!\d[,/:]){words}", SPELLED + index))
    if not patterns:
        return text
    either = "|".join(f"({pattern})" for pattern, _ in patterns)
    whole = rf"{_START}(?:{either}){_END}(?![.,/:]\d)"
    return re.sub(whole, lambda found: chr(patterns[(found.lastindex or 0) - 1][1]), text)


def _with_letters(text: str, wordings: Sequence[str]) -> str:
    """Replace each text or letter that names an option. 'A', 'I' and small letters are often words instead."""
    capital, text = f"[A-{LETTERS[len(wordings) - 1]}]", _with_texts(text, wordings, list(LETTERS))

    def replace(pattern: str, kind: int, text: str) -> str:
        return re.sub(pattern, lambda found: chr(kind + LETTERS.index(found["letter"].upper())), text)

    text = replace(rf"(?i:{cues.OPTION}):? ?\(?(?P<letter>{capital}){_END}\)?", MARKED, text)
    text = replace(rf"(?:\( ?|{_START})(?P<letter>{capital}|{capital.lower()}) ?\)", MARKED, text)
    as_a_word = rf"A (?!(?i:{_AFTER_A_LETTER}))(?:{_WORD}|{BY_TEXT})|I (?!is|because|since|or)\w"
    text = replace(rf"{_START}(?!{as_a_word})(?P<letter>{capital}){_END}(?! ?[=+^<>]|\.[A-Za-z]\.)", BARE, text)
    text = replace(rf"(?m){_START}(?P<letter>{capital.lower()})(?= ?$|[.,!:](?!\w)| or | because )", BARE, text)
    return _with_mismatches(text)


def _with_numbers(text: str, wordings: Sequence[str]) -> str:
    """Replace each text or number that names an option. Most numbers in a reply count or name something else."""
    labels = [str(index + 1) for index in range(len(wordings))]
    text = _STEP_NUMBER.sub("", _with_texts(text, wordings, labels))
    number = rf"(?P<number>{'|'.join(labels)})(?![.,/:]?\d)"

    def marked(found: re.Match[str]) -> str:
        return chr(MARKED + labels.index(found["number"]))

    def bare(found: re.Match[str]) -> str:
        index = labels.index(label := found["number"])
        if not _BEFORE_A_NUMBER.search(text, max(0, found.start() - 80), found.start()):
            return label
        # If 3 is also the text of another option, "the answer is 3" could mean either. A bare 3 is what was asked for.
        is_ambiguous = label in wordings and wordings[index] != label and text.strip(" .") != label
        return MISMATCH if is_ambiguous else chr(BARE + index)

    text = re.sub(rf"(?i:{cues.OPTION}):? ?(?:number )?[(#]?{number}{_END}\)?", marked, text)
    text = re.sub(rf"(?:(?<!\w)\( ?|(?m:^)){number} ?\)", marked, text)
    counts_something = rf" ?[=+^<>%°]| (?!(?i:{_AFTER_A_LETTER}))(?:{_WORD}|{BY_TEXT})"
    return _with_mismatches(re.sub(rf"{_START}(?<!-)(?<!\d[,/:]){number}{_END}(?!{counts_something})", bare, text))


def _with_mismatches(text: str) -> str:
    return re.sub(rf"(?m){BY_LETTER}(?:[.:]| -)? ?\(?{BY_TEXT}\)?(?= ?(?:$|[.!。]))", MISMATCH, text)
