"""Tells things apart by the settings in which they differ."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

Described = Mapping[str, str]
"""Settings, each with its value as text. One that is unset or switched off has no entry."""

OWN_TO_A_BACKBONE = ("revision", "answer_prefix", "sae")
"""Every backbone has its own value of these, so they only tell runs of one backbone apart."""
SET_BY_A_RECIPE = ("learning_rate", "decay", "epochs", "batch_size", "p_everyday", "w_grid")


class Names:
    """Gives each thing one name, and no two things the same."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}

    def of(self, identity: Hashable, wanted: str) -> str:
        """Return the name that `identity` has. A new one gets `wanted`, with a number if that name is taken."""
        if identity not in self._given:
            name, number = wanted, 1
            while name in self._given.values():
                number += 1
                name = f"{wanted} #{number}"
            self._given[identity] = name
        return self._given[identity]


def described(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that have a value, each with that value as text."""
    return {
        name: _as_text(value)
        for name, value in settings.items()
        if value is not None and value is not False and value not in ([], {})
    }


def differences(entries: Sequence[tuple[str, Described]]) -> list[dict[str, str]]:
    """Return for each (backbone, settings) entry those of its settings that are not the same in all the entries."""
    distinct = {(backbone, frozenset(settings.items())) for backbone, settings in entries}

    def differs(backbone: str, name: str, value: str) -> bool:
        peers = (settings for other, settings in distinct if other == backbone or name not in OWN_TO_A_BACKBONE)
        return any((name, value) not in settings for settings in peers)

    return [
        {name: value for name, value in settings.items() if differs(backbone, name, value)}
        for backbone, settings in entries
    ]


def without_implied(entries: Sequence[Described]) -> list[dict[str, str]]:
    """Return the entries without the settings that a recipe brings, where the recipe's name says as much as they do."""
    recipes = {each.get("recipe") for each in entries}
    implied = {
        name
        for name in SET_BY_A_RECIPE
        if len({(each.get("recipe"), each.get(name)) for each in entries}) == len(recipes)
    }
    return [{name: value for name, value in each.items() if name not in implied} for each in entries]


def label(settings: Described) -> str:
    """Return the settings on one line, as in 'template = words, w = 0.5'."""
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def labelled(name: str, settings: Described) -> str:
    """Return a name, followed by the settings in brackets if there are any."""
    return f"{name} ({label(settings)})" if settings else name


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    if isinstance(value, float):
        return f"{value:.12g}"  # So 1.0 reads like 1.
    return value if isinstance(value, str) and value else json.dumps(value, sort_keys=True, ensure_ascii=False)
