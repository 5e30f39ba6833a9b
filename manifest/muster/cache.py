"""The cache folder, and the instances of large packs that it keeps. Any of it is safe to delete."""

import contextlib
import hashlib
import os
import pickle
import zlib
from functools import cache
from pathlib import Path

from muster import garbage
from muster.instance import Instance

#: A smaller pack is read again in no time.
_WORTH_KEEPING = 100


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("MUSTER_CACHE_DIR") or platformdirs.user_cache_dir("muster")).absolute()


@cache
def _reader_version() -> list[tuple[str, int, int]]:
    """Changes whenever the code that reads packs does."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


class PackEntry:
    """One file for each pack, which holds its instances and a hash of all that they were made from."""

    def __init__(self, text: str, *circumstances: object) -> None:
        name = hashlib.sha256(repr((circumstances, __file__)).encode()).hexdigest()[:24]
        self._path = cache_folder() / "packs" / f"{name}.pickle"
        self._key = hashlib.sha256(repr(_reader_version()).encode() + text.encode()).digest()

    def _header(self, body: bytes) -> bytes:
        return self._key + zlib.crc32(body).to_bytes(4)

    def load(self) -> list[Instance] | None:
        """None if the entry is missing, stale or damaged."""
        try:
            with self._path.open("rb") as file:
                header, body = file.read(len(self._key) + 4), file.read()
        except OSError:
            return None
        if header != self._header(body):
            return None
        with garbage.uncollected():  # Collecting would take longer than loading.
            instances: list[Instance] = pickle.loads(body)
        return instances

    def store(self, instances: list[Instance]) -> None:
        if len(instances) >= _WORTH_KEEPING:
            body = pickle.dumps(instances)
            partial = self._path.with_suffix(f".{os.getpid()}.partial")
            with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(self._header(body) + body)
                partial.replace(self._path)
