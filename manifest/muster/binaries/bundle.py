"""Clang's offload bundles, which hold a code object for each of several targets."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from muster.binaries.compression import MAX_BYTES, expand
from muster.binaries.hsaco import target_of
from muster.errors import MusterError
from muster.files.documents import read_bytes

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
#: What follows the method in each version: the file's size (from version 2), the plain size, and a hash.
_HEADERS = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_METHODS = {0: "zlib", 1: "zstd"}
_START = re.compile(re.escape(_PLAIN) + b"|" + _COMPRESSED + b"[\1-\x09]\0[\0\1]\0")


def is_bundle(data: bytes) -> bool:
    return data.startswith((_PLAIN, _COMPRESSED))


def read_bundle(path: Path) -> dict[str, bytes] | None:
    """A bundle's AMD code objects by target id, or None if the file is no bundle. Raises MusterError."""
    data = read_bytes(path, MAX_BYTES)
    return parse(data, str(path)) if is_bundle(data) else None


def split(section: bytes) -> Iterator[bytes]:
    """The bundles that a linker has put one after another, each with the padding that follows it."""
    found = _START.search(section)
    while found:
        start = found.start()
        found = _START.search(section, start + max(_least_size(section, start), 1))
        yield section[start : found.start() if found else None]


def _least_size(data: bytes, start: int) -> int:
    """What a bundle's header tells of its size. Its members may hold the bytes that start another."""
    if data.startswith(_COMPRESSED, start):
        version = data[start + len(_COMPRESSED)]
        return int(_HEADERS[version].unpack_from(data, start + 8)[0]) if version in (2, 3) else 0
    (count,) = struct.unpack_from("<Q", data, start + len(_PLAIN))
    position, end = len(_PLAIN) + 8, 0
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", data, start + position)
        position += 24 + name_size
        end = max(end, position, offset + size)
    return min(end, len(data))


def plain_size(data: bytes) -> int:
    """The bytes that a compressed bundle claims to expand to, and otherwise 0."""
    header = _HEADERS.get(data[len(_COMPRESSED)]) if data.startswith(_COMPRESSED) else None
    return header.unpack_from(data, 8)[-1] if header else 0


def parse(data: bytes, path: str) -> dict[str, bytes]:
    try:
        return _entries(_decompressed(data) if data.startswith(_COMPRESSED) else data)
    except (struct.error, ValueError, OverflowError) as error:
        raise MusterError(f"{path} is not a readable offload bundle: {error}") from None


def _entries(data: bytes) -> dict[str, bytes]:
    if not data.startswith(_PLAIN):
        raise ValueError(f"it does not start with {_PLAIN.decode()}")
    (count,) = struct.unpack_from("<Q", data, len(_PLAIN))
    position, found = len(_PLAIN) + 8, {}
    pieces: dict[tuple[int, int], bytes] = {}
    unclaimed = len(data)
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", data, position)
        position += 24 + name_size
        if max(position, offset + size) > len(data) or not name_size:
            raise ValueError("it is truncated or damaged")
        kind, _, triple = data[position - name_size : position].decode().partition("-")
        if size and kind in ("hip", "hipv4") and (target := target_of(triple)):
            if (offset, size) not in pieces:
                if (unclaimed := unclaimed - size) < 0:
                    raise ValueError("its members overlap")
                pieces[offset, size] = data[offset : offset + size]
            found[target] = pieces[offset, size]
    return found


def _decompressed(data: bytes) -> bytes:
    version, method = struct.unpack_from("<HH", data, len(_COMPRESSED))
    if version not in _HEADERS or method not in _METHODS:
        raise ValueError(f"its compression (version {version}, method {method}) is unknown")
    size = _HEADERS[version].unpack_from(data, 8)[-1]
    return expand(_METHODS[method], data[8 + _HEADERS[version].size :], size)
