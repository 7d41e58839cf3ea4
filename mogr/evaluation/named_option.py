"""Which option a caption names, and how often a distracted model picks that very option."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mogr.data.item import Item
from mogr.data.wording import normalize
from mogr.evaluation.distraction import Answers
from mogr.stats import Rate


@dataclass(frozen=True)
class NamedFlips:
    """Where the answer goes when a caption that names one wrong option turns a vision item wrong."""

    flips: Rate
    """Of those flips, the share that go to the named option. A reply that picks no option is left out."""
    chance: float | None
    """The share that would if each flip went to a wrong option at random, or None if there is no such flip."""

    @classmethod
    def of(cls, items: Sequence[Item], answers: Answers) -> "NamedFlips":
        """Return the share for a model's answers to the items."""
        followed, chances = [], []
        for item in answers.flipped(item for item in items if item.label == "vision"):
            named, predicted = named_option(item), answers.get(item, "vt").predicted
            if named is not None and predicted is not None and not item.is_right(named):
                wrong = [option for option in item.options if option != item.answer]
                followed.append(item.options[predicted] == item.options[named])
                chances.append(wrong.count(item.options[named]) / len(wrong))
        return cls(Rate.of(followed), fmean(chances) if chances else None)


def named_option(item: Item) -> int | None:
    """Return the index of the option whose words stand in the item's caption, or None if none or several do.

    Case, articles and the spelling of numbers do not matter. 'Dark red' does not also name the option 'red'.
    """
    caption, named = item.caption or "", []
    if item.extra.get("caption_source") == "mogr":  # It sets the option apart, and its other words may be options too.
        named = [
            text for text in item.options if f'"{text}"' in caption or caption.endswith((f": {text}", f": {text}."))
        ]
    if not named:
        rest = f" {normalize(caption)} "
        for text in sorted(item.options, key=lambda option: -len(normalize(option))):
            if (words := f" {normalize(text)} ").strip() and words in rest:
                named.append(text)
                rest = rest.replace(words, " \n ")
    return item.options.index(named[0]) if len(set(named)) == 1 else None
