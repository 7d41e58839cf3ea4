"""The `mogr` command: flags and YAML from each command's settings, then a call to the function of the same name."""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from functools import partial, reduce
from operator import or_
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin

from jsonargparse import ActionYesNo, ArgumentParser

import mogr
from mogr.config import Settings, setting_descriptions
from mogr.errors import MogrError

GROUPS = ("sae", "pool")
"""The first words of the commands that have two."""


def _commands() -> dict[str, type[Settings]]:
    """Find each command's settings, which its folder's config.py names after it. No config.py imports torch."""
    found = {}
    for function, module in mogr._MODULES.items():
        if module.endswith("command"):
            config, words = importlib.import_module(f"{module.rpartition('.')[0]}.config"), function.split("_")
            name = (" " if words[0] in GROUPS else "-").join(words)
            found[name] = getattr(config, f"{''.join(map(str.title, words))}Settings")
    return dict(sorted(found.items()))


COMMANDS = _commands()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, by default those of the process, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = next((name for name in COMMANDS if name.split() == arguments[: len(name.split())]), None)
    if command is None:
        return _overview(arguments)
    values = _parser(command).parse_args(arguments[len(command.split()) :]).as_dict()
    given = {setting.name: values[setting.name] for setting in _shell_settings(COMMANDS[command])}

    def work() -> None:
        COMMANDS[command](**given)  # Refuse bad settings before the slow imports.
        getattr(mogr, command.replace("-", "_").replace(" ", "_"))(**given)

    return _exit_status(f"mogr {command}", work)


def run_script(function: Callable[..., object]) -> None:
    """Run a script's function with its parameters as flags, spelled and failing as mogr's own do."""
    parser = ArgumentParser(description=function.__doc__ or function.__globals__["__doc__"], print_config=None)
    for name, parameter in inspect.signature(function).parameters.items():
        default = MISSING if parameter.default is parameter.empty else parameter.default
        _add_flag(parser, name, parameter.annotation, default, None)
    if status := _exit_status(parser.prog, partial(function, **parser.parse_args().as_dict())):
        sys.exit(status)


def _exit_status(name: str, work: Callable[[], object]) -> int:
    try:
        work()
    except (MogrError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. To resume, run the same command again, without --overwrite.", file=sys.stderr)
        return 130
    return 0


def _overview(arguments: Sequence[str]) -> int:
    listing = "\n".join(f"  {name:<18}{inspect.getdoc(kind)}" for name, kind in COMMANDS.items())
    usage = f"usage: mogr COMMAND [--help] [--config FILE] [flags]\n\n{mogr.__doc__}\n\n{listing}"
    if arguments and arguments[-1] not in ("-h", "--help"):
        print(f"{usage}\n\nmogr: unknown command {' '.join(arguments[:2])!r}", file=sys.stderr)
        return 2
    print(usage)
    return 0


def _parser(command: str) -> ArgumentParser:
    kind = COMMANDS[command]
    parser = ArgumentParser(
        prog=f"mogr {command}", usage="%(prog)s [--config FILE] [flags]", description=kind.__doc__, print_config=None
    )
    parser.add_argument("--config", action="config", metavar="FILE", help="YAML whose keys are these flags' names.")
    helps = setting_descriptions(cast(type, kind))
    for setting in _shell_settings(kind):
        if setting.kw_only:
            _add_flag(parser, setting.name, setting.type, setting.default, helps[setting.name])
        else:
            parser.add_argument(setting.name, nargs="+", help=helps[setting.name])
    return parser


def _shell_settings(kind: type[Settings]) -> list[Field[Any]]:
    """In a setting's type, `Any` stands for Python objects, which a shell cannot give."""
    return [setting for setting in fields(kind) if cast(Any, setting.type) is not Any]


def _add_flag(parser: ArgumentParser, name: str, kind: Any, default: Any, help_text: str | None) -> None:
    options: dict[str, Any] = {"required": True} if default is MISSING else {"default": default}
    options |= {"action": ActionYesNo(no_prefix="no-")} if kind is bool else {"type": _flag(kind)}
    if isinstance(default, tuple):
        options["default"] = ",".join(map(str, default))
    parser.add_argument("--" + name.replace("_", "-"), dest=name, help=help_text, **options)


def _flag(kind: Any) -> Any:
    """A flag takes no Python object, and a sequence may also be typed as a,b."""
    if get_origin(kind) in (Union, UnionType):
        kind = reduce(or_, (part for part in get_args(kind) if part is not Any))
    return kind | str if any(get_origin(part) is Sequence for part in (kind, *get_args(kind))) else kind
