"""Content hashes of binaries and of the sources that binaries are built from."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

MISSING = "missing"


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
