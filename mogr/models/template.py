"""A family's chat template and tokenizer: from a view to text, and from text to token ids."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from os.path import commonprefix
from typing import Any

import jinja2

from mogr.data.image import Image
from mogr.data.item import MediaFile
from mogr.errors import MogrError
from mogr.models.conditions import View
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.models.marks import without_marks

ZERO_WIDTH_SPACE = "\u200b"
CONTEXT_CHARACTERS = 64
"""How much of the end of a prompt can affect the way in which its reply is tokenized."""

Message = dict[str, Any]


class Template:
    """Turns a user turn into a model's own text, and that text into token ids.

    Args:
        processor: The model's transformers processor.
        answer_prefix: What the model writes before its letter.
        frames: How many frames stand for a video.
    """

    def __init__(self, processor: Any, answer_prefix: str, frames: int) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.answer_prefix = answer_prefix.strip(" ")
        self.frames = frames
        self._label_ids: dict[str, int] = {}

    def render(self, view: View, *, prefixed: bool = True, reply: str | None = None, thinking: bool = False) -> str:
        """Return the exact text for the processor, up to where the model's next token is its answer.

        Args:
            view: The user turn.
            prefixed: Whether the answer prefix follows it. Without it, the model begins its own reply. An answer in
                words never has it, since it is what the model writes before a label.
            reply: An earlier reply of the model's. A second turn then follows it, and asks for the bare answer.
            thinking: Whether a reasoning model may think before it answers.
        """
        text = self.conversation(view, reply=reply, thinking=thinking)
        if text.rstrip().endswith("<think>") and not thinking:  # A template that has no switch for thinking.
            text = f"{text.rstrip()}\n\n</think>\n\n"
        text = text.rstrip(" ")  # A trailing space belongs to the next token.
        if not prefixed or view.layout.in_words:
            return text
        text = _continued(text, self.answer_prefix).rstrip(" ")
        return f"{text} " if view.layout.labels == "numbers" and self._spaces_digits else text

    def conversation(self, view: View, *, reply: str | None = None, thinking: bool = False) -> str:
        """Return the system prompt and the user's turn as the chat template writes them, up to the model's turn."""
        parts, messages = list(view.parts), []
        if system_prompt := without_marks(view.layout.system_prompt or ""):
            if self._has_system_role:
                messages.append(_message("system", self._defused(system_prompt)))
            else:
                first = parts.pop(0) if parts and isinstance(parts[0], str) else ""
                parts.insert(0, f"{system_prompt}\n\n{first}")
        # The default prompt is whatever each family's own chat template makes of a caption, an image and a question.
        may_move = view.layout.source == DEFAULT_LAYOUT.source and len(view.media) == 1
        messages.append({"role": "user", "content": self._content(parts, may_move=may_move)})
        if reply is not None:
            messages += [_message("assistant", self._defused(reply)), _message("user", view.layout.request)]
        return self._conversation(messages, add_generation_prompt=True, thinking=thinking)

    def continuation(self, text: str, reply: str, *, end_turn: bool = False) -> tuple[str, list[int]]:
        """Return a rendered prompt followed by a reply, and the tokens that the reply adds.

        Args:
            text: The rendered prompt.
            reply: What the model is to write. A space goes before it where a writer would put one.
            end_turn: Whether the text that ends the model's turn follows the reply.
        """
        whole = _continued(text, self._defused(without_marks(reply))) + (self.end_of_turn if end_turn else "")
        start = max(0, len(text) - CONTEXT_CHARACTERS)
        stem, tokens = self._encode(text[start:]), self._encode(whole[start:])
        # A model cannot take back its prompt's last token, so a reply that would fuse with it is tokenized alone.
        return whole, tokens[len(stem) :] if tokens[: len(stem)] == stem else self._encode(whole[len(text) :])

    @cached_property
    def end_of_turn(self) -> str:
        """What the chat template writes after a reply, such as `<|im_end|>` and a new line."""
        return self._conversation([_message("user", "?"), _message("assistant", "REPLY")]).rpartition("REPLY")[2]

    def end_tokens(self, generation_config: Any) -> list[int]:
        """Return the tokens that end a reply. Some models' generation configs lack the one that ends a turn."""
        configured = generation_config.eos_token_id
        closing = self._encode(self.end_of_turn.strip())[:1]
        tokens = [*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id]
        tokens += [token for token in closing if token in self.tokenizer.added_tokens_decoder]
        return sorted(set(tokens) - {None})

    def slots(self, media: MediaFile) -> list[str]:
        """Return the kinds of placeholder for the media. Without a video input, a video is a series of images."""
        if isinstance(media, Image):
            return ["image"]
        return ["video"] if getattr(self.processor, "video_processor", None) else ["image"] * self.frames

    def needs_special_tokens(self, text: str) -> bool:
        """Tell whether the tokenizer should add its BOS token, which it would double if the template wrote one."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def token_ids(self, text: str, expansions: Sequence[tuple[str, str]] = ()) -> list[int]:
        """Tokenize as the processor does, given what it turns each media placeholder into."""
        return self.all_token_ids([expanded(text, expansions)])[0]

    def all_token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize texts whose placeholders are expanded already. The tokenizer spreads them over the cores."""
        ids: dict[str, list[int]] = {}
        for special in (True, False):
            if alike := [text for text in texts if self.needs_special_tokens(text) == special]:
                options = {"add_special_tokens": special, "return_attention_mask": False, "verbose": False}
                ids.update(zip(alike, self.tokenizer(alike, **options)["input_ids"], strict=True))
        return [ids[text] for text in texts]

    def letter_ids(self, count: int, layout: Layout = DEFAULT_LAYOUT) -> list[int]:
        """Return the tokens that spell the first `count` letters, or numbers, right after a rendered prompt."""
        if layout.in_words:
            raise MogrError(
                "this reads the answer from one token, an option's letter or number, so it cannot use answers in "
                "words: choose a template with labels, such as --template default"
            )
        return [self._label_id(label, layout) for label in layout.option_labels(count)]

    def _label_id(self, label: str, layout: Layout) -> int:
        if label not in self._label_ids:
            prompt = self.render(View(("?",), layout))
            *stem, last = self.token_ids(_continued(prompt, label))
            if stem != self.token_ids(prompt):
                if len(label) > 1:
                    raise MogrError(
                        f"this model writes the number {label} as several tokens, so it can be asked with at most "
                        f"{int(label) - 1} numbered options: use --option-labels letters"
                    )
                raise MogrError(
                    f"the label {label} is not a token of its own after {prompt[-30:]!r}: try another --answer-prefix"
                )
            self._label_ids[label] = last
        return self._label_ids[label]

    @cached_property
    def _spaces_digits(self) -> bool:
        """Most tokenizers keep a space apart from the digit after it, so that the space has to end the prompt."""
        prompt = self.render(View(("?",)))
        return not prompt[-1].isspace() and self.token_ids(_continued(prompt, "1"))[:-1] == self.token_ids(f"{prompt} ")

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _content(self, parts: Sequence[str | MediaFile], *, may_move: bool) -> list[dict[str, str]]:
        """Return the parts of the user's message. It always ends with text, after which some templates end the turn."""
        if all(isinstance(part, str) for part in parts) or self._keeps_order:
            content = [each for part in parts for each in self._entries(part)]
            return content if content and content[-1]["type"] == "text" else [*content, _text("")]
        # Such a template gets the leading media as usual, and any later ones as placeholders within a single text.
        if may_move:
            parts = sorted(parts, key=lambda part: isinstance(part, str))
        leading = list(takewhile(lambda part: not isinstance(part, str), parts))
        later = (each for part in parts[len(leading) :] for each in self._entries(part))
        text = "".join(each["text"] if each["type"] == "text" else self._placeholder(each["type"]) for each in later)
        return [*(each for part in leading for each in self._entries(part)), _text(text)]

    def _entries(self, part: str | MediaFile) -> list[dict[str, str]]:
        return [_text(self._defused(part))] if isinstance(part, str) else [{"type": kind} for kind in self.slots(part)]

    def _placeholder(self, kind: str) -> str:
        """Return what the chat template writes for an image or a video, with the new line that LLaVA has after it."""
        with_it, without = self._turn({"type": kind}, _text("?")), self._turn(_text("?"))
        start = len(commonprefix([with_it, without]))  # noqa: RUF071
        return with_it[start : start + len(with_it) - len(without)].strip() + "\n"

    def _turn(self, *content: dict[str, str]) -> str:
        return self._conversation([{"role": "user", "content": list(content)}])

    def _conversation(self, messages: Sequence[Message], *, thinking: bool = False, **options: bool) -> str:
        if "enable_thinking" in str(self.processor.chat_template):
            options["enable_thinking"] = thinking
        if self.processor is self.tokenizer:  # A language model's template takes plain text.
            messages = [message | {"content": message["content"][-1]["text"]} for message in messages]
        return self.processor.apply_chat_template(list(messages), tokenize=False, **options)

    @cached_property
    def _keeps_order(self) -> bool:
        """LLaVA's templates move images ahead of all text, and one ends the turn after every text part."""
        caption, image, question = _text("caption"), {"type": "image"}, _text("question")
        return self._turn(caption, image, question) != self._turn(image, caption, question)

    @cached_property
    def _has_system_role(self) -> bool:
        """Some chat templates refuse a system turn, and some silently leave it out."""
        try:
            return "SYSTEM TEXT" in self._conversation([_message("system", "SYSTEM TEXT"), _message("user", "?")])
        except (jinja2.TemplateError, TypeError):
            return False

    def _defused(self, text: str) -> str:
        """Break up `<image>`, `<|im_end|>` and the like in users' text, so that they stay text."""
        return self._markers.sub(rf"\1{ZERO_WIDTH_SPACE}", text)

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        markers = {token.content for token in added if token.special or token.content.startswith(("<", "["))}
        markers |= {str(getattr(self.processor, name, "")) for name in ("image_token", "video_token")}
        return re.compile(f"(?={'|'.join(re.escape(marker) for marker in sorted(markers) if len(marker) > 1)})(.)")


def expanded(text: str, expansions: Sequence[tuple[str, str]]) -> str:
    """Return the text with each media placeholder, in order, replaced by what the processor turns it into."""
    pieces, rest = [], text
    for placeholder, expansion in expansions:
        head, _, rest = rest.partition(placeholder)
        pieces += [head, expansion]
    return "".join([*pieces, rest])


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": [_text(text)]}


def _continued(text: str, words: str) -> str:
    """Append words as a writer would: after a space, unless a line or a bracket has just opened."""
    return text + words if text[-1].isspace() or text[-1] in "([*" or words[:1].isspace() else f"{text} {words}"
