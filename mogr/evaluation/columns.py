"""The items' columns, the user's own among them, by which results are grouped and which `to_pandas` shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.named_option import named_option
from mogr.evaluation.outcomes import Outcome

if TYPE_CHECKING:
    import pandas

ITEM_FIELDS = ("uid", "question", "options", "correct_index", "answer", "caption", "hint", "label", "domain", "split")
ANSWER_COLUMNS = ("template", "condition", "predicted", "predicted_option", "correct", "logits", "reply")
NAMED_COLUMNS = ("named_index", "named_option", "picked_named")
CLASH_PREFIX = "data_"


def column_reader(name: str, items: Sequence[Item], mapping: Mapping[str, str] | None) -> Callable[[Item], Any]:
    """Return a function that gives an item's value in a column. A column that the data lacks is an error.

    Args:
        name: One of the user's own columns or one of `ITEM_FIELDS`. Case matters only if two differ by case alone.
        items: The items that were loaded.
        mapping: The `columns` setting, by which a field also goes under the name that it has in the user's table.
    """
    own = list(dict.fromkeys(column for item in items for column in item.extra))
    fields = {field: field for field in ITEM_FIELDS if any(getattr(item, field) is not None for item in items)}
    fields |= {column: field for field, column in (mapping or {}).items() if field in fields}
    known = list(dict.fromkeys([*own, *fields]))
    matches = [name] if name in known else [column for column in known if column.casefold() == name.casefold()]
    if len(matches) != 1:
        raise MogrError(f"group_by names the column {name!r}, and the data's columns are: {', '.join(known)}")
    if matches[0] in own:
        return lambda item: item.extra.get(matches[0])
    return lambda item: getattr(item, fields[matches[0]])


@dataclass(frozen=True)
class PredictionTable:
    """A run's answers beside its items' columns. It holds no pictures, so a result stays small."""

    items: dict[str, dict[str, Any]]
    """Each item's columns, by its uid."""
    outcomes: Mapping[str, Sequence[Outcome]]
    """The outcomes under each template."""

    @classmethod
    def of(cls, items: Sequence[Item], outcomes: Mapping[str, Sequence[Outcome]]) -> "PredictionTable":
        """Return the table of the outcomes, which come under the names of their templates."""
        own = _unclashing(list(dict.fromkeys(column for item in items for column in item.extra)))
        columns = {}
        for item in items:
            index = named_option(item)
            columns[item.uid] = {
                **{field: getattr(item, field) for field in ITEM_FIELDS},
                "named_index": index,
                "named_option": None if index is None else item.options[index],
                **{shown: item.extra.get(column) for column, shown in own.items()},
            }
        return cls(columns, outcomes)

    def __deepcopy__(self, _memo: Any) -> Self:
        return self  # Nothing changes it, and `dataclasses.asdict` would copy every row.

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each template, item and condition."""
        import pandas

        table = pandas.DataFrame([self._row(name, row) for name, rows in self.outcomes.items() for row in rows])
        first = ["uid", *ANSWER_COLUMNS, *ITEM_FIELDS[1:], *NAMED_COLUMNS]
        kinds = {"predicted": "Int64", "named_index": "Int64", "correct": "boolean", "picked_named": "boolean"}
        return table[[*first, *table.columns.drop(first)]].astype(kinds)

    def _row(self, template: str, outcome: Outcome) -> dict[str, Any]:
        item = self.items[outcome.uid]
        picked = None if outcome.predicted is None else item["options"][outcome.predicted]
        return item | {
            "template": template,
            "condition": outcome.condition,
            "predicted": outcome.predicted,
            "predicted_option": picked,
            "correct": getattr(outcome, "correct", None),  # A request that failed is neither right nor wrong.
            "logits": list(getattr(outcome, "logits", ())),
            "reply": getattr(outcome, "reply", None),
            "picked_named": None if None in (picked, item["named_option"]) else picked == item["named_option"],
        }


def _unclashing(columns: Sequence[str]) -> dict[str, str]:
    """The name that each of the user's columns has in the table. Only one that mogr's would hide is changed."""
    reserved = {*ITEM_FIELDS, *ANSWER_COLUMNS, *NAMED_COLUMNS}
    taken, names = reserved | set(columns), {}
    for column in columns:
        name = column
        while column in reserved and name in taken:
            name = CLASH_PREFIX + name
        taken.add(name)
        names[column] = name
    return names
