"""The files that an instance's code opened as it ran, and whether it would find the same bytes again."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from muster.digests import MISSING, file_digest
from muster.launch.environment import hashed_variables, steering

#: Stands for files that could not be seen, or that lie on another host.
UNSEEN = ("", "unseen")
#: No variable can have this name. It stands for all those that may steer the code in the files.
_STEERING = "="
_LIBRARY_PATH = "LD_LIBRARY_PATH"
#: A shell sets these to paths, but no library looks there.
_SHELL_VARIABLES = ("PWD", "OLDPWD", "_")


def content_digest(path: str) -> str:
    """A path that ends in a slash is a folder that was listed, and its content is its entries' names."""
    if not path.endswith("/"):
        return file_digest(path)
    try:
        return hashlib.sha256(ascii(sorted(os.listdir(path))).encode()).hexdigest()  # noqa: PTH208
    except OSError:
        return MISSING


class OpenedFiles(Struct, frozen=True):
    """A library finds its files beside its own, or through a variable. So those places are kept too."""

    #: Each path as it was asked for, with its digest. A file that was looked for in vain is `missing`.
    files: tuple[tuple[str, str], ...] = ()
    #: Where the instance's binaries and linked libraries were.
    binaries: tuple[str, ...] = ()
    #: The environment variables that may have led to the files.
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def here(cls, files: Iterable[tuple[str, str]], binaries: Iterable[str]) -> "OpenedFiles":
        """Files that were opened under this process's environment."""
        if not (files := tuple(sorted(files))):
            return cls()
        places = {str(place) for path, _ in files for place in (Path(path), *Path(path).parents[:-1])}
        variables = {
            name: value
            for name, value in os.environ.items()
            if name not in _SHELL_VARIABLES and places.intersection(_folders(value))
        }
        if any(".so" in Path(path).suffixes for path, _ in files):
            variables[_LIBRARY_PATH] = os.environ.get(_LIBRARY_PATH, "")
        return cls(files, tuple(binaries), tuple(sorted(variables.items())))

    @property
    def is_complete(self) -> bool:
        return UNSEEN not in self.files

    def with_steering(self) -> "OpenedFiles":
        """With a hash of the variables that the files name, as this process has them."""
        return replace(self, variables=(*self.variables, (_STEERING, self._steering(self.binaries))))

    def has_same_variables(self, binaries: Iterable[str]) -> bool:
        now = {**os.environ, _STEERING: self._steering(binaries)}
        return all(now.get(name, "") == value for name, value in self.variables)

    def _steering(self, binaries: Iterable[str]) -> str:
        moves = self._moves(binaries)
        places = (place for path, _ in self.files for place in (path, *_beside(path, moves)))
        return steering(hashed_variables(), places)

    def found(self, binaries: Iterable[str]) -> list[str]:
        """Wherever the files that it did find now exist. `binaries` are the instance's own, now."""
        moves, paths = self._moves(binaries), (path for path, digest in self.files if digest != MISSING)
        places = (
            own for path in paths for own in (path, *_beside(path, moves), *self._through_variables(path))
        )
        return list(filter(os.path.exists, dict.fromkeys(places)))

    def _moves(self, binaries: Iterable[str]) -> list[tuple[Path, Path]]:
        pairs = zip(self.binaries, binaries, strict=False)
        moves = {(Path(old).parent, Path(new).parent) for old, new in pairs if old and new}
        return sorted((old, new) for old, new in moves if old != new)

    def change(self, binaries: Iterable[str]) -> str:
        """A phrase for the first file that has changed, or "". `binaries` are the instance's own, now.

        If those have moved, or a variable has changed, every place where the file may now be found counts.
        """
        moved = self._moves(binaries)
        for path, digest in self.files:
            if (path, digest) != UNSEEN and (place := self._differing_place(path, digest, moved)):
                return f"{place}, which it opens as it runs, has changed"
        return ""

    def _differing_place(self, path: str, digest: str, moves: Sequence[tuple[Path, Path]]) -> str:
        places = path, *_beside(path, moves), *self._through_variables(path)
        found = {place: content_digest(place) for place in places}
        same = {digest}
        if digest == MISSING and found[path] == MISSING:  # A search may lead to the file that it did find.
            same |= {other for name, other in self.files if Path(name).name == Path(path).name}
        if others := [place for place, now in found.items() if now != MISSING and now not in same]:
            return others[0]
        has_moved = any(Path(path).is_relative_to(_moved_folder(*move)) for move in moves)
        expected = [place for place in found if place != path] if has_moved else list(found)
        is_gone = digest != MISSING and all(found[place] == MISSING for place in expected)
        return next(iter(expected), path) if is_gone else ""

    def _through_variables(self, path: str) -> Iterator[str]:
        for name, value in self.variables:
            before = _folders(value)
            starts = [Path(folder) for folder in before if Path(path).is_relative_to(folder)]
            if name == _LIBRARY_PATH and ".so" in Path(path).suffixes:
                starts.append(Path(path).parent)
            if (now := _folders(os.environ.get(name, ""))) != before:
                yield from (_rebased(path, start, Path(folder)) for start in starts for folder in now)


def _folders(value: str) -> list[str]:
    return [str(Path(folder)) for folder in value.split(os.pathsep) if folder]


def _beside(path: str, moves: Sequence[tuple[Path, Path]]) -> list[str]:
    return [_rebased(path, old, new) for old, new in moves if path.startswith("/")]


def _rebased(path: str, old: Path, new: Path) -> str:
    return os.path.normpath(new / os.path.relpath(path, old)) + "/" * path.endswith("/")


def _moved_folder(before: Path, after: Path) -> Path:
    """The folder that took a file along, such as a checkout or a prefix."""
    while before.name and before.name == after.name:
        before, after = before.parent, after.parent
    return before
