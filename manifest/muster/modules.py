"""Loaded files, counted so that each is loaded once and goes when its last user does."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from muster.backend import LoadError

_dlclose = ctypes.CDLL(None).dlclose
_dlclose.argtypes = [ctypes.c_void_p]

T = TypeVar("T", covariant=True)


class Module(Protocol[T]):
    def find(self, symbol: str) -> T:
        """Raises LoadError."""

    def unload(self) -> None: ...


class Modules(Generic[T]):
    """Every `load` that succeeds is undone by one `unload`."""

    def __init__(self, open_module: Callable[[str], Module[T]]) -> None:
        self._open = open_module
        self._loaded: dict[str, tuple[Module[T], dict[str, T]]] = {}
        self._users: dict[str, int] = {}

    def load(self, path: str, symbol: str) -> T:
        if path not in self._loaded:
            if not Path(path).is_file():
                raise LoadError(f"{path} does not exist")
            self._loaded[path], self._users[path] = (self._open(path), {}), 0
        module, found = self._loaded[path]
        self._users[path] += 1
        if symbol not in found:
            try:
                found[symbol] = module.find(symbol)
            except LoadError:
                self.unload(path)
                raise
        return found[symbol]

    def unload(self, path: str) -> None:
        self._users[path] -= 1
        if not self._users[path]:
            del self._users[path]
            self._loaded.pop(path)[0].unload()


class SharedObject:
    """A .so file. Its symbols are found as addresses."""

    #: How many this process could not close. Only its end gives their memory back.
    kept = 0

    def __init__(self, path: str) -> None:
        self._path = path
        self._threads = _threads()
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise LoadError(str(error)) from None

    def find(self, symbol: str) -> Any:
        try:
            return ctypes.cast(self._library[symbol], ctypes.c_void_p).value
        except AttributeError:
            advice = 'a C++ function needs extern "C"'
            raise LoadError(f"{self._path} has no symbol {symbol!r}; {advice}") from None

    def unload(self) -> None:
        """A thread that has started since, such as one of OpenMP's, may be waiting inside its code."""
        if _threads() <= self._threads:
            _dlclose(self._library._handle)
        else:
            SharedObject.kept += 1


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))  # noqa: PTH208
