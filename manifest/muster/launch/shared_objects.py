"""Loading a shared object so that it runs its own code, whatever else this process has loaded."""

import ctypes
import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from muster.binaries.library import Library, is_standard
from muster.devices.context import LoadError
from muster.digests import file_digest, file_version
from muster.launch.linkage import Linkage, Linked, is_runtime, library_at

_NEW_NAMESPACE = -1
_ADVICE = (
    "Load the two in separate processes, or give their libraries different sonames and build them with "
    "-fno-gnu-unique and -Wl,-Bsymbolic"
)

_libc = ctypes.CDLL(None)
_libc.dlopen.restype = _libc.dlmopen.restype = _libc.dlsym.restype = ctypes.c_void_p
_libc.dlerror.restype = ctypes.c_char_p
_libc.dlmopen.argtypes = [ctypes.c_long, ctypes.c_char_p, ctypes.c_int]
_libc.dlsym.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
_libc.dlclose.argtypes = [ctypes.c_void_p]

#: How many open shared objects of the main namespace link to each library, by its file.
_USERS = Counter[str]()
#: Each file's inode, size and time of writing when it was loaded there.
_LOADED: dict[str, object] = {}
#: The `Linked.openers` of each shared object that has brought libraries there, or may have.
_OPENERS: set[frozenset[str]] = set()
#: The few variables of each open module that has only those, and what they held when it was opened.
_WATCHED: dict["SharedObject", list[tuple[Any, bytes]]] = {}


def have_variables_changed() -> bool:
    """Whether any code has left something in the variables of an open, `watchable` module."""
    return bool(_WATCHED) and any(part.raw != first for own in _WATCHED.values() for part, first in own)


class _LinkMap(ctypes.Structure):
    """The start of what a handle points to, from link.h."""

    _fields_ = (("base", ctypes.c_size_t), ("name", ctypes.c_char_p), ("dynamic", ctypes.c_size_t))


class SharedObject:
    """A .so file. Its symbols are found as addresses.

    If it would bind to another module's code or variables, it is loaded into a link-map namespace of its own.
    """

    #: How many this process could not close. Their memory is freed only when it ends.
    kept = 0
    #: A namespace has its own copy of every library, which does no harm on the host.
    may_have_namespace = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._threads = _threads()
        self._libraries: list[str] = []
        own = library_at(path)
        if own and all(map(is_runtime, own.needed)):
            linked = Linked(path, {}, {path: own})
        else:
            linked = Linkage().of(path)
        self.linked_files = [file for file in linked.contents if file != path]
        if not (clash := next(self._clashes_before_loading(linked), "")):
            self._handle = _opened(_libc.dlopen(os.fsencode(path), os.RTLD_NOW))
            if not (clash := next(_foreign_statics(self._handle, linked), "")):
                self._libraries = self.linked_files
                _USERS.update(self._libraries)
                _LOADED.update({file: _write_stamp(file) for file in linked.contents})
                if self.linked_files or linked.openers:
                    _OPENERS.add(linked.openers)
                self._watch(own)
                return
            _libc.dlclose(self._handle)
        if not self.may_have_namespace:
            raise LoadError(f"{path} would not run its own code in this process: {clash}. {_ADVICE}")
        try:
            self._handle = _opened(_libc.dlmopen(_NEW_NAMESPACE, os.fsencode(path), os.RTLD_NOW))
        except LoadError as error:
            raise LoadError(f"{path} must be loaded apart, since {clash}; but {error}. {_ADVICE}") from None
        self._watch(own)

    def _watch(self, library: Library | None) -> None:
        if library and library.has_state and library.watchable and self.may_have_namespace:
            base = _LinkMap.from_address(self._handle).base
            parts = [(ctypes.c_char * size).from_address(base + start) for start, size in library.watchable]
            _WATCHED[self] = [(part, part.raw) for part in parts]

    def _clashes_before_loading(self, linked: Linked) -> Iterator[str]:
        for name, file in {linked.path: linked.path, **linked.libraries}.items():
            if file and not is_runtime(name) and (loaded := _loaded_as(name)):
                if not _is_same(loaded, file):
                    yield f"{loaded} is already loaded in place of {file}"
                if _LOADED.get(file, _write_stamp(file)) != _write_stamp(file):
                    yield f"{file} has been rebuilt since it was loaded"
        if self.may_have_namespace and linked.openers and _OPENERS - {linked.openers}:
            yield f"{min(linked.openers)} calls dlopen, which could give it another module's library"
        for file, library in linked.contents.items():
            # Vendors' GPU libraries all have state, and are made to be shared.
            is_private = library.has_state and self.may_have_namespace
            if file != linked.path and _USERS[file] and (is_private or linked.is_tied_to(file)):
                yield f"another module uses {file}"
            found = ((_libc.dlsym(None, s.encode()), s) for s in library.exports or () if not is_standard(s))
            for other, symbol in _by_defining_file(found):
                if not (is_runtime(other) or _is_among(other, linked) or _is_python(other)):
                    yield f"{other} defines {symbol} for the whole process"

    def find(self, symbol: str) -> Any:
        """A symbol's address. Raises LoadError."""
        if not (address := _libc.dlsym(self._handle, symbol.encode())):
            raise LoadError(f'{self._path} has no symbol {symbol!r}; a C++ function needs extern "C"')
        return address

    def unload(self) -> None:
        """It stays open if a thread has started since it was loaded. OpenMP's threads wait in its code."""
        if _threads() <= self._threads:
            _WATCHED.pop(self, None)
            _libc.dlclose(self._handle)
            _USERS.subtract(file for file in self._libraries if not _loaded_as(file) or _USERS[file] > 1)
        else:
            SharedObject.kept += 1


class VendorLibrary(SharedObject):
    """A shared object that launches on a GPU, through the one driver that this process has."""

    may_have_namespace = False

    def unload(self) -> None:
        """A GPU runtime leaves callbacks with the driver, so closing it could crash a later instance."""
        if self._path not in _VENDORS_KEPT:
            _VENDORS_KEPT.add(self._path)
            SharedObject.kept += 1


_VENDORS_KEPT: set[str] = set()


def _opened(handle: int | None) -> int:
    if not handle:
        raise LoadError(os.fsdecode(_libc.dlerror() or b"it does not load"))
    return handle


def _foreign_statics(handle: int, linked: Linked) -> Iterator[str]:
    """The first file to define a GNU-unique symbol owns it. Which one that is shows only after loading."""
    found = [
        (address, symbol)
        for library in linked.contents.values()
        for symbol, constant in library.unique.items()
        if (address := _libc.dlsym(handle, symbol.encode()))
        and (constant is None or ctypes.string_at(address, len(constant)) != constant)
    ]
    for other, symbol in _by_defining_file(found):
        if other not in map(os.path.realpath, linked.contents):
            yield f"it shares the C++ static {symbol} with {other}"


def _write_stamp(file: str) -> object:
    return (file_version(file) or ())[:3]


def _is_among(loaded: str, linked: Linked) -> bool:
    return any(_is_same(loaded, file) for file in linked.contents)


def _is_same(loaded: str, file: str) -> bool:
    """A file that was replaced since it was loaded has `(deleted)` after its name, and so no digest."""
    return loaded == os.path.realpath(file) or file_digest(loaded) == file_digest(file)


def _is_python(file: str) -> bool:
    return file == os.path.realpath("/proc/self/exe") or Path(file).name.startswith("libpython")


def _loaded_as(name: str) -> str:
    """The file that the loader would take for a name without looking, if there is one."""
    if not (handle := _libc.dlopen(os.fsencode(name), os.RTLD_NOLOAD | os.RTLD_LAZY)):
        return ""
    file = _file_at(_LinkMap.from_address(handle).dynamic)
    _libc.dlclose(handle)
    return file


def _by_defining_file(symbols: Iterable[tuple[int | None, str]]) -> list[tuple[str, str]]:
    """Each file that holds some of these addresses, with one of its symbols."""
    info = (ctypes.c_size_t * 4)()  # A Dl_info, whose second member is where the file starts.
    starts = {}
    for address, name in symbols:
        if address and _libc.dladdr(ctypes.c_void_p(address), info):
            starts[info[1]] = name
    return [(_file_at(start), name) for start, name in starts.items()]


def _file_at(address: int) -> str:
    lines = [line.split(None, 5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()]
    line = lines[bisect_right(lines, address, key=lambda line: int(line[0].partition("-")[0], 16)) - 1]
    return line[5] if len(line) > 5 else ""


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))  # noqa: PTH208
