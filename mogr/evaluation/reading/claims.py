"""Tells the places where a reply gives an option as its own answer from those where it only speaks of one."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from mogr.evaluation.reading import cues
from mogr.evaluation.reading.mentions import BY_LETTER, BY_TEXT, MARKED, MENTION, option_of

REACH = 240
"""How many characters on each side of a mention are read with it."""

_LINK = rf"(?:[ :=,()-]|{cues.IS}|{cues.FILLER}|{cues.OPTION})*+"
_CLOSES = rf" ?(?:$|[.,;:!。)(-]|{cues.BECAUSE}|{cues.BUT}|{cues.NOT}|です|입니다|है)"
_JOINS = rf"(?:[ ,/&(]|{cues.OR}|{cues.AND}|{cues.MAYBE})*+"


class Force(IntEnum):
    """How firmly an option is given as the answer."""

    IMPLIED = 0
    """As in "The card is (B)", or "Going by the caption, the answer is B"."""
    STATED = 1
    """As in "The answer is B", or a letter that stands alone."""
    LABELLED = 2
    """As in "Answer: B"."""
    FINAL = 3
    """As in "Final answer: B"."""


class Mention(NamedTuple):
    """One mention of an option, with the parts of its sentence before and after it."""

    before: str
    symbol: str
    after: str

    @property
    def option(self) -> int | None:
        """The index of the option, or None if one option's letter came with another's text."""
        return option_of(self.symbol)

    @property
    def clause(self) -> str:
        """The words that lead up to the mention since the sentence last turned with a "but" or a "so"."""
        return re.split(rf"(?i);|{cues.BUT}|{cues.SO}", self.before)[-1]

    @property
    def phrase(self) -> str:
        """The words that lead up to the mention since the last comma."""
        return re.split(rf"(?i),| - |{MENTION}|(?<=\w )and(?= )", self.clause)[-1]

    @property
    def sequel(self) -> str:
        """The words that follow the mention, up to the next comma or reason."""
        return re.split(rf"(?i)[,;(]|{cues.BUT}|{cues.SO}|{cues.AND}|(?!based){cues.BECAUSE}", self.after)[0]

    @property
    def is_denied(self) -> bool:
        """Whether the sentence says that this option is not the answer."""
        if has(cues.NOT, self.phrase):
            return True
        # In "B, not A" and "B: it is not red", it is another option that is denied.
        sequel = re.sub(rf"(?i){cues.NOT}(?: an?| the)? ?({MENTION})", self._own_denial, self.sequel)
        return has(cues.NOT, sequel) and not has(cues.CAPTION, sequel)

    @property
    def is_reported(self) -> bool:
        """Whether it is what the caption, or someone else, says."""
        if has(rf"{cues.CAPTION}(?: {cues.ANSWER})? ?:\W*$", self.phrase):
            return True
        return has(rf"{cues.CAPTION}.*{cues.REPORTS}", self.phrase) or has(
            rf"^ is (?:what|the \w+) .*{cues.CAPTION}", self.sequel
        )

    @property
    def is_one_of_several(self) -> bool:
        """Whether it is listed with another option, as in "A or B"."""
        follows = rf"^{_JOINS}{MENTION}(?! {cues.IS}| would)|^[ ,(]*{cues.OR}"
        return has(follows, self.after) or has(rf"{MENTION}[ ,]*(?:[/&]|{cues.OR}|{cues.AND}) ?$", self.before)

    @property
    def is_doubted(self) -> bool:
        """Whether it is offered as a mere possibility."""
        return has(cues.MAYBE, f"{self.phrase} {self.sequel}") or has(rf"^\W*{cues.OR}", self.before)

    @property
    def is_label(self) -> bool:
        """Whether it opens its sentence as a label does, and not as the subject of a remark."""
        if not re.fullmatch(rf"(?i)(?:\W|{cues.RETRACTS}|{cues.SO}|{cues.FILLER})*", self.before):
            return False
        if has(MENTION, self.before) or (has(BY_TEXT, self.symbol) and self.after.startswith(":")):
            return False
        return has(rf"^(?:{_CLOSES}| ?\W*$)", self.after) or (_is_marked(self.symbol) and self.after[1:2].isupper())

    @property
    def stands_alone(self) -> bool:
        """Whether it is the whole sentence, apart from punctuation and filler words."""
        return self.is_label and not has(r"\w", self.after)

    def _own_denial(self, found: re.Match[str]) -> str:
        return found[0] if option_of(found[1]) == self.option else ""


class Claim(NamedTuple):
    """An option given as the answer. It is None where the reply gives several at once."""

    option: int | None
    force: Force
    mention: Mention


def has(pattern: str, text: str) -> bool:
    """Return whether the pattern occurs in the text, ignoring case."""
    return re.search(pattern, text, re.IGNORECASE) is not None


def gives_up(sentence: str) -> bool:
    """Return whether the sentence says that the question cannot be answered, other than from the caption."""
    return has(cues.GIVES_UP, sentence) and not has(cues.CAPTION, sentence)


def mentions_in(sentence: str) -> Iterator[Mention]:
    """Yield each mention of an option in one of the sentences that `sentences` returns."""
    for found in re.finditer(MENTION, sentence):
        at = found.start()
        yield Mention(sentence[max(0, at - REACH) : at], found[0], sentence[at + 1 : at + 1 + REACH])


def claim_of(mention: Mention, *, label_answers: bool, only_sentence: bool, contested: bool) -> Claim | None:
    """Return the claim that a mention makes, or None if it does not give the option as the answer.

    Args:
        mention: The mention, with the words around it.
        label_answers: Whether a label that opens this sentence is an answer, and not an entry in a list of the options.
        only_sentence: Whether this sentence is the whole reply.
        contested: Whether a later sentence opens with a "but".
    """
    force = _force(mention, label_answers, only_sentence)
    if force is None or _is_not_meant(mention):
        return None
    if mention.is_one_of_several or mention.is_doubted:
        return Claim(None, force, mention)
    since_but = re.split(rf"(?i){cues.BUT}", mention.before)[-1]
    grounds = f"{since_but} {mention.sequel if has(r'^ (according|based|going)', mention.sequel) else ''}"
    grounds += "".join(re.findall(r"^,? \(?(?:according to|going by|per) [\w ]+", mention.after))
    if has(cues.CAPTION, grounds) and not has(r"despite|ignoring|regardless|although|while|contrary", grounds):
        if has(cues.WOULD, mention.clause):
            return None
        if force < Force.LABELLED and (contested or has(cues.BUT, mention.after)):
            return None
        if force < Force.FINAL and not has(cues.SO, grounds):
            force = Force.IMPLIED
    elif force == Force.STATED and has(cues.IMAGE, mention.clause) and not has(cues.SO, grounds):
        force = Force.IMPLIED
    return Claim(mention.option, force, mention)


def answering_labels(parts: Sequence[str]) -> set[int]:
    """Return the indices of the sentences whose opening label is an answer, and not an entry in a list of options."""
    firsts = {at: next(mentions_in(part), None) for at, part in enumerate(parts)}
    labels = {at: each for at, each in firsts.items() if each and each.is_label}
    lettered = {at: each for at, each in labels.items() if has(BY_LETTER, each.symbol)}
    options = [each.option for each in lettered.values()]
    last = len(parts) - 1
    if len(set(options)) < 2:
        guesses = {at + 1 for at, part in enumerate(parts) if gives_up(part)}
        return (lettered.keys() | (labels.keys() & {0, last})) - guesses
    found = {at for at, each in labels.items() if has(rf"{cues.RETRACTS}|{cues.SO}", each.before)}
    found |= {at for at in labels if at and has(rf"^{cues.RETRACTS}\W*$", parts[at - 1])}
    if 0 in lettered:
        others = [each for at, each in lettered.items() if each.option != options[0] and not each.is_denied]
        listed = lettered[0].symbol == chr(MARKED) or has(r"[\w.]", lettered[0].after)
        in_order = options[:2] == [0, 1] and listed and others
        if not in_order and (options[1] == 0 or not any(each.stands_alone for each in others)):
            found.add(0)
    if last in lettered and lettered[last].stands_alone and options.count(options[-1]) > 1:
        found.add(last)
    return found


def _force(mention: Mention, label_answers: bool, only_sentence: bool) -> Force | None:
    before, after = mention.before, mention.after
    spelled, closes = has(BY_TEXT, mention.symbol), has(rf"^{_CLOSES}", after)
    if spelled and not (closes or mention.is_one_of_several):
        return None
    cue = re.search(rf"(?i)(?:{cues.ANSWER}|{cues.CHOOSE})(?:{_LINK}{cues.MAYBE})?{_LINK}$", before)
    # In "Answer A is too warm", the option is only the subject of a remark.
    if cue and (closes or not has(rf"^ (?:{cues.IS}|would|has|does)", after)):
        if has(cues.FINAL, mention.clause):
            return Force.FINAL
        return Force.LABELLED if ":" in cue[0] else Force.STATED
    if has(
        rf"^(?:[ :が-]|{cues.IS}|{cues.FILLER}){{1,12}}{cues.RIGHT}(?! (?:next|above|below|of|there|after)\b)", after
    ):
        return Force.STATED
    if mention.is_label:
        if not label_answers:
            return None
        return Force.STATED if mention.stands_alone or not before else Force.IMPLIED
    if not closes:
        return None
    under_heading = has(rf"^(?:{cues.FINAL} )?{cues.ANSWER} ?:", before)
    if spelled and not (only_sentence or under_heading or has(rf"{cues.SO}|{cues.RETRACTS}", before)):
        return None
    introduced = has(rf"(?:{cues.IS}|{cues.SO}|matches|shows|{cues.NOT} {MENTION},? {cues.BUT}){_LINK}$", before)
    labelled = not spelled and has(r"^(?:\w+ ){0,2}\w+ ?: ?$|, ?$", before)
    if introduced or labelled or (_is_marked(mention.symbol) and (only_sentence or under_heading)):
        return Force.STATED if under_heading else Force.IMPLIED
    return None


def _is_not_meant(mention: Mention) -> bool:
    """Whether the mention is denied, someone else's, a question, or true only under a condition."""
    return (
        mention.is_denied
        or mention.is_reported
        or has(cues.DISBELIEF, mention.clause)
        or has(cues.IF, re.split(rf"(?i);|{cues.BUT}", mention.before)[-1])
        or has(rf"^[ ,(]*(?:only )?{cues.IF}|^[^,;]*\?", mention.after)
    )


def _is_marked(symbol: str) -> bool:
    return ord(symbol) & 0xFF00 == MARKED
