"""The executors' parent: a process that opens no device, and forks one executor at a time.

It imports whatever its executors have imported, so replacing a dead one costs only the opening of the device.
"""

import contextlib
import fcntl
import gc
import os
import pickle
import resource
import socket
import tempfile
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import IO

from muster_sweep.execution import executor, forking
from muster_sweep.execution.preloading import ImportLog
from muster_sweep.execution.progress import ProgressPage
from muster_sweep.execution.residue import Heap
from muster_sweep.execution.spare import Spare, WarmUp

_LONGEST_MESSAGE = 1 << 16
_forked_ahead: list[forking.Server] = []
#: Those that have a spare executor, and wait for `expect`.
_expecting: list[forking.Server] = []


def fork_ahead(warm_up: WarmUp | None) -> None:
    """Fork the first parent that this process will need, while that is safe. Later ones are new Pythons."""
    _forked_ahead.append(forking.Server(partial(_serve, warm_up=warm_up)))
    if warm_up:
        _expecting.append(_forked_ahead[-1])


def expect(backend: str | None) -> None:
    """Name the backend of the first executor, which decides whether the spare one serves."""
    while _expecting:
        with contextlib.suppress(OSError):
            _expecting.pop().control.send(pickle.dumps(backend))


def log_file() -> IO[bytes]:
    """A file that can be emptied while executors have it open."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file


class Parent:
    """A supervisor's handle on the parent, which sends each executor's process id and later its status."""

    def __init__(self, page: int, output: IO[bytes]) -> None:
        self._server = _forked_ahead.pop() if _forked_ahead else forking.Server(_serve, output)
        self.control = self._server.control
        self._imports = log_file()
        self._descriptors = [page, output.fileno(), self._imports.fileno()]
        #: The package that the parent last said it was importing, until it sends a number.
        self.importing: str | None = None

    def forget_imports(self) -> None:
        """Leave what the last executor imported out of the next."""
        self._imports.truncate(0)

    def fork(self, connection: socket.socket, unsafe_packages: set[str]) -> None:
        """Ask for an executor that serves a connection. Raises OSError if the parent is gone."""
        descriptors = [connection.fileno(), *self._descriptors]
        socket.send_fds(self.control, [pickle.dumps(unsafe_packages)], descriptors)

    def receive(self, import_seconds: float) -> int | None:
        """The next process id or exit status. None if the parent is gone, or is stuck in an import."""
        with contextlib.suppress(OSError, EOFError):
            while not self.importing or wait([self.control], import_seconds):
                message = pickle.loads(self.control.recv(_LONGEST_MESSAGE))
                if isinstance(message, int):
                    self.importing = None
                    return message
                self.importing = message
        return None

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        self._imports.close()


def _print_to(output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)


def _serve(control: socket.socket, warm_up: WarmUp | None = None) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    heap, log = Heap(), ImportLog()

    def send(message: int | str) -> None:
        control.send(pickle.dumps(message))

    def run_executor(connection: int, page: int, output: int, imports: int) -> None:
        control.close()
        _print_to(output)
        log.write_to(imports)
        executor.serve(Connection(connection), ProgressPage(page), heap)

    spare = warm_up and Spare(warm_up, log, run_executor)
    first_backend = pickle.loads(control.recv(_LONGEST_MESSAGE)) if spare else None
    while True:
        request, descriptors, *_ = socket.recv_fds(control, _LONGEST_MESSAGE, 4)
        if not descriptors:
            return
        *_, output, imports = descriptors
        _print_to(output)
        if not log.replay(imports, pickle.loads(request), announce=send):
            return
        os.ftruncate(imports, 0)
        gc.freeze()  # Or each executor's collector would copy the pages of all that is imported.
        child = spare and spare.take(first_backend, descriptors)
        child, spare = child or forking.fork(partial(run_executor, *descriptors)), None
        for descriptor in descriptors:
            os.close(descriptor)
        send(child)
        send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
