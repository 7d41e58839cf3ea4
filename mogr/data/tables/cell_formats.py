"""The text that a spreadsheet shows for a cell, which it stores as a float or a date with a format."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

from mogr.data.tables.record import UnreadableCell

_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')
_NUMBER = re.compile(r'((?:"[^"]*"|\\.|\[[^\]]*\]|[_*].|[^#0"\\\[_*])*)([#,]*[#0][0,]*)(?:\.([0#]+))?(.*)', re.DOTALL)
_FRACTION = re.compile(r"# \?+/(\?+)")
_GUESSED_DATES = ("d-mmm", "mmm-yy", "m/d", "m-d")
"""The formats that a cell gets when a spreadsheet takes something like 1/2 or 3-5 for a date."""


def shown_text(value: Any, number_format: str) -> str:
    """Return a cell's value as text. Numbers keep the decimals, signs and units that they are shown with."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, datetime.time):
        return value.isoformat("seconds" if value.second else "minutes").removeprefix("0" * ("hh" not in number_format))
    if isinstance(value, datetime.date):
        text = str(value).removesuffix(" 00:00:00")
        if _without_markup(number_format).removesuffix(";@") in _GUESSED_DATES:
            cause = f"the spreadsheet has turned it into the date {text}; format the cell as text and type it again"
            return UnreadableCell.of(text, cause)
        return text
    return str(value).strip().replace("_x000D_", "").replace("\r\n", "\n")


def _number(value: float, number_format: str) -> str:
    general = f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel shows 0.1 + 0.2 as 0.3.
    form = number_format.partition(";")[0]
    if fraction := _FRACTION.fullmatch(form):
        whole, part = divmod(abs(Fraction(value).limit_denominator(10 ** len(fraction[1]) - 1)), 1)
        return ("-" if value < 0 else "") + (" ".join(str(each) for each in (whole, part) if each) or "0")
    parts = _NUMBER.fullmatch(form)
    if not parts or re.search("[#0?]", _LITERAL.sub("", parts[4])) or parts[2].endswith(",") or abs(value) > 1e15:
        return general
    before, after, decimals = _without_markup(parts[1]), _without_markup(parts[4]), parts[3] or ""
    number = abs(Decimal(general)) * (100 if "%" in _LITERAL.sub("", form) else 1)
    digits, _, places = f"{number.quantize(Decimal(1).scaleb(-min(len(decimals), 10)), ROUND_HALF_UP):f}".partition(".")
    digits = f"{int(digits):,}" if "," in parts[2] else digits.zfill(parts[2].count("0"))
    places = places.rstrip("0").ljust(decimals.count("0"), "0")
    sign = "-" if value < 0 else ""
    return f"{sign}{before}{digits}{'.' if places else ''}{places}{after}".strip()


def _without_markup(form: str) -> str:
    return _LITERAL.sub(lambda match: match[1] or match[2] or match[3] or "", form)
