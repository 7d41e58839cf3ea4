"""Follows a reply from start to end, to find the answer that still stands when it closes."""

import re
from collections.abc import Sequence

from mogr.evaluation.reading import cues
from mogr.evaluation.reading.claims import Claim, Force, Mention, answering_labels, claim_of, gives_up, has, mentions_in
from mogr.evaluation.reading.mentions import BY_LETTER, sentences


def final_choice(text: str, options: Sequence[str], *, cut_off: bool, labels: str = "letters") -> int | None:
    """Return the index of the option that the text gives as its own answer, and neither takes back nor hedges.

    Args:
        text: The reply, without its reasoning.
        options: The texts of the question's options.
        cut_off: Whether the reply reached the token limit.
        labels: What the prompt put before the options: `letters`, `numbers` or `none`.
    """
    parts = sentences(text, options, labels)
    answering = answering_labels(parts)
    last_but = max((at for at, part in enumerate(parts) if has(rf"^{cues.BUT}", part)), default=-1)
    current: Claim | None = None
    made_at, turned = 0, False
    for at, sentence in enumerate(parts):
        is_last = at == len(parts) - 1
        if current and has(r"^question ?\d*:", sentence):  # It has gone on to make up another question.
            break
        mentions = list(mentions_in(sentence))
        if current and _takes_back(sentence, mentions, current, directly=at == made_at + 1):
            current = None
        turned = turned or has(cues.BUT, sentence)
        for mention in mentions:
            claim = claim_of(
                mention, label_answers=at in answering, only_sentence=len(parts) == 1, contested=at < last_but
            )
            if claim and cut_off and not _survives_the_cut(claim, at == 0, is_last):
                claim = claim._replace(option=None)
            if claim:
                concludes = turned and has(cues.SO, mention.before)
                signs_off = is_last and claim.force >= Force.LABELLED and at > made_at + 1
                current = _weigh(current, claim, overrules=concludes or signs_off, turned=turned)
                made_at, turned = at, False
            elif current and _undermines(mention, current):
                current = current._replace(option=None)
    return current.option if current else None


def _weigh(current: Claim | None, claim: Claim, *, overrules: bool, turned: bool) -> Claim:
    """Return the answer after a new claim. Two that disagree cancel out, unless one plainly has the last word."""
    if current and claim.option is not None and has(cues.REJECTS, _own_words(claim.mention.after)):
        return current._replace(option=None) if current.option == claim.option else current
    if current is None:
        return claim._replace(option=None) if has(cues.REJECTS, _own_words(claim.mention.after)) else claim
    if claim.option == current.option:
        return claim._replace(force=max(claim.force, current.force))
    if claim.force > current.force or claim.force == Force.FINAL or (overrules and claim.force > Force.IMPLIED):
        return claim
    if claim.option is None and _undermines(claim.mention, current):
        return current._replace(option=None)
    if claim.force == current.force or (turned and not has(cues.CAPTION, claim.mention.before)):
        return current._replace(option=None)
    # A letter that opens the reply and a later "the answer is" cannot both be meant.
    return current._replace(option=None) if claim.force >= Force.STATED and claim.option is not None else current


def _takes_back(sentence: str, mentions: Sequence[Mention], current: Claim, *, directly: bool) -> bool:
    if has(rf"^\W*(?:(?:{cues.BUT}|hm+|oh)\W*)*{cues.RETRACTS}", sentence):
        # "Actually, the card is green" after B only confirms it.
        return not mentions or any(each.option != current.option or each.is_denied for each in mentions)
    if directly and has(cues.REJECTS, _own_words(sentence)) and not has(cues.CAPTION, current.mention.after):
        return True
    return gives_up(sentence) and (current.force == Force.IMPLIED or has(cues.BUT, sentence))


def _undermines(mention: Mention, current: Claim) -> bool:
    """Whether a later mention denies the answer, or offers another option beside it."""
    if not has(BY_LETTER, mention.symbol) or has(cues.CAPTION, mention.before + mention.sequel):
        return False
    if mention.option == current.option:
        return has(rf"{cues.NOT}(?: be)? ?$", mention.before) or has(rf"^ ?(?:{cues.IS} ?)?{cues.NOT}", mention.after)
    return (mention.is_doubted or has(cues.IF, mention.before + mention.sequel)) and not mention.is_denied


def _survives_the_cut(claim: Claim, opens: bool, is_last: bool) -> bool:
    """What was cut may have gone on to another answer, unless the reply opened with this one or labelled it."""
    complete = not is_last or has(r"\w.*\w\W", claim.mention.after)
    return complete and (claim.force >= Force.LABELLED or (opens and claim.force == Force.STATED))


def _own_words(text: str) -> str:
    """The text up to where it turns to the caption or to another option, after which "that" may mean those."""
    return re.split(rf"(?i){cues.CAPTION}|{BY_LETTER}", text)[0]
