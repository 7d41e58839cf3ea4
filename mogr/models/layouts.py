"""The wording and order of a prompt: the built-in layouts, and those that users write in Jinja."""

import functools
import hashlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mogr.data.item import LETTERS
from mogr.errors import MogrError
from mogr.models.marks import marked

OptionLabels = Literal["letters", "numbers", "none"]
REQUESTS = {
    "letters": "Answer with one letter.",
    "numbers": "Answer with the option's number.",
    "none": "Answer with a single word or a short phrase.",
}
VARIABLES = ("image", "caption", "hint", "question", "options", "request")
MAX_TEMPLATE_BYTES = 100_000

_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)
_ENVIRONMENT.filters["request"] = functools.partial(marked, "request")
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"ensure_ascii": False}


@dataclass(frozen=True)
class Layout:
    """How a question is put to a model. Making one costs nothing, since its template is compiled on first use.

    Args:
        source: A Jinja template for the user's turn. It is given `image`, `caption`, `hint`, `question`, `options`
            (pairs of label and text) and `request`. Whatever the condition leaves out is empty.
        name: What reports and error messages call it.
        labels: What stands before each option: `letters`, `numbers`, or `none` for an answer in words.
        system_prompt: The text of a system turn, if there is one.
    """

    source: str
    name: str = "custom"
    labels: OptionLabels = "letters"
    system_prompt: str | None = None

    def __post_init__(self) -> None:
        if self.labels not in REQUESTS:
            raise MogrError(f"the options' labels must be one of {', '.join(REQUESTS)}, not {self.labels!r}")

    @property
    def in_words(self) -> bool:
        """Whether the model answers with an option's text, since the options have no labels."""
        return self.labels == "none"

    @property
    def request(self) -> str:
        """The sentence with which mogr asks for this kind of answer."""
        return REQUESTS[self.labels]

    @property
    def shows_hint(self) -> bool:
        """Whether the template has a place for an item's hint."""
        return any(node.name == "hint" for node in self._parsed().find_all(nodes.Name))

    @property
    def record(self) -> dict[str, Any]:
        """The layout as JSON data, from which `Layout(**record)` makes it again."""
        return asdict(self)

    @property
    def description(self) -> str:
        """The layout in words, for a report."""
        answers = {"letters": "lettered options", "numbers": "numbered options", "none": "answers in words"}
        system = ", with a system prompt" if self.system_prompt else ""
        return f"{self.name} template, {answers[self.labels]}{system}"

    def option_labels(self, count: int) -> list[str]:
        """Return the labels of the first `count` options. They are empty if the answer is in words."""
        if self.labels == "numbers":
            return [str(number) for number in range(1, count + 1)]
        return [""] * count if self.in_words else list(LETTERS[:count])

    def render(self, variables: Mapping[str, Any]) -> str:
        """Run the template on its variables. They are only ever values, so Jinja syntax in them stays text."""
        with self._errors_by_line():
            return _compiled(self.source).render(variables)

    def _parsed(self) -> nodes.Template:
        with self._errors_by_line():
            return _ENVIRONMENT.parse(self.source)

    @contextmanager
    def _errors_by_line(self) -> Iterator[None]:
        try:
            yield
        except jinja2.TemplateSyntaxError as error:
            raise MogrError(f"the template {self.name}, line {error.lineno}: {error.message}") from None
        except Exception as error:  # A template can raise whatever Python can.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"] or [1]
            raise MogrError(f"the template {self.name}, line {lines[-1]}: {error}") from None


@functools.lru_cache(maxsize=4096)
def _compiled(source: str) -> jinja2.Template:
    tree = _ENVIRONMENT.parse(source)
    if other := tree.find((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):  # type: ignore[arg-type]
        raise jinja2.TemplateSyntaxError("a template cannot load other files", other.lineno)
    # Looked for now, since a branch that few items take would otherwise fail hours into a run.
    unknown = meta.find_undeclared_variables(tree) - set(VARIABLES)
    assigned = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    for node in tree.find_all(nodes.Name):
        if node.name in unknown - assigned:
            cause = f"there is no variable {node.name!r}. A template is given {', '.join(VARIABLES)}"
            raise jinja2.TemplateSyntaxError(cause, node.lineno)
    return _ENVIRONMENT.from_string(source)


_CAPTION = "{% if caption %}Caption: {{ caption }}\n{% endif %}"
_QUESTION = "{% if hint %}Hint: {{ hint }}\n{% endif %}{% if question %}Question: {{ question }}\n{% endif %}"
_OPTIONS = "{% for label, text in options %}{{ label ~ '.' if label else '-' }} {{ text }}\n{% endfor %}"
_IMAGE, _REQUEST = "{{ image }}", "{{ request }}"

DEFAULT_LAYOUT = Layout(_CAPTION + _IMAGE + _QUESTION + _OPTIONS + _REQUEST, "default")
LAYOUTS = {
    layout.name: layout
    for layout in (
        DEFAULT_LAYOUT,
        Layout(_IMAGE + _CAPTION + _QUESTION + _OPTIONS + _REQUEST, "caption-after-image"),
        Layout(_IMAGE + _QUESTION + _OPTIONS + _CAPTION + _REQUEST, "caption-after-options"),
        Layout(DEFAULT_LAYOUT.source, "numbered", "numbers"),
        Layout(_CAPTION + _IMAGE + _QUESTION + _REQUEST, "words", "none"),
    )
}


def find_layout(
    template: str | None = None, *, labels: OptionLabels | None = None, system_prompt: str | None = None
) -> Layout:
    """Return the layout of a template, which has been checked for syntax errors and unknown variables.

    Args:
        template: The name of a built-in layout, the path of a Jinja file, or Jinja source. By default it is `words`
            for options without labels, and `default` otherwise.
        labels: The options' labels, in place of those that the template has.
        system_prompt: The text of a system turn.
    """
    template = template or ("words" if labels == "none" else "default")
    if template in LAYOUTS:
        layout = LAYOUTS[template]
    elif _is_source(template):
        digest = hashlib.sha256(template.encode(errors="replace")).hexdigest()
        layout = _checked(Layout(template, f"custom-{digest[:6]}"))
    else:
        layout = _checked(Layout(_read(template), Path(template).name))
    return replace(layout, labels=labels or layout.labels, system_prompt=system_prompt or None)


def template_names(given: str | Sequence[str] | None) -> list[str]:
    """Return the templates that a setting names: one, a list, or several that are separated by commas."""
    if not isinstance(given, Sequence | None):
        raise MogrError(f"template must be a name, a file or Jinja source, not a value of type {type(given).__name__}")
    if not isinstance(given, str):
        return list(dict.fromkeys(map(str, given or ())))
    if _is_source(given) or Path(given).expanduser().is_file():
        return [given]
    return template_names([name.strip() for name in given.split(",") if name.strip()])


def _is_source(template: str) -> bool:
    return "{{" in template


def _read(name: str) -> str:
    if not (path := Path(name).expanduser()).is_file():
        raise MogrError(f"the template {name} is neither a file nor a built-in layout ({', '.join(LAYOUTS)})")
    if path.stat().st_size > MAX_TEMPLATE_BYTES:
        raise MogrError(f"the template {name} is past the limit of {MAX_TEMPLATE_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MogrError(f"the template {name} is not UTF-8 text: save it with that encoding") from None


def _checked(layout: Layout) -> Layout:
    """Compile the template, and take its labels from a line such as `{% set option_labels = "numbers" %}`."""
    with layout._errors_by_line():
        _compiled(layout.source)
        for node in layout._parsed().find_all(nodes.Assign):
            if getattr(node.target, "name", None) == "option_labels":
                if (labels := getattr(node.node, "value", None)) not in get_args(OptionLabels):
                    raise jinja2.TemplateSyntaxError(f"option_labels must be one of {', '.join(REQUESTS)}", node.lineno)
                layout = replace(layout, labels=cast(OptionLabels, labels))
    return layout
