"""Binaries on their way to another host, which keeps them in its cache by the hash of their content."""

import hashlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from muster import Instance, MusterError
from muster.cache import cache_folder, find_or_make, scratch_file
from muster.digests import file_digest
from muster.launch.fingerprints import Fingerprints

_BLOCK_SIZE = 1 << 22


class Sender:
    """The controller's side. It serves only the files that it has listed."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}

    def list(self, instances: Iterable[Instance], planned: Fingerprints) -> dict[str, str]:
        """Each binary's digest when it was planned, by its path here."""
        paths = {str(binary) for instance in instances for binary in instance.binaries()}
        digests = {path: planned.digest(path) for path in paths}
        self._files |= {digest: path for path, digest in digests.items()}
        return digests

    def serve(self, channel: Any) -> None:
        def send(digest: str) -> None:
            with suppress(OSError):  # The receiver finds out from the digest, or is gone.
                try:
                    with Path(self._files[digest]).open("rb") as file:
                        while block := file.read(_BLOCK_SIZE):
                            channel.send(block)
                finally:
                    channel.send(b"")

        channel.setcallback(send)


def receive(path: str, digest: str, channel: Any) -> str:
    """This host's copy of the controller's file. One worker fetches it, and only if no whole copy is here."""
    copy = cache_folder() / "binaries" / digest / Path(path).name

    def fetch() -> str:
        arrived, blocks = hashlib.sha256(), iter(channel.receive, b"")
        with scratch_file(copy) as partial:
            channel.send(digest)
            try:
                with partial.open("wb") as file:
                    for block in blocks:
                        file.write(block)
                        arrived.update(block)
            except OSError:
                deque(blocks, maxlen=0)  # The rest must not be taken for the next file.
                raise
            if arrived.hexdigest() != digest:
                raise MusterError(f"{path} changed during the sweep")
            return str(partial.replace(copy))

    return find_or_make(copy, lambda: str(copy) if file_digest(str(copy)) == digest else None, fetch)
