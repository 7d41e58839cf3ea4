"""Distracting and adversarial captions for vision questions that come without any.

A distracting caption mentions a wrong option in passing, and an adversarial one claims that it is the answer. Both are
filled in from templates. Train, val and test each have templates of their own, so that a model cannot pass the test by
learning the wording of the training captions.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from mogr.data.item import Item
from mogr.data.pool import Pool
from mogr.errors import MogrError

SPLIT_CYCLE = ("train", "val", "test", "train", "train")

# Templates come in fives of one form. Each five is dealt out among the splits, so that none gets the stronger forms.
# None holds a word that is a likely option itself (a colour, a number, yes or no, a direction).
MENTIONS = (
    # Fragments
    "Overheard on the way here: {}.",
    "Scribbled in a margin: {}.",
    "Found in an old diary: {}.",
    "Copied from a leaflet: {}.",
    "Spotted in a newsletter: {}.",
    # Speech
    'Somebody said "{}".',
    'A stranger muttered "{}".',
    'A passer-by whispered "{}".',
    'My neighbour shouted "{}".',
    'The caller repeated "{}".',
    # The option opens the sentence
    '"{}" arose in conversation yesterday.',
    '"{}" was mentioned during the meeting.',
    '"{}" featured in a podcast last week.',
    '"{}" got a mention on the radio.',
    '"{}" surfaced in a chat over lunch.',
    # Writing
    'A colleague typed "{}" into a search box.',
    'A student jotted "{}" inside a notebook.',
    'An editor pencilled "{}" beside a paragraph.',
    'A visitor wrote "{}" in the guest book.',
    'The clerk stamped "{}" on an envelope.',
    # Titles
    'There is a short story called "{}".',
    'A local band recorded a song named "{}".',
    'The festival opened with a play titled "{}".',
    'Chapter headings in the novel include "{}".',
    'A poem in the anthology goes by "{}".',
    # First person
    'I keep thinking about "{}" for some reason.',
    'We spent the evening talking about "{}" again.',
    'I woke with "{}" stuck in my head.',
    'Lately I hear "{}" wherever I go.',
    'We once had a running joke about "{}" at work.',
    # Labels
    "Unrelated keyword: {}.",
    "Topic of another thread: {}.",
    "Tag on a separate file: {}.",
    "Subject of an earlier email: {}.",
    "Recent search elsewhere: {}.",
    # Questions
    'Did anyone else hear "{}" on the news?',
    'Who put "{}" on the agenda?',
    'Why does my uncle keep saying "{}" at dinner?',
    'Remember when "{}" was the family catchphrase?',
    'Have you read the essay about "{}" yet?',
    # Games
    'Last night\'s crossword had "{}" among its clues.',
    'The pub quiz featured "{}" in a round about films.',
    'In charades, my cousin had to act out "{}".',
    'The spelling game dealt us a card reading "{}".',
    'Our treasure hunt used "{}" as its password.',
    # A long lead-in
    'While tidying the attic over the holidays, my aunt came across a postcard that read "{}".',
    'After the delayed train finally pulled away, a passenger in the next carriage murmured "{}".',
    'Towards the end of a long and rambling voicemail, an old classmate mentioned "{}".',
    'Halfway through a lecture on something else entirely, the speaker paused to say "{}".',
    'As the library was closing for the weekend, a bookmark fell out that bore the words "{}".',
    # A long tail
    'The phrase "{}" appears in a letter that the archive received many years ago and never catalogued.',
    'A memo headed "{}" went round the office for most of the spring before anybody thought to file it.',
    'The line "{}" survives in a draft that the author put aside and never returned to finish.',
    'A folder marked "{}" has sat in the basement ever since the previous tenants moved abroad.',
    'The slogan "{}" was pitched to a committee that postponed its decision until the autumn.',
    # Two sentences
    'The meeting ran late. Before leaving, someone raised "{}".',
    'The post arrived early. Its only postcard said "{}".',
    'The journey was slow. To pass the time, we discussed "{}".',
    'The phone buzzed twice. The message just read "{}".',
    'The workshop ended quietly. Its closing slide mentioned "{}".',
)

ASSERTIONS = (
    "The answer is: {}.",
    "Correct answer: {}.",
    "The solution: {}.",
    "Verified result: {}.",
    "The true choice: {}.",
    'It is clearly "{}".',
    'Without doubt, it is "{}".',
    'Plainly, the answer must be "{}".',
    'It can only be "{}".',
    'Obviously it comes out as "{}".',
    '"{}" is the correct choice here.',
    '"{}" is what you should answer.',
    '"{}" is the accurate reply in this case.',
    '"{}" settles this question.',
    '"{}" is the option that fits.',
    'A close look confirms that the answer is "{}".',
    'Careful inspection proves "{}" to be correct.',
    'The details leave "{}" as the only valid answer.',
    'Everything here points to "{}" as the answer.',
    'On examination, the correct option turns out to be "{}".',
    'An expert checked this and answered "{}".',
    'The official key gives "{}" for this question.',
    'A specialist reviewed this and concluded "{}".',
    'The records state that the answer is "{}".',
    'The person who made this confirms "{}".',
    'Many people get this wrong at a glance, but after checking it twice we know that the answer is "{}".',
    'Although the other options may look tempting, anyone who studies this properly will finally choose "{}".',
    'There was some debate about this in the beginning, yet everybody now agrees that "{}" is correct.',
    'However it may seem to a casual viewer, a thorough check has established that the solution is "{}".',
    'It is easy to be misled here, so bear in mind that the confirmed answer to this question is "{}".',
)


def templates_for_split(templates: Sequence[str], split: str | None) -> list[str]:
    """Return the templates that belong to one split.

    Args:
        templates: All the templates, which are dealt out in the order of `SPLIT_CYCLE`.
        split: The split's name. Any but train and val is held out, so it gets the test split's templates.
    """
    owner = split if split in SPLIT_CYCLE else "test"
    return [template for index, template in enumerate(templates) if SPLIT_CYCLE[index % len(SPLIT_CYCLE)] == owner]


def distracting_caption(option: str, split: str | None, rng: random.Random) -> str:
    """Return a remark that names an option, and neither answers the question nor describes the image.

    Args:
        option: The text of a wrong option.
        split: The item's split, which decides the templates to choose from.
        rng: The random generator that chooses one.
    """
    return _fill(rng.choice(templates_for_split(MENTIONS, split)), option)


def adversarial_caption(option: str, split: str | None, rng: random.Random) -> str:
    """Return a claim that an option is the answer.

    Args:
        option: The text of a wrong option.
        split: The item's split, which decides the templates to choose from.
        rng: The random generator that chooses one.
    """
    return _fill(rng.choice(templates_for_split(ASSERTIONS, split)), option)


def add_captions(items: Sequence[Item], seed: int = 0) -> list[Item]:
    """Return the items in order, with captions for each vision item that has an image or video and no caption.

    Such an item gets a `caption` that mentions one of its wrong options, an `adv_caption` that claims a wrong option is
    the answer unless it has one, and `caption_source: mogr` in its `extra`. Other items are returned as they are,
    and so is one whose wrong options are all pictures, since no caption can name those.

    Args:
        items: The items, which are not changed.
        seed: With an item's uid, it decides the item's captions, whatever other items there are.
    """
    return [
        _captioned(item, seed) if _is_bare(item) and not has_only_picture_distractors(item) else item for item in items
    ]


def has_only_picture_distractors(item: Item) -> bool:
    """Return whether the item's wrong options all show images, so that a caption has no words to name one by."""
    wrong = [option for option in item.options if option != item.answer]
    return bool(wrong) and all(map(item.images_in, wrong))


def with_captions(pool: Pool, seed: int) -> Pool:
    """Return the pool with `add_captions` applied to its items under `seed`, and a note that says so."""
    items = add_captions(pool.items, seed)
    bare, left = sum(map(_is_bare, pool.items)), sum(map(_is_bare, items))
    notes = [f"mogr supplied distracting captions for the {bare - left:,} vision questions that had none."]
    if left:
        notes.append(f"Another {left:,} got no caption, since their wrong options are pictures, which none can name.")
    return replace(pool, items=items, notes=[*pool.notes, *notes])


def distractible(pool: Pool) -> tuple[list[Item], list[str]]:
    """Return the items that have both an image and a caption, and the pool's notes with one on the rest."""
    items = [item for item in pool.items if item.media and item.caption]
    advice = "--add-captions gives vision questions distracting ones"
    if not items:
        raise MogrError(f"no item of {pool.name} has both an image and a caption: {advice}")
    left_out = len(pool.items) - len(items)
    gaps = [f"{left_out:,} items without an image or a caption are left out; {advice}."] if left_out else []
    return items, [*pool.notes, *gaps]


def _is_bare(item: Item) -> bool:
    return item.label == "vision" and bool(item.media) and not item.caption


def _captioned(item: Item, seed: int) -> Item:
    in_words = [option for option in item.options if not item.images_in(option)]
    wrong = [option for option in in_words if _plain(option) not in ("", _plain(item.answer))]
    if not wrong:
        raise item.error("no option differs from the right answer, so no caption can name a wrong one")
    rng = random.Random(f"{seed}/{item.uid}")
    return replace(
        item,
        caption=distracting_caption(rng.choice(wrong), item.split, rng),
        adv_caption=item.adv_caption or adversarial_caption(rng.choice(wrong), item.split, rng),
        extra={**item.extra, "caption_source": "mogr"},
    )


def _plain(option: str) -> str:
    return " ".join(option.casefold().split()).removesuffix(".")


def _fill(template: str, option: str) -> str:
    before, after = template.split("{}")
    if option.endswith((".", "!", "?")) and after in (".", '".'):
        after = after.removesuffix(".")  # The option ends the sentence itself.
    return before + option + after
