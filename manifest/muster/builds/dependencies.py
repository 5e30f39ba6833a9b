"""What a build read, and whether the files still are as it saw them.

A build depends on the files that it read, and also on those that it looked for and did not find: a header
that appears earlier on the include path takes the place of the one that was read. Compilers report only the
first kind, so the second is taken to be every name that a header could have had, in every searched folder.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct

from muster.devices.backend import Dependencies
from muster.digests import file_digest
from muster.model.steps import Source

_NAME = rb'[ \t]*["<]([^">\n\0]+)[">]'
_INCLUDED = re.compile(rb"#[ \t]*(?:include_next|include|import|embed)" + _NAME)
_DEFINED = re.compile(rb"#[ \t]*define[ \t]+\w+[ \t]" + _NAME)
_TESTED = re.compile(rb"__has_include(?:_next)?[ \t]*\((?:" + _NAME + rb")?")
_SECOND = 10**9


class Inputs(Struct, frozen=True):
    """All that decides what a compiler reads."""

    files: tuple[str, ...]
    #: Where headers may have been looked for, and under which names.
    folders: tuple[str, ...]
    names: tuple[str, ...]
    #: The names that `__has_include` may have been asked about, which can matter without being read.
    tested: tuple[str, ...]
    #: Where libraries may have been looked for.
    libraries: tuple[str, ...]

    def with_paths(self, changed: Callable[[str], str]) -> "Inputs":
        files, folders, libraries = (
            tuple(map(changed, paths)) for paths in (self.files, self.folders, self.libraries)
        )
        return Inputs(files, folders, self.names, self.tested, libraries)


def _folder(path: str) -> str:
    """Paths are kept as the compiler spelt them, since `..` after a symbolic link cannot be taken out."""
    return os.path.dirname(path) or "."  # noqa: PTH120


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


@lru_cache(maxsize=4096)
def _mentions(path: str, digest: str) -> tuple[list[str], ...]:
    """The names that a file includes, defines macros as, and tests for. A test of a macro gives ""."""
    text = b""
    with suppress(OSError):
        text = Path(path).read_bytes()
    return tuple([*map(os.fsdecode, pattern.findall(text))] for pattern in (_INCLUDED, _DEFINED, _TESTED))


def _defined(source: Source) -> list[str]:
    return [value[1:-1] for _, value in source.defines if value.startswith(('"', "<"))]


def guessed(source: Source) -> Dependencies:
    """For a compiler that reports nothing: every file beside a source that its text or its macros name."""
    files, defined, home = [source.path], _defined(source), _folder(source.path)
    seen = {os.path.realpath(source.path)}
    for file in files:
        included, macros, _ = _mentions(file, file_digest(file))
        defined += macros
        for name in (*included, *defined):
            for path in (Path(_folder(file), name), Path(home, name)):
                if os.path.isfile(path) and (real := os.path.realpath(path)) not in seen:  # noqa: PTH113
                    seen.add(real)
                    files.append(str(path))
    return Dependencies(headers=files[1:])


def inputs_of(source: Source, reported: Dependencies) -> Inputs:
    texts = _unique([source.path, *reported.headers])
    flagged = [flag.removeprefix("-I") for flag in source.flags if flag.startswith(("-I/", "/"))]
    searched = (f.rstrip("/") or "/" for f in (*source.includes, *flagged, *reported.include_folders))
    folders = _unique([*map(_folder, texts), *searched])
    names: set[str] = set()
    tested: set[str] = set()
    defined, known = set(_defined(source)), set(folders)
    for path in texts:
        included, macros, tests = _mentions(path, file_digest(path))
        names.update(included, (f"{name}.gch" for name in included if path == source.path))
        defined.update(macros)
        tested.update(tests)
        names.update(path[s.end() :] for s in re.finditer("/+", path) if path[: s.start()] in known)
        if not path.startswith("/"):
            names.add(path)
    if "" in tested:
        tested = tested - {""} | defined
    stems = _unique(Path(path).stem for path in reported.linked if path.endswith((".a", ".so")))
    own = [flag[2:] for flag in source.flags if flag.startswith("-L")]
    libraries = _unique(
        f"{folder}/{stem}{suffix}"
        for folder in _unique([*own, *reported.library_folders, *map(_folder, reported.linked)])
        for stem in stems
        for suffix in (".so", ".a")
    )
    files = _unique([*texts, *reported.linked])
    return Inputs(files, folders, tuple(sorted(names | tested)), tuple(sorted(tested)), libraries)


def can_move(source: Source, reported: Dependencies, inputs: Inputs, settings: str) -> bool:
    """Whether a copy of the source's folder would build the same: no flag or header names its path."""
    home, others = _folder(source.path), tuple(f"{f.rstrip('/')}/" for f in reported.include_folders)
    spelt = (settings, *(value for _, value in source.defines), *inputs.names, *reported.linked)
    return (
        not any(home in text for text in spelt)
        and not any(folder.startswith(f"{home}/") for folder in others)
        and all(path.startswith(f"{home}/") != path.startswith(others) for path in reported.headers)
    )


class Snapshot:
    """The file system as it was when first asked, so that sources which share headers share the work."""

    def __init__(self) -> None:
        self.digest = cache(file_digest)
        self.found = cache(self._found)
        self.contents = cache(self._contents)
        self._is_file = cache(os.path.isfile)
        self._entries = cache(_entries)

    def _found(self, inputs: Inputs) -> tuple[tuple[str, str], ...]:
        """The folder and name of each file that is where the compiler may have looked."""
        by_start = defaultdict(list)
        for name in inputs.names:
            by_start[name.partition("/")[0]].append(name)
        headers = (
            (folder, name)
            for folder in inputs.folders
            for start in sorted(by_start.keys() & self._entries(folder))
            for name in by_start[start]
        )
        pairs = (*headers, *(("", path) for path in (*by_start.get("", ()), *inputs.libraries)))
        return tuple(pair for pair in pairs if self._is_file(joined(*pair)))

    def _contents(self, inputs: Inputs) -> str:
        """What went into a build, with no path."""
        present = {name for _, name in self.found(inputs)}
        # GCC takes a precompiled header in place of a source's first, and does not say so.
        files = [
            *inputs.files,
            *(joined(*pair) for pair in self.found(inputs) if pair[1].endswith(".gch")),
        ]
        return " ".join([*map(self.digest, files), *sorted(present.intersection(inputs.tested))])


def joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _entries(folder: str) -> set[str]:
    try:
        return {".", "..", *os.listdir(folder)}  # noqa: PTH208
    except OSError:
        return set()


def changes(paths: Iterable[str], since: int) -> dict[str, int | None]:
    """Each path that was changed, moved or relinked after `since`, with the time; None if it is gone."""
    changed: dict[str, int | None] = {}
    files = set(paths)
    for path in files | {str(folder) for each in set(map(_folder, files)) for folder in _with_parents(each)}:
        try:
            statuses = Path(path).lstat(), Path(path).stat()
        except OSError:
            changed[path] = None
            continue
        for status in statuses:
            # Adding or removing an entry sets both of a folder's times. Moving the folder sets only ctime.
            if stat.S_ISDIR(status.st_mode) and status.st_mtime_ns == status.st_ctime_ns:
                continue
            # Some file systems round their times down by as much as two seconds.
            if status.st_ctime_ns + (0 if status.st_ctime_ns % _SECOND else 2 * _SECOND) > since:
                changed[path] = status.st_ctime_ns
    return changed


def _with_parents(folder: str) -> Iterator[Path]:
    yield Path(folder)
    yield from Path(folder).parents
