"""Tables as LaTeX, for the booktabs package. Users' text stays text."""

import re
from collections.abc import Iterable, Sequence

ESCAPES = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # The default font encoding prints these three as other signs.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "←": r"$\leftarrow$",
}


def tabular(header: Sequence[object], rows: Iterable[Sequence[object]], alignment: str) -> str:
    """Return a LaTeX `tabular` in which every cell is escaped.

    Args:
        header: The name of each column.
        rows: The cells of each row. A cell that is a list becomes a value with small lines under it.
        alignment: LaTeX's letter for each column, such as 'lrr'.
    """
    top, *body = map(_line, [header, *rows])
    opening = rf"\begin{{tabular}}{{{alignment}}}"
    return "\n".join([opening, r"\toprule", top, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _line(row: Sequence[object]) -> str:
    line = " & ".join(map(_cell, row))
    # The rule or line break before it would take a leading bracket or star as its own.
    if line.lstrip().startswith(("[", "*")):
        line = "{}" + line
    return line + r" \\"


def _cell(cell: object) -> str:
    value, *below = map(_escaped, map(str, cell if isinstance(cell, list) else [cell]))
    lines = "".join(rf"\\{{\scriptsize {line}}}" for line in below)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}{lines}\end{{tabular}}" if below else value


def _escaped(text: str) -> str:
    text = re.sub(r"(?<![^\s\[(])-(?=\d)", "−", text)
    return "".join(ESCAPES.get(mark, mark if mark.isprintable() else " ") for mark in text)
