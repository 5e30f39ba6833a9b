"""Packs' tables, through the cache.

A pack has one file in the cache. It starts with a header, which holds hashes of all that the table was made
from. The table's parts follow, in blocks. A block is read, and its checksum tested, only when it is needed.
If anything is missing, stale or damaged, the pack itself is read again.
"""

import contextlib
import hashlib
import os
import sys
import time
import weakref
import zlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import MsgspecError, Struct, msgpack

from muster.cache import cache_folder, keep
from muster.errors import MusterError
from muster.files import documents
from muster.model.operations import Operation
from muster.packs import reader, sonames
from muster.tables import encoding
from muster.tables.columns import Memo
from muster.tables.table import PackTable

#: A pack with fewer instances is not cached.
_MIN_INSTANCES = 20
#: In bytes. A smaller cache file is read whole, and a smaller pack is hashed each time that it is loaded.
_LARGE = 1 << 20
#: File systems round times, so a second change within this time of the first may leave them as they were.
_SETTLED_NS = 2 * 10**9


class _Header(Struct):
    #: The hash of the pack's bytes.
    content: bytes
    #: The hash of all else that the table depends on: the pack's path, the operations, Python and the reader.
    environment: bytes
    #: The offset, size and checksum of each block of each part.
    blocks: dict[str, list[tuple[int, int, int]]]
    #: The file that stood for each soname which was not beside the pack.
    sonames: dict[str, str]


def read_table(path: Path, operations: Mapping[str, Operation], plugin: str = "") -> PackTable:
    parts = (file := _CacheFile(path, operations)).parts()
    return PackTable(parts, plugin, str(path.absolute()), file.origin)


@cache
def _reader_version() -> bytes:
    """Changes whenever the code that reads packs does."""
    package = Path(__file__).parents[1]
    folders = ("model", "files", "tables", "packs")  # All the layers up to this one that a reader uses.
    files = sorted(file for folder in folders for file in (package / folder).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _CacheFile:
    def __init__(self, path: Path, operations: Mapping[str, Operation]) -> None:
        self._path, self._absolute, self._operations = path, path.absolute(), operations
        place = repr((str(self._absolute), list(operations.values()), sys.byteorder, sys.version)).encode()
        self._environment = hashlib.sha256(place + _reader_version()).digest()
        name = hashlib.sha256(place + os.fsencode(__file__)).hexdigest()[:24]
        self._file = cache_folder() / "packs" / f"{name}.table"
        self._read: Callable[[int, int], bytes] = lambda size, offset: b""
        self._read_again: dict[str, list[bytes]] = {}
        #: Once `parts` has returned, a hash of all that they were made from.
        self.origin = b""

    def parts(self) -> Mapping[str, Any]:
        header = self._open()
        if not header or not self._is_stamped(header.content):
            content, digest = self._content(self._path)
            if not header or header.content != digest:
                return self._parsed(content, digest)
        self._note_origin(header.content, header.sonames)
        return Memo(lambda name: encoding.decode(name, partial(self._block, header, name)))

    def _note_origin(self, content: bytes, lookups: dict[str, str]) -> None:
        self.origin = hashlib.sha256(content + self._environment + ascii(lookups).encode()).digest()

    def _open(self) -> _Header | None:
        """The header, if it is valid. The blocks stay readable even if the file is deleted or replaced."""
        with contextlib.suppress(OSError, MsgspecError), self._file.open("rb") as file:
            checksum, size = int.from_bytes(file.read(4)), int.from_bytes(file.read(4))
            total = os.fstat(file.fileno()).st_size
            if zlib.crc32(data := file.read(min(size, total))) != checksum:
                return None
            if (header := msgpack.decode(data, type=_Header)).environment != self._environment:
                return None
            if any(sonames.resolve(path) != found for path, found in header.sonames.items()):
                return None
            if total < _LARGE:
                body = file.read()
                self._read = lambda size, offset: body[offset : offset + size]
            else:
                descriptor, start = os.dup(file.fileno()), file.tell()
                weakref.finalize(self, os.close, descriptor)
                self._read = lambda size, offset: os.pread(descriptor, size, start + offset)
            return header
        return None

    def _block(self, header: _Header, name: str, number: int) -> bytes:
        offset, size, checksum = header.blocks[name][number]
        with contextlib.suppress(OSError):
            if len(data := self._read(size, offset)) == size and zlib.crc32(data) == checksum:
                return data
        if not self._read_again:
            content, digest = self._content(self._absolute)
            if digest != header.content:
                raise MusterError(f"{self._path}: the pack changed while it was in use")
            self._read_again = _encoded(self._parsed(content, digest))
        return self._read_again[name][number]

    def _parsed(self, content: bytes, digest: bytes) -> dict[str, Any]:
        with sonames.recorded() as lookups:
            parts = reader.parse_pack(self._path, content, self._operations)
        self._note_origin(digest, lookups)
        if len(parts["names"]) >= _MIN_INSTANCES:
            with contextlib.suppress(UnicodeEncodeError):  # Such as a folder whose name is not UTF-8.
                self._store(digest, _encoded(parts), lookups)
        return parts

    def _store(self, digest: bytes, parts: dict[str, list[bytes]], lookups: dict[str, str]) -> None:
        header, offset = _Header(digest, self._environment, {name: [] for name in parts}, lookups), 0
        for name, blocks in parts.items():
            for block in blocks:
                header.blocks[name].append((offset, len(block), zlib.crc32(block)))
                offset += len(block)
        data = msgpack.encode(header)
        keep(self._file, chain([zlib.crc32(data).to_bytes(4), len(data).to_bytes(4), data], *parts.values()))

    def _content(self, path: Path) -> tuple[bytes, bytes]:
        """The pack's bytes and their hash. A large pack's hash is saved in a stamp, with its status."""
        started, status = time.time_ns(), _status(path)
        content = documents.read_bytes(path)
        digest = hashlib.sha256(content).digest()
        if status and status.st_size > _LARGE and started - status.st_ctime_ns > _SETTLED_NS:
            keep(self._file.with_suffix(".stamp"), [_stamp(status, digest)])
        return content, digest

    def _is_stamped(self, digest: bytes) -> bool:
        try:
            return self._file.with_suffix(".stamp").read_bytes() == _stamp(self._path.stat(), digest)
        except OSError:
            return False


def _encoded(parts: dict[str, Any]) -> dict[str, list[bytes]]:
    return {name: encoding.encode(name, part) for name, part in parts.items()}


def _status(path: Path) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return path.stat()
    return None


def _stamp(status: os.stat_result, digest: bytes) -> bytes:
    """This includes the ctime, because a program can set the mtime back, but not the ctime."""
    fields = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return repr(fields).encode() + digest
