"""Clang's offload bundles, which hold a code object for each of several targets."""

import re
import struct
import zlib
from pathlib import Path

from muster.errors import MusterError

MAX_BYTES = 1 << 31

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
#: What follows the method in each version: the file's size (from version 2), the plain size, and a hash.
_HEADERS = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, _ZSTD = 0, 1
_AMD_ENTRY = re.compile(r"hip(?:v4)?-amdgcn-amd-amdhsa-(?:unknown)?-?(gfx.+)")


def is_bundle(data: bytes) -> bool:
    return data.startswith((_PLAIN, _COMPRESSED))


def code_objects(path: Path) -> dict[str, bytes]:
    """A bundle's AMD code objects, by target id."""
    data = path.read_bytes()
    try:
        return _entries(_decompressed(data) if data.startswith(_COMPRESSED) else data)
    except (struct.error, zlib.error, ValueError, OverflowError) as error:
        raise MusterError(f"{path} is not a readable offload bundle: {error}") from None


def _entries(data: bytes) -> dict[str, bytes]:
    if not data.startswith(_PLAIN):
        raise ValueError(f"it does not start with {_PLAIN.decode()}")
    (count,) = struct.unpack_from("<Q", data, len(_PLAIN))
    position, found = len(_PLAIN) + 8, {}
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", data, position)
        position += 24 + name_size
        if max(position, offset + size) > len(data) or not name_size:
            raise ValueError("it is truncated or damaged")
        if size and (entry := _AMD_ENTRY.fullmatch(data[position - name_size : position].decode())):
            found[entry[1]] = data[offset : offset + size]
    return found


def _decompressed(data: bytes) -> bytes:
    version, method = struct.unpack_from("<HH", data, len(_COMPRESSED))
    if version not in _HEADERS or method not in (_ZLIB, _ZSTD):
        raise ValueError(f"its compression (version {version}, method {method}) is unknown")
    size = _HEADERS[version].unpack_from(data, 8)[-1]
    if not 0 < size <= MAX_BYTES:
        raise ValueError(f"it would expand to {size:,} bytes, and the limit is {MAX_BYTES:,}")
    payload = data[8 + _HEADERS[version].size :]
    plain = zlib.decompressobj().decompress(payload, size) if method == _ZLIB else _unzstd(payload, size)
    if len(plain) != size:
        raise ValueError("it is truncated or damaged")
    return plain


def _unzstd(payload: bytes, size: int) -> bytes:
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(payload).read(size)
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
