"""The compression that fatbins and offload bundles use."""

import zlib

MAX_BYTES = (1 << 31) - 1


def expand(method: str, payload: bytes, size: int) -> bytes:
    """Exactly `size` bytes, from "zlib", "zstd" or "lz4". Raises ValueError."""
    if not 0 < size <= MAX_BYTES:
        raise ValueError(f"it would expand to {size:,} bytes, and the limit is {MAX_BYTES:,}")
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
        return zstandard.ZstdDecompressor().stream_reader(payload).read(size)
    except zstandard.ZstdError as error:
        raise ValueError(error) from None


def _lz4(payload: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(payload, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise ValueError(error) from None
