"""An executor that is forked before anybody asks for it, to start a driver while the controller plans."""

import os
import pickle
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from msgspec import Struct

from muster import Backend
from muster_sweep.execution import forking
from muster_sweep.execution.preloading import ImportLog


class WarmUp(Struct, frozen=True):
    """A backend that stays pickled until it is in an executor, since its module may start threads."""

    name: str
    pickled: bytes

    @classmethod
    def of(cls, backend: Backend) -> Self | None:
        """None if the backend has nothing to warm up."""
        if type(backend).warm_up is Backend.warm_up:
            return None
        return cls(backend.name, pickle.dumps(backend))


class Spare:
    """The parent's handle on that executor. If the warm-up fails, a new one finds the cause in `open`."""

    def __init__(self, warm_up: WarmUp, log: ImportLog, run_executor: Callable[..., None]) -> None:
        self._backend = warm_up.name
        self._socket, theirs = forking.socket_pair(socket.SOCK_SEQPACKET)

        def run() -> None:
            self._socket.close()
            os.dup2(1, 2)  # Until it has a supervisor, it prints to nowhere.
            with theirs, tempfile.TemporaryFile(buffering=0) as early_imports:
                log.write_to(early_imports.fileno())
                pickle.loads(warm_up.pickled).warm_up()
                *_, imports = descriptors = socket.recv_fds(theirs, 1, 4)[1]
                early_imports.seek(0)
                os.write(imports, early_imports.read())
            run_executor(*descriptors)

        with theirs:
            self._pid = forking.fork(run)

    def take(self, backend: str | None, descriptors: list[int]) -> int | None:
        """Its process id, if it can serve this request. Otherwise it is ended."""
        with self._socket, suppress(OSError):
            if backend == self._backend:
                socket.send_fds(self._socket, [b"!"], descriptors)
                return self._pid
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        return None
