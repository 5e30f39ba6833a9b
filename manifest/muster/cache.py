"""The cache folder. All of it but the runs is made again if it is deleted or damaged."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from muster.digests import MISSING, file_digest

T = TypeVar("T")


def cache_folder() -> Path:
    if chosen := os.environ.get("MUSTER_CACHE_DIR"):
        return Path(chosen).absolute()
    import platformdirs

    return Path(platformdirs.user_cache_dir("muster")).absolute()


def keep(path: Path, pieces: Iterable[bytes]) -> None:
    """Write a file that appears only whole. A cache that cannot be written only costs time."""
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as file:
                file.writelines(pieces)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def find_or_make(path: Path, find: Callable[[], T | None], make: Callable[[], T]) -> T:
    """What `find` returns, or else `make`, which one thread of one process at a time calls for a path.

    `find` returns None for an entry that is missing or damaged.
    """
    if (found := find()) is not None:
        return found
    path.parent.mkdir(parents=True, exist_ok=True)
    with _beside(path, ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return make() if (found := find()) is None else found


@contextlib.contextmanager
def scratch_file(path: Path) -> Iterator[Path]:
    """A name beside a path, for `make` to write to and then rename. What is left under it is deleted."""
    import glob

    for abandoned in path.parent.glob(f"{glob.escape(path.name)}.*.partial"):
        abandoned.unlink(missing_ok=True)
    # A killed build's compiler may still be writing, so no two builds share a name.
    partial = _beside(path, f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def seal(path: Path, digest: str) -> None:
    """Note the hash of an entry that is whole."""
    keep(_beside(path, ".sha256"), [digest.encode()])


def is_sealed(path: Path, digest_of: Callable[[str], str] = file_digest) -> bool:
    """Whether an entry still has the hash that was noted."""
    try:
        noted = _beside(path, ".sha256").read_bytes()
        return noted != MISSING.encode() and noted == digest_of(str(path)).encode()
    except OSError:
        return False
