"""The cache of compiled sources.

A binary's name is a hash of everything that went into it, apart from paths. That includes its headers, so the
name is known only after a build. Each build therefore leaves a record of the name and of its inputs, filed
under what is known beforehand: the source, its macros and the compiler. A record is valid while its inputs
still hash to that name, and the binary still has its checksum.
"""

import hashlib
import json
import re
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, convert, msgpack, to_builtins
from msgspec.structs import replace

from muster.builds import dependencies
from muster.builds.dependencies import Inputs, Snapshot
from muster.cache import cache_folder, find_or_make, is_sealed, keep, scratch_file, seal
from muster.devices.backend import Compiler, Dependencies
from muster.digests import file_digest
from muster.errors import BuildError
from muster.model.steps import Source

#: Changes with the form or the meaning of records.
_VERSION = 1
#: Builds that are remembered for one source: those of other branches and checkouts, whose headers differ.
_MOST_RECORDS = 16
_MOST_ATTEMPTS = 4
#: Seconds by which the clock that stamps files can lag.
_TICK = 0.011
#: Stands for the source's folder in a record's paths.
_HOME = "\0"


class _Record(Struct, frozen=True):
    key: str
    #: A hash of the path of the source's folder, or None if the record holds for a copy of it anywhere.
    home: str | None
    #: JSON, which can hold names that are not UTF-8.
    inputs: bytes
    #: A hash of the names of the files that existed where the compiler may have looked.
    found: str


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


@lru_cache(maxsize=256)
def _decoded(inputs: bytes, home: str) -> Inputs:
    return convert(json.loads(inputs), Inputs).with_paths(lambda path: path.replace(_HOME, home))


def _without(home: str, path: str) -> str:
    return _HOME + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path


@lru_cache(maxsize=256)
def _found_hash(found: tuple[tuple[str, str], ...], home: str) -> str:
    return _hash([(_without(home, folder), _without(home, name)) for folder, name in found])


def _options(source: Source) -> list[str]:
    """What a source's own options add to a binary's name. The files that they lead to count as inputs."""
    from muster.builds import toolchains

    words = [*toolchains.without_paths(source.flags), *(Path(library).name for library in source.libraries)]
    words += toolchains.script_digests(flag for flag in source.flags if "/" in flag or "@" in flag)
    if any(flag.endswith("=native") for flag in source.flags):
        features = re.findall(r"^(?:model name|flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)
        words += sorted(set(features))
    return words


class _CachedSource:
    def __init__(self, source: Source, compiler: Compiler) -> None:
        path = Path(source.path).absolute()
        self._source, self._compiler = replace(source, path=str(path)), compiler
        self._home, self._stem = str(path.parent), path.stem
        self._recipe: tuple[object, ...] = (sorted(source.defines), compiler.identity)
        self._search_paths, runtime_paths = compiler.search_paths, compiler.runtime_paths
        if source.options:
            from muster.builds import toolchains

            linking = toolchains.link_flags(source)
            self._recipe += (_options(source),)
            self._search_paths += "\n".join(["", *source.options])
            runtime_paths += toolchains.runtime_paths([*source.flags, *linking])
        self._folder = cache_folder() / "build"
        known = (_VERSION, self._recipe, self._search_paths, runtime_paths, path.name)
        self.records = self._folder / "records" / _hash(known, file_digest(str(path)))
        if runtime_paths:
            self._folder /= _hash(runtime_paths)

    def find(self, snapshot: Snapshot) -> Path | None:
        for record in self._read():
            if record.home in (None, _hash(self._home)):
                inputs = _decoded(record.inputs, self._home)
                if (record.key, record.found) == self._state(inputs, snapshot):
                    return path if is_sealed(path := self._binary(record.key)) else None
        return None

    def build(self) -> Path:
        if self._source.options and not self._compiler.takes_options:
            raise BuildError(f"{self._source.path}: its compiler takes no `includes`, `flags` or `libraries`")
        with scratch_file(self.records) as output:
            record = self._compile(output)
            path = self._binary(record.key)

            def publish() -> Path:
                seal(path, file_digest(str(output)))
                return output.replace(path)

            # A whole binary of this name stays, since another process may be running it.
            find_or_make(path, lambda: path if is_sealed(path) else None, publish)
        data = msgpack.encode([*dict.fromkeys([record, *self._read()])][:_MOST_RECORDS])
        keep(self.records, [hashlib.sha256(data).digest(), data])
        return path

    def _compile(self, output: Path) -> _Record:
        """Compile until no input changes meanwhile."""
        source, earlier = self._source, None
        for _ in range(_MOST_ATTEMPTS):
            started, digest = time.time_ns(), file_digest(source.path)
            time.sleep(_TICK)
            reported = self._compiler.compile(source, output)
            if not isinstance(reported, Dependencies):
                reported = dependencies.guessed(source)
            inputs, snapshot = dependencies.inputs_of(source, reported), Snapshot()
            key, found = self._state(inputs, snapshot)
            paths = [*inputs.files, *(dependencies.joined(*pair) for pair in snapshot.found(inputs))]
            changed = dependencies.changes(paths, started)
            # A file server whose clock is ahead makes old files look changed. Their times then stay the same.
            is_settled = not changed or (earlier == (changed, key) and None not in changed.values())
            if is_settled and digest == snapshot.digest(source.path):
                can_move = dependencies.can_move(source, reported, inputs, self._search_paths)
                relative = inputs.with_paths(lambda path: _without(self._home, path))
                home = None if can_move else _hash(self._home)
                return _Record(key, home, json.dumps(to_builtins(relative)).encode(), found)
            earlier = changed, key
            output.unlink(missing_ok=True)
        culprit = min(changed, default=source.path)
        raise BuildError(f"{culprit} changed or vanished each time that {source.path} was compiled")

    def _state(self, inputs: Inputs, snapshot: Snapshot) -> tuple[str, str]:
        return _hash(self._recipe, snapshot.contents(inputs)), _found_hash(snapshot.found(inputs), self._home)

    def _binary(self, key: str) -> Path:
        return self._folder / f"{self._stem}-{key}{self._compiler.suffix}"

    def _read(self) -> list[_Record]:
        with suppress(OSError):
            data = self.records.read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return msgpack.decode(data[32:], type=list[_Record])
        return []


def find_cached(source: Source, compiler: Compiler, snapshot: Snapshot) -> Path | None:
    return _CachedSource(source, compiler).find(snapshot)


def compile_cached(source: Source, compiler: Compiler) -> Path:
    """Compile unless the cache has the result. A file appears there only whole, and one process builds it."""
    cached = _CachedSource(source, compiler)
    return find_or_make(cached.records, lambda: cached.find(Snapshot()), cached.build)
