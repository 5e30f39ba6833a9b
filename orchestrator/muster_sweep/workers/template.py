"""The template: a process that has imported pytest, xdist and Muster, and that forks this host's workers."""

import os
import pickle
import platform
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from muster import MusterError
from muster.binaries import elf
from muster.binaries.library import opened
from muster.cli.importing import import_for_good
from muster_sweep.execution import forking
from muster_sweep.execution.spare import WarmUp
from muster_sweep.functions.mappings import mapped_code

#: What the controller and its workers both need.
_PYTEST = ("xdist.dsession", "xdist.newhooks", "muster_sweep.workers.plugin")
#: The packages with native code that Muster itself imports.
_OWN_EXTENSIONS = {"lz4", "msgspec", "yaml", "zstandard", *sys.stdlib_module_names}
_STANDARD_ERROR = 2
_LONGEST_MESSAGE = 1 << 16

#: The pipes to a worker and from it, through which it serves an xdist gateway.
Pipes = tuple[BinaryIO, BinaryIO]


class Template:
    """A controller's handle on the template. Workers die with it, and it is started again if it is killed."""

    def __init__(self, may_fork: bool = False) -> None:
        """Only the `muster` command may fork. A user's process gets a new Python, whatever state it is in."""
        self._spare: Pipes | None = None
        if may_fork and _is_safe_to_fork():
            import_for_good(*_PYTEST)
            self._start(fork=True)
        else:
            self._start(fork=False)

    def _start(self, fork: bool) -> None:
        with sigint_blocked():
            self._server = forking.Server(_serve, None if fork else _STANDARD_ERROR)
        self._environment, self._has_workers = forking.environment(), False

    def _restart(self) -> None:
        self.close()
        self._start(fork=False)

    def refresh(self) -> None:
        """Workers must see what a plugin's hooks have changed since the template started."""
        if self._environment != forking.environment():
            self._restart()

    def fork_ahead(self, warm_up: WarmUp | None) -> None:
        """While the controller plans, start the first worker, and warm up the backend that it may need."""
        self.refresh()
        self._spare = self._fork(warm_up)

    def take_worker(self) -> Pipes:
        pipes, self._spare = self._spare or self._fork(), None
        self._has_workers = True
        return pipes

    def _fork(self, warm_up: WarmUp | None = None) -> Pipes:
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        pipes = os.fdopen(our_output, "wb"), os.fdopen(our_input, "rb")
        request = [pickle.dumps(warm_up)], [their_input, their_output]
        try:
            socket.send_fds(self._server.control, *request)
        except OSError:
            self._restart()
            socket.send_fds(self._server.control, *request)
        finally:
            os.close(their_input)
            os.close(their_output)
        return pipes

    def kill(self) -> None:
        self._server.kill()

    def close(self) -> None:
        """End it and its workers, and wait for them."""
        if not self._has_workers:  # It may still be importing.
            self.kill()
        with suppress(OSError):
            self._server.control.shutdown(socket.SHUT_RDWR)
        self._server.wait()
        for pipe in self._spare or ():
            pipe.close()
        self._spare = None


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Children inherit the mask, so that Ctrl-C cannot catch one while it starts."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_safe_to_fork() -> bool:
    """False if a plugin has started a thread, opened a device, or loaded a library such as PyTorch."""
    try:
        return not (forking.has_threads() or forking.has_open_device() or _has_foreign_library())
    except (OSError, MusterError):  # A library has been replaced since it was loaded.
        return False


def _has_foreign_library() -> bool:
    """Whether any native code is loaded but Python, Muster's own extensions and what those link to.

    It would be in every executor, where it could change the verdicts of kernels that have nothing to do with
    it: loading a library that was built with -ffast-math makes the process flush subnormals.
    """
    modules = (module for name, module in list(sys.modules.items()) if name.split(".")[0] in _OWN_EXTENSIONS)
    files = [getattr(module, "__file__", None) or "" for module in modules]
    own = set(map(os.path.realpath, ["/proc/self/exe", *(file for file in files if file.endswith(".so"))]))
    needed, others = set[str](), set[str]()
    for file in mapped_code():
        with opened(Path(file)) as image:
            needed.update(image.dynamic(elf.NEEDED))
            if file not in own:
                others.add(next(image.dynamic(elf.SONAME), file))
    return not others <= needed


def _serve(control: socket.socket) -> None:
    import_for_good(*_PYTEST, "muster_sweep.workers.worker")  # Meanwhile, the controller plans.
    from muster_sweep.workers import worker

    platform.platform()  # xdist asks this of every worker. It runs a program, and remembers the answer.

    def run_worker(warm_up: WarmUp | None, reads: int, writes: int) -> None:
        control.close()
        for standard, descriptor in enumerate((reads, writes)):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        worker.serve_gateway(warm_up)

    workers = []
    while True:
        request, descriptors, *_ = socket.recv_fds(control, _LONGEST_MESSAGE, 2)
        if not descriptors:
            break
        workers.append(forking.fork(partial(run_worker, pickle.loads(request), *descriptors)))
        for descriptor in descriptors:
            os.close(descriptor)
    for pid in workers:  # None has been waited for, so no id can have gone to another process.
        os.kill(pid, signal.SIGKILL)
    for pid in workers:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
