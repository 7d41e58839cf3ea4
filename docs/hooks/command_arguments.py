"""Shows each command with its real arguments in the reference.

In the source a command takes one settings object, and `mogr.config.takes` turns that object's fields into keywords at
run time. mkdocstrings reads only the source, so this extension does the same for it. It imports the settings classes
alone, which need no torch.
"""

import inspect
import pkgutil
import re
from typing import Any

import griffe

from mogr.config import setting_descriptions


class CommandArguments(griffe.Extension):
    """Replaces the signature of each function under `@takes`, and adds its `Args:` section."""

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """Rewrite one function, if it has that decorator."""
        for decorator in func.decorators:
            if decorator.callable_path == "mogr.config.takes":
                _spell_out(func, pkgutil.resolve_name(decorator.value.arguments[0].canonical_path))


def _spell_out(function: griffe.Function, settings: type) -> None:
    parameters, descriptions = inspect.signature(settings).parameters, setting_descriptions(settings)
    function.parameters = griffe.Parameters(*map(_parameter, parameters.values()))
    arguments = "".join(f"\n    {name}: {' '.join(descriptions[name].split())}" for name in parameters)
    function.docstring.value += f"\n\nArgs:{arguments}"


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        annotation=re.sub(r"\b(collections\.abc|typing)\.", "", inspect.formatannotation(parameter.annotation)),
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )
