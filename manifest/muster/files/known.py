"""Known failures: instances that are expected to fail, each for a reason and until a date."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster.errors import Invalid
from muster.files import documents, fields
from muster.files.fields import Fields, parse_target
from muster.files.globs import GlobIndex

VERSION = 1
MAX_TARGETS = 16
TOP_KEYS = ("muster", "failures")
KEYS = ("name", "pack", "target", "verdict", "reason", "expires")
#: The verdicts that an entry can name.
FAILURES = (
    *("untested", "wrong", "unwritten", "nondeterministic", "input_modified", "out_of_bounds", "crashed"),
    *("hung", "load_error"),
)
_TIME_OF_DAY = re.compile(r"[t ] ?\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?(z|utc|am|pm|[-+]\d\d:?\d\d)?$")


class KnownFailure(Struct, frozen=True, kw_only=True):
    #: An instance's name, or a glob. So are `pack` and `target`.
    name: str
    pack: str = "*"
    target: str = "*"
    #: Empty for any failure.
    verdicts: tuple[str, ...] = ()
    reason: str
    #: The last day on which the entry holds.
    expires: date
    file: str = ""
    line: int = 0

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.line}"

    def expired(self, today: date) -> bool:
        return today > self.expires

    def covers(self, verdict: str) -> bool:
        return verdict in (self.verdicts or FAILURES)


def read_known(path: Path) -> tuple[KnownFailure, ...]:
    """A file's entries, in its order. An entry that lists several names or targets gives one for each."""
    text = documents.read_text(path)
    with documents.parsed(path, text) as data:
        fields.check_version(data, "known-failure file", VERSION)
        top = Fields(data, TOP_KEYS)
        groups = top.get("failures", fields.each(_entries), ())
        listed = top.values.get("failures")
        indices = (
            [i for i, item in enumerate(listed) if item is not None] if isinstance(listed, list) else [0]
        )
        line_of = documents.line_finder(path, text)
        return tuple(
            replace(entry, file=str(path), line=line_of(("failures", index)))
            for index, group in zip(indices, groups, strict=False)
            for entry in group
        )


def _entries(value: Any) -> list[KnownFailure]:
    entry = Fields(value, KEYS)
    names = entry.need("name", fields.some(fields.text))
    targets = dict.fromkeys(entry.get("target", _words(_target), ("*",)))
    if len(targets) > MAX_TARGETS:
        raise Invalid(f"an entry is past the limit of {MAX_TARGETS} targets; write a glob", "target")
    common = KnownFailure(
        name="",
        pack=entry.get("pack", fields.text, "*"),
        verdicts=entry.get("verdict", _words(fields.one_of("failing verdict", FAILURES)), ()),
        reason=entry.need("reason", fields.text),
        expires=entry.need("expires", parse_date),
    )
    return [replace(common, name=name, target=target) for name in dict.fromkeys(names) for target in targets]


def parse_date(value: Any) -> date:
    """A date with a year of four digits, if it can be read in only one way. A time of day is dropped."""
    text = fields.text(value)
    readings = sorted(_readings(_TIME_OF_DAY.sub("", text[:80].lower())))
    if len(readings) > 1:
        raise Invalid(f"{text!r} is ambiguous; write {' or '.join(map(str, readings))}")
    if not readings:
        cause = f"{fields.described(text)} is not a date; write it as year-month-day, such as 2030-01-31"
        raise Invalid(cause)
    return readings[0]


def _readings(text: str) -> set[date]:
    """dateutil would guess a missing part or a century, so it is given only a year, a month and a day."""
    from dateutil import parser

    class Months(parser.parserinfo):
        def month(self, name: str) -> int | None:
            """A month's name may be cut anywhere after its third letter."""
            number = super().month(name[:3])
            return number if number and self.MONTHS[number - 1][-1].lower().startswith(name) else None

    months = Months()
    separated = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    words = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", separated))
    years = [word for word in words if re.fullmatch(r"\d{4}", word)]
    others = [word for word in words if re.fullmatch(r"\d\d?", word) or months.month(word)]
    if (len(words), len(years), len(others)) != (3, 1, 2):
        return set()
    is_year_first = words[0] == years[0]
    ordered = "/".join(words if is_year_first else others + years)
    readings = set()
    for dayfirst in [False] if is_year_first else [False, True]:
        with suppress(ValueError):
            readings.add(parser.parse(ordered, months, dayfirst=dayfirst).date())
    return {reading for reading in readings if reading.year == int(years[0])}


def _target(value: Any) -> str:
    text = fields.text(value)
    return text.lower() if set(text) & set("*?[") else parse_target(text)


def _words(read: fields.Reader[str]) -> fields.Reader[tuple[str, ...]]:
    """A reader of a list, with or without its brackets."""
    return lambda value: fields.some(read)(value.split(",") if isinstance(value, str) else value)


class KnownFailures:
    """Finds the entries that are about an instance."""

    def __init__(self, entries: Iterable[KnownFailure]) -> None:
        self.entries = tuple(entries)
        self._by_name: dict[str, list[int]] = {}
        for index, entry in enumerate(self.entries):
            self._by_name.setdefault(entry.name, []).append(index)
        self._names = GlobIndex(name for name in self._by_name)
        self._qualified = GlobIndex(name for name in self._by_name if "/" in name)

    def matching(self, pack: str, name: str, target: str) -> list[KnownFailure]:
        """In the files' order, and whether expired or not. A name may also be written `pack/name`."""
        names = self._names.matching(name) | self._qualified.matching(f"{pack}/{name}")
        entries = (self.entries[i] for i in sorted(i for name in names for i in self._by_name[name]))
        return [
            entry
            for entry in entries
            if (entry.pack == pack or fnmatchcase(pack, entry.pack)) and fnmatchcase(target, entry.target)
        ]
