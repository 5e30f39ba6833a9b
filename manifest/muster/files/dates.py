"""Dates as people write them."""

import re
from datetime import date
from typing import Any

from muster.errors import Invalid
from muster.files import fields

_MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_TIME = re.compile(r"[t ] ?\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?(z|utc|am|pm|[-+]\d\d:?\d\d)?$")


def parse_date(value: Any) -> date:
    """A date with a year of four digits, if it can be read in only one way. A time of day is dropped."""
    text = fields.text(value)
    plain = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", _TIME.sub("", text[:80].lower()))
    words = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", plain))
    numbers = [word for word in words if word.isdecimal()]
    years = [int(word) for word in numbers if len(word) == 4]
    small = [int(word) for word in numbers if len(word) <= 2]
    months = [
        at for at, name in enumerate(_MONTHS, 1) for word in words if word[2:] and name.startswith(word)
    ]
    readings = set()
    if len(words) == 3 and len(years) == 1 and len(months + small) == 2 and small:
        first, second = months + small
        either_order = not months and len(words[0]) != 4
        for month, day in [(first, second), (second, first)][: 1 + either_order]:
            try:
                readings.add(date(years[0], month, day))
            except ValueError:
                continue
    if len(readings) > 1:
        raise Invalid(f"{text!r} is ambiguous; write {' or '.join(map(str, sorted(readings)))}")
    if not readings:
        raise Invalid(
            f"{fields.described(text)} is not a date; write it as year-month-day, such as 2030-01-31"
        )
    return readings.pop()
