"""The files in which a check's function and arrays reach its executor, and later `muster repro`."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import zstandard

from muster import LoadError
from muster.cache import cache_folder, keep

#: An array of more bytes has a file of its own, and a file of more is deleted to make room.
LARGE = 1 << 20
#: What those may take together.
_MOST_BYTES = 4 << 30
#: For this long after a file was used, a check in another process may still need it.
_SECONDS_IN_USE = 3600


def store_files(name: str, files: dict[str, bytes]) -> Path:
    """Returns their folder."""
    folder = cache_folder() / "checks" / name
    for own_name, data in files.items():
        _store(folder / own_name, data)
    return folder


def store_array(data: memoryview) -> Path:
    """Checks with equal bytes share one file."""
    file = cache_folder() / "checks" / "arrays" / f"{hashlib.sha256(data).hexdigest()}.zst"
    try:
        stored_array(file)
    except LoadError:
        _store(file, zstandard.ZstdCompressor(write_checksum=True).compress(data))
    with suppress(OSError):
        os.utime(file)
    return file


def stored_array(file: Path) -> bytes:
    try:
        return zstandard.decompress(file.read_bytes())
    except (OSError, zstandard.ZstdError) as error:
        raise LoadError(
            f"the stored copy of an array cannot be read ({error}); run the check again"
        ) from None


def _store(file: Path, data: bytes) -> None:
    keep(file, [data])
    if len(data) > LARGE:
        with suppress(OSError):  # Another process is making room too.
            _make_room(file.parent.parent)


def _make_room(folder: Path) -> None:
    """Weights that an import draws at random are new in every process."""
    found = ((file.stat(), file) for file in folder.glob("*/*"))
    large = [(own.st_mtime, own.st_size, file) for own, file in found if own.st_size > LARGE]
    total = 0
    for used, size, file in sorted(large, reverse=True):
        total += size
        if total > _MOST_BYTES and time.time() - used > _SECONDS_IN_USE:
            file.unlink()
