"""Content hashes of binaries and of the sources that binaries are built from."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

from muster.steps import Binary, Source

MISSING = "missing"

_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\n]+)"', re.MULTILINE)


Version = tuple[int, int, int, int]


def file_version(path: str) -> Version | None:
    """What tells one state of a regular file from the next."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return None
    status = Path(path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: str) -> str:
    version = file_version(path)
    return _hashed(path, version) if version else MISSING


@lru_cache(maxsize=65536)
def _hashed(path: str, version: Version) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=4096)
def _includes(path: str, version: Version) -> tuple[str, ...]:
    names = _LOCAL_INCLUDE.findall(Path(path).read_bytes())
    return tuple(os.path.normpath(Path(path).parent / os.fsdecode(name)) for name in names)


def source_digest(source: Source) -> str:
    """A hash of the macros, the file, and every file that it includes in quotes.

    This is a source's part in an id, which needs no compiler and may never change. What a build really
    depends on is told by its compiler.
    """
    files = [source.path]
    for path in files:
        if version := file_version(path):
            files += [included for included in _includes(path, version) if included not in files]
    return hashlib.sha256(repr((sorted(source.defines), [*map(file_digest, files)])).encode()).hexdigest()


def binary_digest(binary: Binary) -> str:
    return source_digest(binary) if isinstance(binary, Source) else file_digest(binary)
