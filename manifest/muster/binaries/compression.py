"""The compression that fatbins and offload bundles use."""

import zlib

from muster.binaries.metadata import TooLarge

#: For a binary file, and for all that it expands to.
MAX_BYTES = 2 << 30
_CHUNK = 16 << 20
_LZ4_BEST_RATIO = 255


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"it expands to {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")


def expand(method: str, payload: bytes, size: int) -> bytes:
    """Exactly `size` bytes, from "zlib", "zstd" or "lz4". Raises ValueError."""
    check_size(size)
    if not size or (method == "lz4" and size > _LZ4_BEST_RATIO * len(payload)):
        raise ValueError("it is truncated or damaged")
    plain = {"zlib": _zlib, "zstd": _zstd, "lz4": _lz4}[method](payload, size)
    if len(plain) != size:
        raise ValueError("it is truncated or damaged")
    return plain


def _zlib(payload: bytes, size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(payload, size)
    except zlib.error as error:
        raise ValueError(error) from None


def _zstd(payload: bytes, size: int) -> bytes:
    import zstandard

    try:
        # In chunks, so that a size that is only claimed takes no memory.
        reader, chunks = zstandard.ZstdDecompressor().stream_reader(payload), []
        while size and (chunk := reader.read(min(size, _CHUNK))):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)
    except zstandard.ZstdError as error:
        raise ValueError(error) from None


def _lz4(payload: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(payload, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise ValueError(error) from None
