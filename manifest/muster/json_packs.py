"""Decoding a JSON pack a few entries at a time, since all of a large one would take gigabytes."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from muster import documents
from muster.errors import Invalid

_DECODING_ERRORS = (msgspec.MsgspecError, ValueError, IndexError, RecursionError)


class _Top(Struct):
    instances: list[Raw]


class Entries(Sequence[Any]):
    """A pack's `instances`. Whatever is odd about them is left to `documents`, on an excerpt of the file."""

    def __init__(self, path: Path, content: bytes) -> None:
        self._path, self._content = path, content
        text = memoryview(content)[len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8) :]
        self._items = items = msgspec.json.decode(text, type=_Top).instances
        self._start, self._end = content.index(items[0]), content.rindex(items[-1]) + len(items[-1])
        if msgspec.json.decode(self.excerpt(range(0)).removeprefix(codecs.BOM_UTF8), type=_Top).instances:
            raise ValueError("the list cannot be placed in the file")

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self[index : index + 1][0]
        text = b"[%b]" % b",".join(self._items[index])
        try:
            entries = msgspec.json.decode(text)
            # A key that is given twice is dropped, and with it a colon.
            escaped = text.count(b"\\u003a") + text.count(b"\\u003A") if b"\\" in text else 0
            if msgspec.json.encode(entries).count(b":") == text.count(b":") + escaped:
                return entries
        except _DECODING_ERRORS:
            pass
        with documents.parsed(self._path, self.excerpt(range(len(self))[index])) as data:
            return data["instances"]

    def excerpt(self, kept: range) -> bytes:
        """The file with only some of the entries, and everything on the line where it was."""
        content = self._content
        start = end = self._start
        for number in range(kept.stop):
            found = content.index(self._items[number], end)
            start, end = found if number <= kept.start else start, found + len(self._items[number])
        before, after = content.count(b"\n", self._start, start), content.count(b"\n", end, self._end)
        parts = (
            content[: self._start],
            b"\n" * before,
            content[start:end],
            b"\n" * after,
            content[self._end :],
        )
        return b"".join(parts)


@contextmanager
def parsed(path: Path, content: bytes) -> Iterator[Any]:
    """As `documents.parsed`, for a pack, whose `instances` may be Entries."""
    try:
        entries = Entries(path, content) if documents.is_json(path) else None
    except _DECODING_ERRORS:
        entries = None
    if entries is None:
        with documents.parsed(path, content) as data:
            yield data
        return
    with documents.parsed(path, entries.excerpt(range(0))) as top:
        try:
            yield top | {"instances": entries}
        except Invalid as error:
            match error.path:
                case ["instances", int(number), *rest]:
                    with documents.parsed(path, entries.excerpt(range(number, number + 1))):
                        raise Invalid(str(error), "instances", 0, *rest) from None
            raise
