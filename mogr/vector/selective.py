"""Recipe `selective`, which varies the prompt, and shows captions that help beside captions that distract."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Any, Self, cast

from mogr.data.derived import YES_NO, YesNoWording, as_yes_no, unreadable, why_not_yes_no, wrong_options
from mogr.data.drawn import scenes
from mogr.data.drawn.replay import describing_caption, replay_text_item
from mogr.data.item import Item
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.vector.recipes import Example, Invariance
from mogr.vector.training_captions import new_caption, with_caption
from mogr.vector.varied_layouts import Form, varied_layout

if TYPE_CHECKING:
    from mogr.vector.config import TrainingSettings

BLURRED_PICTURES = 8
ABOUT_AN_OPTION = (
    '{question} Is it "{option}"?',
    '{question} Does "{option}" fit?',
    'Is "{option}" the answer to this? {question}',
)
ABOUT_A_THING = ("Is there a {option} in the image?", "Does the picture show a {option}?", "Is a {option} visible?")
STATEMENTS = ("The picture shows this: {}.", "It is {}.", "What can be seen here is {}.", "{}.")
FREE_TEXT_REQUESTS = ("Describe the image.", "What do you see?", "Give a short caption.", "Tell me about this picture.")


@dataclass(frozen=True)
class Selective(Invariance):
    """Varies the layout and the form of the answer, and mixes captions that help with captions that distract."""

    name = "selective"
    learning_rate: float = 1e-3
    """At 5e-4 it takes far more steps to learn to ignore a caption wherever it stands."""
    epochs: int = 7
    p_own_layout: float = 0.75
    """With `--template`, the share of the multiple-choice examples that are shown in it."""
    p_free_text: float = 0.07
    """The share of all the examples that ask for a description."""
    p_words: float = 0.12
    """The share of the questions that are answered in words."""
    p_helpful: float = 0.08
    """The share of the vision questions whose picture is blurred away, and whose caption gives the answer."""
    p_yes_no: float = 0.18
    """The share of the other vision questions that are asked as yes or no."""
    p_replay_text: float = 0.35
    """The share of the replay questions that are text items."""
    p_both: float = 0.04
    """The share of the other replay questions that need both modalities."""
    p_open: float = 0.45
    """The share of the rest that have no known answer."""
    layout: Layout = DEFAULT_LAYOUT
    """This field and the next are set by `for_run`."""
    blurred: tuple[Item, ...] = ()

    def for_run(self, items: Sequence[Item], layout: Layout, rng: Random) -> Self:
        """Return the recipe with the run's layout, and with the few blurred pictures that helpful captions share."""
        with_media = [item for item in items if item.media]
        sources = rng.sample(with_media, min(len(with_media), BLURRED_PICTURES // 2))
        sources += [scenes.thing_item(rng) for _ in range(BLURRED_PICTURES - len(sources))]
        return replace(self, layout=layout, blurred=tuple(unreadable(item, rng.uniform(0.05, 0.2)) for item in sources))

    def example(self, item: Item, settings: TrainingSettings, rng: Random) -> Example:
        """Return the item, or a replay question in its place, in a newly drawn layout and form."""
        if rng.random() < self.p_free_text:
            return self._free_text(item, settings, rng)
        if rng.random() >= cast(float, settings.p_everyday):
            return self._question(item, 1.0, settings, rng, own=True)
        if rng.random() < self.p_replay_text:
            text = scenes.pictured_fact_item(rng) if rng.random() < 0.2 else replay_text_item(_beside(item, rng), rng)
            return self._question(text, 1.0, settings, rng)
        if rng.random() < self.p_both:
            query = (scenes.both_modalities_item(rng), "vt")
            layout = self._layout(self._form(query[0], rng), rng)
            return Example(query, 1.0, query, settings.kl_weight / 4, layout=layout)
        if rng.random() < self.p_open:
            return self._question(scenes.open_item(_beside(item, rng), rng), 0.0, settings, rng)
        return self._question(scenes.thing_item(rng), self.vision_answer_weight, settings, rng)

    def _question(
        self, item: Item, answer_weight: float, settings: TrainingSettings, rng: Random, own: bool = False
    ) -> Example:
        """The data's `own` vision items get self-distillation, as in recipe `invariance`."""
        form, kl, distance = self._form(item, rng), settings.kl_weight, settings.logit_weight
        if item.label == "text":
            query = (item, "vt" if item.media and item.caption and rng.random() >= settings.p_dropped else "t")
            layout = self._layout(form, rng)
            return Example(query, settings.text_weight / 4, (item, "t"), kl, 4 * distance, layout=layout)
        if len(item.images) < 2 and rng.random() < self.p_helpful:
            return self._helpful(item, self._layout(form, rng), settings, rng)
        caption = new_caption(item, settings, rng)
        if caption and rng.random() < 0.5:  # Or quotation marks alone would tell the model what to ignore.
            caption = caption.replace('"', "")
        if not why_not_yes_no(item) and rng.random() < self.p_yes_no:
            item, form, answer_weight, own = _as_yes_no(item, rng), "yes/no", 0.0, False
        if own:
            kl, distance = self.kl_factor * kl, self.logit_factor * distance if caption else 0.0
        query, layout = with_caption(item, caption), self._layout(form, rng)
        return Example(query, answer_weight, (item, "v"), kl, distance, own and bool(caption), layout)

    def _form(self, item: Item, rng: Random) -> Form:
        writable = all(option.strip() and not item.images_in(option) for option in item.options)
        return "words" if writable and rng.random() < self.p_words else "letters"

    def _layout(self, form: Form, rng: Random) -> Layout:
        if self.layout.source != DEFAULT_LAYOUT.source and form != "yes/no" and rng.random() < self.p_own_layout:
            return self.layout
        return replace(varied_layout(form, rng), system_prompt=self.layout.system_prompt)

    def _helpful(self, item: Item, layout: Layout, settings: TrainingSettings, rng: Random) -> Example:
        statement = rng.choice(STATEMENTS).format(item.answer.removesuffix("."))
        caption, blurred = rng.choice([statement, describing_caption(item.answer, rng)]), rng.choice(self.blurred)
        query = with_caption(replace(item, images=blurred.images, video=blurred.video), caption)
        return Example(query, 1.0, query, settings.kl_weight, layout=layout)

    def _free_text(self, item: Item, settings: TrainingSettings, rng: Random) -> Example:
        beside = _beside(item, rng)
        shown: dict[str, Any] = {"images": beside.images, "video": beside.video, "options": YES_NO, "correct_index": 0}
        asked = Item(uid="free-text", question=rng.choice(FREE_TEXT_REQUESTS), **shown)  # No option is shown.
        layout = Layout("{{ image }}{{ question }}", "free text", "none", self.layout.system_prompt)
        return Example((asked, "v"), 0.0, (asked, "v"), 3 * settings.kl_weight, layout=layout, free_text=True)


def _beside(item: Item, rng: Random) -> Item:
    """The item whose picture a replay question borrows. Half of the time that is one of the cluttered pictures."""
    return item if item.media and rng.random() < 0.5 else scenes.thing_item(rng)


def _as_yes_no(item: Item, rng: Random) -> Item:
    """Yes and no are right equally often, or the model would learn to prefer one."""
    option = item.correct_index if rng.random() < 0.5 else rng.choice(wrong_options(item))
    asked = rng.choice(ABOUT_A_THING if item.answer in scenes.THINGS else ABOUT_AN_OPTION)
    return as_yes_no(item, option, YesNoWording(asked, "", ""))
