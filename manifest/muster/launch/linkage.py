"""What loading a shared object brings into a process, as the system's dynamic loader would find it."""

import os
import re
import subprocess
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct

from muster.binaries import elf
from muster.binaries.library import C_RUNTIME, Library, is_standard, opened, read_library
from muster.digests import Version, file_version
from muster.errors import MusterError
from muster.model.instance import Instance
from muster.model.steps import KernelStep, LibraryStep
from muster.model.targets import vendor_of

_OTHER_RUNTIME = re.compile(
    r"lib(cuda|cudart|cublas(Lt)?|cusparse(Lt)?|nvrtc|nvJitLink|c\+\+(abi)?|unwind|atomic|mvec|i?omp5?"
    r"|amdhip64|amd_comgr|hsa-runtime64)\.so[.\d]*"
)
_PRELOAD_LIST = Path("/etc/ld.so.preload")
_TRACED = re.compile(rb"^\t(?:(.+?) => )?(.+?)(?: \(0x[0-9a-f]+\))?$", re.MULTILINE)


def is_runtime(name: str) -> bool:
    """Whether a library is a compiler's or a GPU's runtime, which all code in a process is meant to share."""
    return bool(C_RUNTIME.fullmatch(name := Path(name).name) or _OTHER_RUNTIME.fullmatch(name))


def shared_objects(built: Instance) -> list[str]:
    """Those of a built instance's binaries that the dynamic loader loads."""

    def is_shared_object(step: KernelStep | LibraryStep) -> bool:
        if isinstance(step, LibraryStep) or built.target == "host":
            return True
        return not vendor_of(built.target) and library_at(str(step.binary)) is not None

    steps = (step for step in built.all_steps() if isinstance(step, KernelStep | LibraryStep))
    return list(dict.fromkeys(str(step.binary) for step in steps if is_shared_object(step)))


class Linked(Struct, frozen=True):
    """A shared object, and the libraries that it links to, directly or not."""

    path: str
    #: Each library's file, by the name under which it is needed. The file is "" if it cannot be found.
    libraries: dict[str, str]
    #: By file, the shared object first. Runtimes are left out, and so is what cannot be read.
    contents: dict[str, Library]

    @property
    def openers(self) -> frozenset[str]:
        """The files that call `dlopen`, and so may load libraries that are not listed here."""
        return frozenset(file for file, found in self.contents.items() if "dlopen" in found.imports)

    def is_tied_to(self, file: str) -> bool:
        """Whether a library would take a symbol from another of these files, without linking to that file.

        A library is bound once in a process, so it keeps the symbol of the module that loads it first.
        """
        library = self.contents[file]
        wanted = library.imports | (library.exports or frozenset())
        return any(
            not is_standard(symbol)
            for other, content in self.contents.items()
            if other != file and content.soname not in library.needed
            for symbol in wanted & (content.exports or frozenset())
        )


class Linkage:
    """Finds what shared objects link to. Those that need the same libraries share one run of the loader."""

    def __init__(self) -> None:
        self._traces: dict[object, dict[str, str]] = {}

    def of(self, path: str) -> Linked:
        libraries = {}
        if (own := library_at(path)) and (own.needed or own.exports is None):
            folder = Path(path).parent if any(own.search_path) else None
            if (key := (folder, own.needed, own.search_path) if own.needed else path) not in self._traces:
                self._traces[key] = _trace(path, has_runpath=bool(own.search_path[1]))
            libraries = self._traces[key]
        files = [path, *(file for name, file in libraries.items() if not is_runtime(name))]
        return Linked(path, libraries, {file: found for file in files if (found := library_at(file))})


def library_at(path: str) -> Library | None:
    """None if the file cannot be read as a shared object. Linting or loading it says why."""
    return _library(path, file_version(path))


@lru_cache(maxsize=4096)
def _library(path: str, version: Version | None) -> Library | None:
    try:
        return read_library(Path(path)) if version else None
    except MusterError:
        return None


@cache
def _loader() -> tuple[str, list[str]]:
    """This program's dynamic loader, and its RPATH: folders to search first, which conda's Python has."""
    program = Path("/proc/self/exe").resolve()
    with opened(program) as image:
        loader = os.fsdecode(image.read(image.sections[".interp"]).rstrip(b"\0"))
        return loader, [text.replace("$ORIGIN", str(program.parent)) for text in image.dynamic(elf.RPATH)]


def preloaded() -> list[str]:
    """The files that the loader puts into every new process, with those that they link to."""
    listed = os.fsdecode(_PRELOAD_LIST.read_bytes()) if file_version(str(_PRELOAD_LIST)) else ""
    lists = os.environ.get("LD_PRELOAD", ""), os.environ.get("LD_AUDIT", ""), re.sub("#.*", "", listed)
    return files_of(" ".join(lists).replace(":", " ").split())


def files_of(libraries: Sequence[str]) -> list[str]:
    """The files that the loader finds for some sonames or paths, and those that they link to."""
    if not libraries:
        return []
    origin = str(Path("/proc/self/exe").resolve().parent)
    preload = re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, ":".join(libraries))
    return list(filter(None, _trace("libc.so.6", has_runpath=False, LD_PRELOAD=preload).values()))


def _trace(path: str, has_runpath: bool, **variables: str) -> dict[str, str]:
    """Ask the loader, as ldd does, which runs none of the file's code. A RUNPATH overrides any RPATH."""
    loader, first = _loader()
    folders = [*(() if has_runpath else first), os.environ.get("LD_LIBRARY_PATH", "")]
    environment = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    output = subprocess.run(
        [loader, path], env=environment | variables, capture_output=True, check=False
    ).stdout
    found = {os.fsdecode(name or file): os.fsdecode(file) for name, file in _TRACED.findall(output)}
    return {
        name: os.path.realpath(file) if "/" in file else ""
        for name, file in found.items()
        if "/" in file or file == "not found"
    }
