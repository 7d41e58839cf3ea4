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
    "→": r"$\rightarrow$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$",
    "μ": r"$\mu$",
}


def tabular(
    header: Sequence[object], rows: Iterable[Sequence[object]], alignment: str, groups: Sequence[tuple[str, int]] = ()
) -> str:
    """Return a LaTeX `tabular` in which every cell is escaped.

    Args:
        header: The name of each column.
        rows: The cells of each row.
        alignment: LaTeX's letter for each column, such as 'lrr'.
        groups: Names to set above the header, from the left, each with the number of columns that it spans.
    """
    top, *body = map(_line, [header, *rows])
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *_group_lines(groups)]
    return "\n".join([*opening, top, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def shrunk_to_fit(table: str) -> str:
    """Return a `tabular` in a box that scales it down if it is wider than the text. That needs the graphicx package."""
    return "\n".join([r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", f"{table.rstrip()}}}", ""])


def comments(lines: Iterable[str]) -> str:
    """Return the lines as LaTeX comments. They are escaped, so that they can be pasted into a caption."""
    return "".join(f"% {_escaped(line)}\n" for line in lines if line)


def _group_lines(groups: Sequence[tuple[str, int]]) -> list[str]:
    names, rules, last = [], [], 0
    for name, width in groups:
        names.append(rf"\multicolumn{{{width}}}{{c}}{{{_escaped(name)}}}" if name or width > 1 else "")
        if name:
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + width}}}")
        last += width
    return [" & ".join(names) + r" \\", " ".join(rules)] if rules else []


def _line(row: Sequence[object]) -> str:
    line = " & ".join(_escaped(str(cell)) for cell in row)
    # The rule or line break before it would take a leading bracket or star as its own.
    if line.lstrip().startswith(("[", "*")):
        line = "{}" + line
    return line + r" \\"


def _escaped(text: str) -> str:
    text = re.sub(r"(?<![^\s\[(])-(?=\d)", "−", text)
    parts = re.split("-(?=-)", text)  # TeX would join two hyphens into a dash, as in the name of a flag.
    return "-{}".join(
        "".join(ESCAPES.get(mark, mark if mark.isprintable() else " ") for mark in part) for part in parts
    )
