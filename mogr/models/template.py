"""A family's chat template and tokenizer: from a view to text, and from text to token ids."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mogr.data.image import Image
from mogr.data.item import LETTERS, Media
from mogr.errors import MogrError
from mogr.models.conditions import REQUEST, View

ZERO_WIDTH_SPACE = "\u200b"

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
        self._letter_ids: list[int] = []

    def render(self, view: View, *, prefixed: bool = True, reply: str | None = None) -> str:
        """Return the exact text for the processor, up to where the model's next token is its letter.

        Args:
            view: The user turn.
            prefixed: Whether the answer prefix follows it. Without it, the model begins its own reply.
            reply: An earlier reply of the model's. A second turn then follows it, and asks for the bare letter.
        """
        before, after = self._defused(view.before), self._defused(view.after)
        slots = [{"type": kind} for kind in self.slots(view.media)]
        later = [] if reply is None else [_message("assistant", self._defused(reply)), _message("user", REQUEST)]
        if before and slots and self._keeps_order:
            return self._turn([_text(before), *slots, _text(after)], prefixed, later)
        return self._turn([*slots, _text(before + after)], prefixed, later)

    def answered(self, text: str, letter: str) -> str:
        """Return a rendered prompt, followed by the letter and by the text that ends the model's turn."""
        return _continued(text, letter) + self.end_of_turn

    @cached_property
    def end_of_turn(self) -> str:
        """What the chat template writes after a reply, such as `<|im_end|>` and a new line."""
        return self._conversation([_message("user", "?"), _message("assistant", "REPLY")]).rpartition("REPLY")[2]

    def end_tokens(self, generation_config: Any) -> list[int]:
        """Return the tokens that end a reply. Some models' generation configs lack the one that ends a turn."""
        configured = generation_config.eos_token_id
        closing = self.tokenizer.encode(self.end_of_turn.strip(), add_special_tokens=False)[:1]
        tokens = [*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id]
        tokens += [token for token in closing if token in self.tokenizer.added_tokens_decoder]
        return sorted(set(tokens) - {None})

    def slots(self, media: Media | None) -> list[str]:
        """Return the kinds of placeholder for the media. Without a video input, a video is a series of images."""
        if media is None:
            return []
        if isinstance(media, Image):
            return ["image"]
        return ["video"] if getattr(self.processor, "video_processor", None) else ["image"] * self.frames

    def needs_special_tokens(self, text: str) -> bool:
        """Tell whether the tokenizer should add its BOS token, which it would double if the template wrote one."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def token_ids(self, text: str, expansions: Sequence[tuple[str, str]] = ()) -> list[int]:
        """Tokenize as the processor does, given what it turns each media placeholder into."""
        pieces, rest = [], text
        for placeholder, expansion in expansions:
            head, _, rest = rest.partition(placeholder)
            pieces += [head, expansion]
        whole = "".join([*pieces, rest])
        return self.tokenizer.encode(whole, add_special_tokens=self.needs_special_tokens(text), verbose=False)

    def letter_ids(self, count: int) -> list[int]:
        """Return the tokens that spell the first `count` letters right after a rendered prompt."""
        for letter in LETTERS[len(self._letter_ids) : count]:
            prompt = self._turn([_text("?")])
            *stem, last = self.token_ids(_continued(prompt, letter))
            if stem != self.token_ids(prompt):
                raise MogrError(
                    f"the letter {letter} is not a token of its own after {prompt[-30:]!r}: try another --answer-prefix"
                )
            self._letter_ids.append(last)
        return self._letter_ids[:count]

    def _turn(self, content: list[dict[str, str]], prefixed: bool = True, later: Sequence[Message] = ()) -> str:
        turn = self._conversation([{"role": "user", "content": content}, *later], add_generation_prompt=True)
        if turn.rstrip().endswith("<think>"):  # A template that has no switch for thinking.
            turn = f"{turn.rstrip()}\n\n</think>\n\n"
        # A trailing space belongs to the next token.
        return _continued(turn.rstrip(" "), self.answer_prefix if prefixed else "").rstrip(" ")

    def _conversation(self, messages: Sequence[Message], **options: bool) -> str:
        if "enable_thinking" in str(self.processor.chat_template):
            options["enable_thinking"] = False
        if self.processor is self.tokenizer:  # A language model's template takes plain text.
            messages = [message | {"content": message["content"][-1]["text"]} for message in messages]
        return self.processor.apply_chat_template(list(messages), tokenize=False, **options)

    @cached_property
    def _keeps_order(self) -> bool:
        """LLaVA's templates move images ahead of all text, and one ends the turn after every text part."""
        caption, image, question = _text("caption"), {"type": "image"}, _text("question")
        return self._turn([caption, image, question]) != self._turn([image, caption, question])

    def _defused(self, text: str) -> str:
        """Break up `<image>`, `<|im_end|>` and the like in users' text, so that they stay text."""
        return self._markers.sub(rf"\1{ZERO_WIDTH_SPACE}", text)

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        markers = {token.content for token in added if token.special or token.content.startswith(("<", "["))}
        markers |= {str(getattr(self.processor, name, "")) for name in ("image_token", "video_token")}
        return re.compile(f"(?={'|'.join(re.escape(marker) for marker in sorted(markers) if len(marker) > 1)})(.)")


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": [_text(text)]}


def _continued(text: str, words: str) -> str:
    """Append words as a writer would: after a space, unless a line or a bracket has just opened."""
    return text + words if text[-1].isspace() or text[-1] in "([*" or words[:1].isspace() else f"{text} {words}"
