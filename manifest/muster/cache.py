"""The cache folder. All of it but the runs is made again if it is deleted."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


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
