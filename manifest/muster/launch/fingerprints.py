"""The bytes that run for an instance: its own binaries, and the libraries that its id does not cover."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from muster.cache import cache_folder
from muster.digests import Version, file_digest, file_version
from muster.launch.linkage import Linkage, shared_objects
from muster.model.instance import Instance
from muster.model.steps import CallStep


class Fingerprints:
    """It looks at each file once, so make a new one for each operation."""

    def __init__(self) -> None:
        self._linked = cache(Linkage().of)
        self._digests: dict[str, str] = {}
        self._versions: dict[str, Version | None] = {}
        self._builds = f"{cache_folder() / 'build'}/"

    def digest(self, path: str) -> str:
        if path not in self._digests:
            self._versions[path], self._digests[path] = file_version(path), file_digest(path)
        return self._digests[path]

    def changed(self, paths: Iterable[str]) -> list[str]:
        """The paths that have been written or replaced since they were hashed, even with the same bytes.

        A new link or mode changes only a file's status, and does not count.
        """

        def has_changed(path: str) -> bool:
            then, now = self._versions[path], file_version(path)
            if not then or not now or then == now:
                return then != now
            return then[:3] != now[:3] or file_digest(path) != self._digests[path]

        return list(filter(has_changed, paths))

    def libraries(self, built: Instance) -> Iterator[tuple[str, str]]:
        """The name and the file of each library that a built instance's binaries link to."""
        for path in shared_objects(built):
            yield from self._linked(path).libraries.items()

    def may_open_files(self, built: Instance) -> bool:
        """Whether its code may open files as it runs, which `files` does not have.

        A `function` step does not count, since its results are never kept for later.
        """
        if built.functions:
            return False
        if CallStep in map(type, built.all_steps()):
            return True
        paths = shared_objects(built)
        if built.target != "host":  # A GPU's runtime opens files for the library that calls it.
            return bool(paths)
        return any(
            library.may_open_files for path in paths for library in self._linked(path).contents.values()
        )

    def files(self, built: Instance) -> dict[str, str]:
        """The digest of every file that running a built instance loads."""
        linked = (file for _, file in self.libraries(built))
        return {path: self.digest(path) for path in (*map(str, built.binaries()), *linked)}

    def host_code(self, built: Instance) -> list[str]:
        """Those files that a variable may steer. A GPU's own code can read none."""
        return [*shared_objects(built), *(file for _, file in self.libraries(built))]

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
