"""Importing in the executors' parent what an executor has imported, so that its replacements need not."""

import contextlib
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Collection, Iterator

from muster_sweep.execution import forking

#: The environment variables and `sys.path`. Code often sets them just before an import that depends on them.
_Environment = tuple[dict[str, str], list[str]]


class ImportLog:
    """An import hook that finds nothing. It writes each import down at once, since a crash may follow."""

    def __init__(self) -> None:
        self._attempted: set[str] = set()
        self._descriptor: int | None = None
        self._environment: _Environment | None = None
        sys.meta_path.insert(0, self)

    def write_to(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if sys._getframe(1).f_code.co_name != "_find_spec":
            return
        if sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return  # Somebody only asks whether the module exists.
        self._attempted.add(name)
        if self._descriptor is not None:
            now = dict(os.environ), list(sys.path)
            with contextlib.suppress(OSError):  # On a full disk, the next executor imports it again.
                os.write(self._descriptor, pickle.dumps((name, None if now == self._environment else now)))
            self._environment = now

    def replay(self, descriptor: int, skipped: Collection[str], announce: Callable[[str], None]) -> bool:
        """Import the modules in a log, except those of the skipped packages. Announce each one's package.

        Return False as soon as an import fails, or leaves this process unsafe to fork.
        """
        for name, environment in _read(descriptor):
            package = name.partition(".")[0]
            if name in self._attempted or name in sys.modules or package in skipped:
                continue
            announce(package)
            _adopt(environment)
            try:
                importlib.import_module(name)
            except BaseException as error:
                if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                    return False
            if forking.has_open_device() or not forking.threads_end_at_fork():
                return False
        return True


def _read(descriptor: int) -> Iterator[tuple[str, _Environment]]:
    environment: _Environment = dict(os.environ), list(sys.path)
    with open(descriptor, "rb", closefd=False) as file, contextlib.suppress(EOFError, pickle.PickleError):
        file.seek(0)
        while True:
            name, changed = pickle.load(file)
            environment = changed or environment
            yield name, environment


def _adopt(environment: _Environment) -> None:
    variables, sys.path[:] = environment
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
