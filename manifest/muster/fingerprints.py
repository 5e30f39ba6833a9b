"""The bytes that run for an instance. Its id covers its contract and its own files, and these cover the rest."""

import hashlib
from pathlib import Path

from muster.cache import cache_folder
from muster.digests import file_digest
from muster.instance import Instance
from muster.linkage import Linkage, shared_objects


class Fingerprints:
    """It looks at each file once, so make a new one for each operation."""

    def __init__(self) -> None:
        self.linkage = Linkage()
        self._digests: dict[str, str] = {}
        self._builds = f"{cache_folder() / 'build'}/"

    def digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = file_digest(path)
        return self._digests[path]

    def libraries(self, built: Instance) -> dict[str, str]:
        """The file of each library that a built instance's binaries link to, by its name."""
        return {
            name: file
            for path in shared_objects(built)
            for name, file in self.linkage.of(path).libraries.items()
        }

    def files(self, built: Instance) -> dict[str, str]:
        """The digest of every file that running a built instance loads."""
        linked = (file for path in shared_objects(built) for file in self.linkage.of(path).libraries.values())
        return {path: self.digest(path) for path in (*map(str, built.binaries()), *linked)}

    def of(self, built: Instance) -> str:
        """A hash of those files, wherever they are.

        A file in the build cache counts by its name, which is a hash of all that it was built from:
        compilers do not give the same bytes twice.
        """
        files = self.files(built).items()
        parts = [Path(path).name if path.startswith(self._builds) else digest for path, digest in files]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def fingerprint(built: Instance) -> str:
    """A hash of a built instance's binaries as they are now, and of every library that they link to."""
    return Fingerprints().of(built)
