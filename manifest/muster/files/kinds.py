"""Telling a suite from a pack, where a user may name either."""

import os
from contextlib import suppress
from pathlib import Path

from muster.errors import MusterError
from muster.files import documents, fields

SUITE_SUFFIXES = (".muster.yaml", ".muster.yml", ".muster.json")
#: A larger file is not parsed only to tell its kind, since a large pack comes from the cache.
_SMALL = 1 << 16


def is_suite(path: Path, limit: float = _SMALL) -> bool:
    """By its keys or, if it is larger than `limit` or cannot be read, by its name."""
    if os.path.isfile(path) and path.stat().st_size <= limit:  # noqa: PTH113
        with suppress(MusterError), documents.parsed(path, documents.read_bytes(path)) as data:
            return fields.kinds_of(fields.mapping(data))[:1] != ["pack"]
    return path.name.lower().endswith(SUITE_SUFFIXES)
