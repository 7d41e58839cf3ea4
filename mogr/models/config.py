"""Which model to load, and how to run it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from mogr.config import Settings
from mogr.errors import MogrError
from mogr.models.layouts import LAYOUTS, Layout, OptionLabels, find_layout, template_names


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """Which model to load, and how to run it."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label", "words")
    SEVERAL_TEMPLATES: ClassVar[bool] = False

    model: str | Any = "smolvlm-256m"
    """A preset (smolvlm-256m, qwen2.5-vl-3b, ...), a hub id or a folder. In Python, also a model that is loaded."""
    processor: Any = None
    """In Python, the processor of a model that is loaded already."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    template: str | None = None
    """A Jinja file for the prompt, or default, caption-after-image, caption-after-options, numbered or words."""
    system_prompt: str | None = None
    """The text of a system turn before each question."""
    option_labels: Literal["letters", "numbers"] | None = None
    """What stands before each option. By default letters, unless the template says otherwise."""
    answer_by: Literal["label", "words", "reply"] | None = None
    """Read the answer from the labels' logits (the default), the likelihood of each option's words, or a reply."""
    answer_prefix: str | None = None
    """The words after which the letter is read, or '' for none. Found by trial for a model without a preset."""
    image_settings: dict[str, Any] | None = None
    """Changes to the image processor, as in '{do_image_splitting: true}' or '{max_pixels: 401408}'."""
    frames: int = 8
    """How many evenly spaced frames stand for a video."""
    device: str | None = None
    """Such as cpu, mps or cuda:1. By default, the best there is."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """By default bfloat16 on a card that has it in hardware, and float32 elsewhere."""
    quantize: Literal["4bit", "8bit"] | None = None
    """Hold the language model's layers in fewer bits, for scoring and for training, to fit a smaller card."""
    batch_tokens: int | None = None
    """Tokens in one forward pass: by default 8,192 on CUDA and 1,024 elsewhere. Training takes half as many."""
    cache_gb: float = 50.0
    """The size cap of the feature cache; 0 turns it off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 256, "frames")
        self.require_within(1, None, "batch_tokens")
        self.require_within(0, None, "cache_gb")
        self._check_answers()

    @property
    def layouts(self) -> list[Layout]:
        """The layout of each template that is named, or the default one."""
        labels: OptionLabels | None = "none" if self.answer_by == "words" else self.option_labels
        names = template_names(self.template) or [""]
        layouts = [find_layout(name, labels=labels, system_prompt=self.system_prompt) for name in names]
        if len({layout.name for layout in layouts}) < len(layouts):  # Files in two folders may have one name.
            return [replace(layout, name=f"{number}-{layout.name}") for number, layout in enumerate(layouts, start=1)]
        return layouts

    @property
    def layout(self) -> Layout:
        """The layout in which questions are put. Of several, it is the first."""
        return self.layouts[0]

    def with_layout(self, layout: Layout) -> Self:
        """Return the settings with the layout's template, labels and system prompt, where they give none."""
        known: dict[str, Any] = {"system_prompt": layout.system_prompt}
        if self.template is None:
            if layout.source != find_layout(labels=layout.labels).source:
                built_in = (name for name, each in LAYOUTS.items() if each.source == layout.source)
                known["template"] = next(built_in, layout.source)
            if self.option_labels is None and self.answer_by != "words":
                if layout.in_words:
                    known["answer_by"] = "words"
                elif layout.labels != find_layout(known.get("template")).labels:
                    known["option_labels"] = layout.labels
        return replace(self, **{name: value for name, value in known.items() if getattr(self, name) is None})

    def _check_answers(self) -> None:
        if self.answer_by == "words" and self.option_labels:
            raise MogrError("an answer in words has no labels: leave out --option-labels or --answer-by words")
        layouts = self.layouts
        if len(layouts) > 1 and not self.SEVERAL_TEMPLATES:
            raise MogrError(f"this command takes one template, and {len(layouts)} were given")
        if self.answer_by == "reply" and "reply" not in self.ANSWERS_BY:
            raise MogrError("this command reads answers from logits, so it cannot use --answer-by reply")
        for layout in layouts:
            if layout.in_words and self.answer_by == "label":
                raise MogrError(f"the template {layout.name} gives the options no labels: leave out --answer-by label")
            if layout.in_words and "words" not in self.ANSWERS_BY:
                raise MogrError(
                    "this command reads the answer from one token, an option's letter or number, so it cannot use "
                    "answers in words: choose a template with labels, such as --template default"
                )
