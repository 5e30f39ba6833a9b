"""Loaded files, counted so that each is loaded once, and unloaded when its last user is done."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from muster.devices.context import LoadError
from muster.digests import file_version

T = TypeVar("T", covariant=True)


class Module(Protocol[T]):
    """A loaded file."""

    def find(self, symbol: str) -> T:
        """Raises LoadError."""

    def unload(self) -> None: ...


class _Loaded(Generic[T]):
    def __init__(self, module: Module[T], path: str) -> None:
        self.module = module
        self.found: dict[str, T] = {}
        self._versions = {file: file_version(file) for file in (path, *getattr(module, "linked_files", ()))}

    def is_current(self) -> bool:
        return all(file_version(file) == version for file, version in self._versions.items())


class ModuleCache(Generic[T]):
    """Every `load` that succeeds is undone by one `unload`.

    A file is loaded anew if it has been rebuilt, or if one of its module's `linked_files` has.
    """

    def __init__(self, open_module: Callable[[str], Module[T]]) -> None:
        self._open = open_module
        self._loaded: dict[str, list[_Loaded[T]]] = {}
        self._users: dict[str, int] = {}

    def load(self, path: str, symbol: str) -> T:
        if path not in self._loaded or not self._loaded[path][-1].is_current():
            if not file_version(path):
                raise LoadError(f"{path} does not exist")
            loaded = _Loaded(self._open(path), path)
            self._loaded.setdefault(path, []).append(loaded)
        loaded = self._loaded[path][-1]
        self._users[path] = self._users.get(path, 0) + 1
        if symbol not in loaded.found:
            try:
                loaded.found[symbol] = loaded.module.find(symbol)
            except LoadError:
                self.unload(path)
                raise
        return loaded.found[symbol]

    def unload(self, path: str) -> None:
        self._users[path] -= 1
        if not self._users[path]:
            del self._users[path]
            for loaded in self._loaded.pop(path):
                loaded.module.unload()
