"""Loaded files, counted so that each is loaded once and goes when its last user does."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from muster.devices.backend import LoadError
from muster.digests import Version, file_version

T = TypeVar("T", covariant=True)


class Module(Protocol[T]):
    def find(self, symbol: str) -> T:
        """Raises LoadError."""

    def unload(self) -> None: ...


class Modules(Generic[T]):
    """Every `load` that succeeds is undone by one `unload`. A file that is rebuilt is loaded anew."""

    def __init__(self, open_module: Callable[[str], Module[T]]) -> None:
        self._open = open_module
        self._loaded: dict[str, dict[Version, tuple[Module[T], dict[str, T]]]] = {}
        self._users: dict[str, int] = {}

    def load(self, path: str, symbol: str) -> T:
        if not (version := file_version(path)):
            raise LoadError(f"{path} does not exist")
        if version not in self._loaded.get(path, ()):
            module = self._open(path)
            self._loaded.setdefault(path, {})[version] = module, {}
        module, found = self._loaded[path][version]
        self._users[path] = self._users.get(path, 0) + 1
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
            for module, _ in self._loaded.pop(path).values():
                module.unload()
