"""Decoding a JSON pack a few entries at a time, since all of a large one would take gigabytes."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from muster.errors import Invalid
from muster.files import documents

_DECODING_ERRORS = (msgspec.MsgspecError, ValueError, IndexError, RecursionError)


class _Top(Struct):
    instances: list[Raw]


class Entries(Sequence[Any]):
    """A JSON pack's `instances`, decoded on demand by msgspec.

    Entries that msgspec refuses or would misread go to `documents`, which gives the cause and the line. It is
    shown an excerpt of the file that has only those entries.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        self._path, self._content = path, content
        text = memoryview(content)[len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8) :]
        self._items = items = msgspec.json.decode(text, type=_Top).instances
        self._start, self._end = content.index(items[0]), content.rindex(items[-1]) + len(items[-1])
        #: The file without the entries.
        self.frame = self.excerpt(range(0))
        rest = msgspec.json.decode(self.frame.removeprefix(codecs.BOM_UTF8), type=_Top).instances
        if rest or content.find(b'"instances"', self._start, self._end) >= 0:
            raise ValueError("the list cannot be placed in the file")

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self.take(range(len(self))[index]) if isinstance(index, slice) else self.take([index])[0]

    def text(self, numbers: Iterable[int]) -> bytes:
        return b"[%b]" % b",".join(map(self._items.__getitem__, numbers))

    def take(self, numbers: Sequence[int]) -> list[Any]:
        """Some entries, in the file's order."""
        text = self.text(numbers)
        try:
            entries: list[Any] = msgspec.json.decode(text)
            # msgspec silently keeps the last of two equal keys. Each key is followed by a colon, so a key was
            # repeated if the entries have fewer colons when they are encoded again.
            escaped = text.count(b"\\u003a") + text.count(b"\\u003A") if b"\\" in text else 0
            if msgspec.json.encode(entries).count(b":") == text.count(b":") + escaped:
                return entries
        except _DECODING_ERRORS:
            pass
        with documents.parsed(self._path, self.excerpt(range(numbers[0], numbers[-1] + 1))) as data:
            return [data["instances"][number - numbers[0]] for number in numbers]

    @cached_property
    def _offsets(self) -> list[int]:
        offsets, end = [], self._start
        for item in self._items:
            offsets.append(self._content.index(item, end))
            end = offsets[-1] + len(item)
        return offsets

    def excerpt(self, kept: range) -> bytes:
        """The file with only some of its entries. Blank lines replace the others, so line numbers hold."""
        content = self._content
        start = self._offsets[kept[0]] if kept else self._start
        end = self._offsets[kept[-1]] + len(self._items[kept[-1]]) if kept else start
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
    """As `documents.parsed`, except that the `instances` of a JSON pack are given as Entries."""
    try:
        entries = Entries(path, content) if documents.is_json(path) else None
    except _DECODING_ERRORS:
        entries = None
    if entries is None:
        with documents.parsed(path, content) as data:
            yield data
        return
    with documents.parsed(path, entries.frame) as top:
        try:
            yield top | {"instances": entries}
        except Invalid as error:
            match error.path:
                case ["instances", int(number), *rest]:
                    with documents.parsed(path, entries.excerpt(range(number, number + 1))):
                        raise Invalid(str(error), "instances", 0, *rest) from None
            raise
