"""An item's usable candidates, and the sieve that they have passed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mogr.data.item import Item
from mogr.data.wording import is_about_other_options, normalize, numeric_tokens, overlaps
from mogr.easy_options.heuristics import wrong_options
from mogr.models.embedder import Embedder


@dataclass
class Candidates:
    item: Item
    candidates: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """Each text that was turned down, and why."""
    unjudged: int = 0
    """How many of the candidates stayed without a verdict, because no judge ran or its reply was unreadable."""

    def drop(self, texts: Sequence[str], reason: str) -> None:
        self.dropped |= dict.fromkeys(texts, reason)
        self.candidates = [text for text in self.candidates if text not in self.dropped]


@dataclass(frozen=True)
class DuplicateFilter:
    encoder: Embedder
    paraphrase: float

    def offer(self, shortlists: Sequence[Candidates], offers: Sequence[Sequence[str]]) -> list[list[str]]:
        """Add to each shortlist what passes of its offer, in order, and return what was added."""
        own = [text for shortlist in shortlists for text in (shortlist.item.answer, *shortlist.candidates)]
        self.encoder.texts(list({*own, *(text for offer in offers for text in offer)}))
        return [self._offer(shortlist, offer) for shortlist, offer in zip(shortlists, offers, strict=True)]

    def _offer(self, shortlist: Candidates, offer: Sequence[str]) -> list[str]:
        item, start = shortlist.item, 1 + len(shortlist.candidates)
        new = [
            text for text in dict.fromkeys(offer) if text not in shortlist.dropped and text not in shortlist.candidates
        ]
        texts = [item.answer, *shortlist.candidates, *new]
        vectors, authored = self.encoder.texts(texts), wrong_options(item)
        close = (vectors @ vectors.T >= self.paraphrase).tolist()
        kept, gists = list(range(start)), {normalize(text) for text in texts[:start]}
        for index, text in enumerate(new, start):
            # The benchmark's own wrong options are known to differ from its answer, however alike they read.
            alike = [] if text in authored else [other for other in kept if close[index][other]]
            alike = [other for other in alike if numeric_tokens(texts[other]) == numeric_tokens(text)]
            if not normalize(text) or is_about_other_options(text) or len(text) > 200 + 3 * len(item.answer):
                shortlist.dropped[text] = "cannot stand as an option"
            elif (
                normalize(text) == normalize(item.answer)
                or 0 in alike
                or (text not in authored and overlaps(text, item.answer))
            ):
                shortlist.dropped[text] = "repeats the answer"
            elif normalize(text) in gists or alike:
                shortlist.dropped[text] = "repeats another candidate"
            else:
                kept.append(index)
                gists.add(normalize(text))
        shortlist.candidates = [texts[index] for index in kept[1:]]
        return shortlist.candidates[start - 1 :]
