"""What all settings share. A field's docstring becomes the help of its flag."""

import functools
import inspect
import math
import os
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from numbers import Number
from typing import Literal, ParamSpec, TypeVar, cast, get_args, get_origin

import docstring_parser

from mogr.errors import MogrError
from mogr.models.in_memory import InMemoryModel


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of all settings. Subclasses extend `__post_init__` through `super()`, so that they can be combined."""

    def __post_init__(self) -> None:
        self._accept_a_loaded_model()
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, setting.name, os.fspath(value))
            for kind in (setting.type, *get_args(setting.type)):
                if value is not None and get_origin(kind) is Literal and value not in get_args(kind):
                    raise MogrError(f"{setting.name} must be one of {', '.join(get_args(kind))}, not {value!r}")

    def _accept_a_loaded_model(self) -> None:
        """Fold a loaded model and its processor into `model`, which then reads as the model's name."""
        given = vars(self)
        if given.get("model") is None and "processor" in given:
            raise MogrError("model must be a preset, a hub id, a folder or a loaded transformers model, not None")
        if isinstance(given.get("model"), str | os.PathLike | None):
            if given.get("processor") is not None:
                raise MogrError("processor goes with a model that is loaded already: give that as model=")
            return
        if "processor" not in given:
            raise MogrError("this command reads the model's files: save the model, and give its folder as model=")
        model = InMemoryModel(given["model"], given["processor"])
        for name in ("revision", "quantize", "endpoint"):
            if given.get(name):
                raise MogrError(f"{name} does not apply to a model that is loaded already")
        placement = model.placement()
        for name, value in placement.items():
            if given.get(name) not in (None, value, value.partition(":")[0]):
                raise MogrError(f"the loaded model's {name} is {value}, and mogr does not change it: leave {name} out")
        given.update(placement, model=model, processor=None)

    def require_within(self, low: float | None, high: float | None, *names: str) -> None:
        """Refuse a value of the named settings that is below `low` or above `high`. None is no limit."""
        for name in names:
            if (value := getattr(self, name)) is None:
                continue
            if not math.isfinite(value):
                raise MogrError(f"{name} must be a finite number, not {value}")
            if low is not None and value < low:
                raise MogrError(f"{name} must be at least {low}, not {value}")
            if high is not None and value > high:
                raise MogrError(f"{name} must be at most {high}, not {value}")

    def accept_commas(self, *names: str, kind: type = str) -> None:
        """Let the named list settings be given as 'a,b' too, and convert each part to `kind`."""
        for name in names:
            if (value := getattr(self, name)) is None:
                continue
            given = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            if wrong := [part for part in given if not isinstance(part, str | Number | os.PathLike)]:
                raise MogrError(f"{name} must hold names or numbers, not a {type(wrong[0]).__name__}")
            parts = value.split(",") if isinstance(value, str) else map(str, given)
            try:
                object.__setattr__(
                    self, name, list(dict.fromkeys(kind(part.strip()) for part in parts if part.strip()))
                )
            except ValueError:
                raise MogrError(f"{name} must hold {'whole ' * (kind is int)}numbers, not {value!r}") from None


@functools.cache
def setting_descriptions(kind: type) -> dict[str, str]:
    """Return the docstring of each field of a settings class, inherited ones included."""
    inherited = {
        name: text for base in reversed(kind.__mro__[1:-1]) for name, text in setting_descriptions(base).items()
    }
    own = {field.arg_name: field.description or "" for field in docstring_parser.parse_from_object(kind).params}
    return inherited | own


Arguments = ParamSpec("Arguments")
Given = TypeVar("Given")
Result = TypeVar("Result")


def takes(kind: Callable[Arguments, Given]) -> Callable[[Callable[[Given], Result]], Callable[Arguments, Result]]:
    """Turn a function of a settings object into a function of its fields, whose docstring lists them."""

    def decorate(function: Callable[[Given], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            return function(kind(*arguments, **keywords))

        signature = inspect.signature(kind).replace(return_annotation=inspect.signature(function).return_annotation)
        vars(call)["__signature__"] = signature
        descriptions = setting_descriptions(cast(type, kind))
        arguments = textwrap.indent("\n".join(f"{name}: {descriptions[name]}" for name in signature.parameters), "    ")
        call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{arguments}"
        call.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        return call

    return decorate
