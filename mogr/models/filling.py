"""Fills a layout with one question, makes sure that nothing is dropped, and finds where each part ended up."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import NamedTuple

from mogr.errors import MogrError
from mogr.models.layouts import Layout
from mogr.models.marks import ANY_MARK, EDGE_MARK, STAND_IN, edges, image_mark, marked

_REQUEST = re.compile("{}.*?{}".format(*edges("request")), re.DOTALL)
_CLOSING_WORDS = re.compile(r"\S*\s+(?:</\w+>\s*)*(\S.*)?", re.DOTALL)
"""What follows a template's last value, past any quote or tag that closes that value."""


class LabelledOption(NamedTuple):
    """An option as a template gets it."""

    label: str
    text: str


@dataclass(frozen=True)
class Filling:
    """A layout with the values of one question. Its text has a character of `mogr.models.marks` for each image.

    Args:
        layout: The layout.
        values: The text of each span: `caption`, `hint`, `question`, and `option 1` and so on.
        images: The marks of the images that go where the template has `image`.
    """

    layout: Layout
    values: Mapping[str, str]
    images: str = ""

    def with_images(self, count: int) -> "Filling":
        """Give the template's `image` those of the item's `count` images that no marker in its text has placed."""
        placed = "".join(self.values.values())
        if ANY_MARK.search(placed):
            placed = self._render()  # A template need not list the options, with the images that they hold.
        return replace(self, images="".join(mark for mark in map(image_mark, range(count)) if mark not in placed))

    def text(self, request: str | None = None, *, with_spans: bool = False) -> str:
        """Return the user's turn.

        Args:
            request: Words that take the place of the layout's request for an answer.
            with_spans: Whether to mark the edges of the spans.
        """
        text = self._render()
        self._require_everything(text, replaces_request=bool(request))
        if with_spans:
            text = self._with_spans(text)
        if (with_spans or request) and not _REQUEST.search(text):
            text = self._with_closing_request(text)
        if request:
            text, replaced = _REQUEST.subn(lambda _: marked("request", request), text)
            if not replaced:
                text = f"{text.rstrip()}\n{marked('request', request)}"
        return text if with_spans else EDGE_MARK.sub("", text)

    @property
    def _labels(self) -> dict[str, str]:
        spans = [span for span in self.values if span.startswith("option")]
        return dict(zip(spans, self.layout.option_labels(len(spans)), strict=True))

    def _render(self, changed: Mapping[str, str] | None = None) -> str:
        values = {**self.values, **(changed or {})}
        options = [LabelledOption(label, values.pop(span)) for span, label in self._labels.items()]
        request = marked("request", self.layout.request)
        return self.layout.render(values | {"image": self.images, "options": options, "request": request})

    def _require_everything(self, text: str, *, replaces_request: bool) -> None:
        """A template that dropped the caption would measure no distraction, and nothing would say why."""

        def refuse(cause: str) -> MogrError:
            return MogrError(f"the template {self.layout.name} {cause}")

        # Each value is tagged, since a filter may change it, and since its words may also stand elsewhere.
        tags = {span: edges(span)[0] for span, value in self.values.items() if value}
        tagged = self._render({span: tag + self.values[span] for span, tag in tags.items()})
        if replaces_request:  # Whatever stands inside the request is lost with it.
            tagged = _REQUEST.sub("", tagged)
        if any(mark not in tagged for mark in self.images):
            raise refuse("does not show the image: add {{ image }} to it")
        dropped = [span for span, tag in tags.items() if tag not in tagged]
        for span in ("caption", "question"):
            if span in dropped:
                raise refuse(f"does not show the {span}: add {{{{ {span} }}}} to it")
        if self.layout.in_words:
            return
        for span, label in self._labels.items():
            if span in dropped:
                raise refuse(f"does not show {span}: list all the options, or use --answer-by words")
            if not _label_pattern(label).search(text):
                raise refuse(
                    f"does not show the label {label}, which is scored as the answer: print each option's own label, "
                    "and choose letters or numbers with --option-labels"
                )

    def _with_spans(self, text: str) -> str:
        places = [(start, end, span) for span in self.values for start, end in self._places(span, text)]
        pieces, done = [], 0
        for start, end, span in sorted(places):
            if start < done:
                raise MogrError(
                    f"the template {self.layout.name} changes its wording with the question's own text, so mogr "
                    f"cannot tell which tokens belong to the {span}"
                )
            if label := self._labels.get(span):
                before = re.compile(rf"[(\[]?{_label_pattern(label).pattern}\W*\Z").search(text, done, start)
                start = before.start() if before else start
            pieces += [text[done:start], marked(span, text[start:end])]
            done = end
        return "".join([*pieces, text[done:]])

    def _places(self, span: str, text: str) -> Iterator[tuple[int, int]]:
        """Yield each place at which the text differs when the span's value is swapped for another."""
        if not (value := self.values[span]):
            return
        pieces = self._render({span: STAND_IN}).split(STAND_IN)
        if value.join(pieces) == text:
            end = 0
            for piece in pieces[:-1]:
                end += len(piece) + len(value)
                yield end - len(value), end
        else:  # A filter has changed the value.
            start = len(commonprefix([text, pieces[0]]))  # noqa: RUF071
            yield start, len(text) - len(commonprefix([text[start:][::-1], pieces[-1][::-1]]))  # noqa: RUF071

    def _with_closing_request(self, text: str) -> str:
        """Take the template's own words after its last value as its request."""
        outline = self._render({span: STAND_IN for span, value in self.values.items() if value})
        closing = _CLOSING_WORDS.match(ANY_MARK.split(outline)[-1])
        if closing and closing[1] and text.endswith(closing[1]):
            return text.removesuffix(closing[1]) + marked("request", closing[1])
        return text


def _label_pattern(label: str) -> re.Pattern[str]:
    return re.compile(f"(?<![A-Za-z0-9]){label}(?![A-Za-z0-9])")
