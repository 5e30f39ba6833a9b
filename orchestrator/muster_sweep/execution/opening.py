"""Noting the files that instances open as they run: libraries, code objects and data."""

import os
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from muster import Instance
from muster.digests import MISSING
from muster.launch.fingerprints import Fingerprints
from muster.launch.opened_files import UNSEEN, content_digest
from muster_sweep.execution import seccomp, tracing
from muster_sweep.execution.progress import Phase, ProgressPage
from muster_sweep.execution.seccomp import Listener, Request, Use

#: What changes all the time and decides no result: the system's state, the loader's settings, and the caches
#: in which drivers keep what they have compiled. Python's own imports are none of an instance's doing.
_IGNORED = re.compile(
    r"^/(proc|sys|dev(?!/shm/)|(var/)?run)(/|$)|^/etc/(ld\.so\.\w+|passwd|group|nsswitch\.conf|localtime)$"
    r"|/(\.nv|comgr(-\w+)?|__pycache__|lib-dynload)(/|$)|\.pyc?$"
)


def send_listener(connection: Connection) -> None:
    """This runs in an executor, whose every open then waits for its supervisor."""
    descriptors = [listener] if (listener := seccomp.install()) else []
    with socket.socket(fileno=os.dup(connection.fileno())) as channel:
        socket.send_fds(channel, [b"!"], descriptors)
    for descriptor in descriptors:
        os.close(descriptor)


class OpenWatcher:
    """Watches one executor after another, from the first instance on that can open a file.

    A library may open a file once and use it for all its instances. So an instance counts as having opened
    whatever its executor has, apart from the files that were written there before they were read.
    """

    def __init__(self, checker: str | None, may_trace: bool = False) -> None:
        """The device checker's binary is no instance's file, though its loop of launches is loaded late.

        With `may_trace`, executors are traced if seccomp has no notifications. That slows every signal.
        """
        self._checker, self._may_trace, self._is_ignoring = checker, may_trace, False
        self._lock = threading.RLock()  # A tracer has a thread of its own.
        self.listener: Listener | None = None
        self._fingerprints = Fingerprints()
        self._executor: int | None = None
        self._of_executor: set[tuple[str, str]] = set()
        self._written: set[str] = set()
        self._read: set[tuple[str, str]] = set()
        self._untaken: set[tuple[str, str]] = set()
        self._instances: Sequence[Instance] = ()
        #: The names of the binaries and linked libraries of those instances, once they are needed.
        self._loaded_names: set[str] | None = None

    def begin(
        self, instances: Sequence[Instance], connection: Connection, executor: int, page: ProgressPage
    ) -> None:
        """Call this before an idle executor loads some instances."""
        self._instances, self._loaded_names = instances, None
        if self._executor is None and any(map(self._fingerprints.may_open_files, instances)):
            self._executor, descriptors = executor, []
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as channel:
                connection.send(("watch", ()))
                descriptors = socket.recv_fds(channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
            if descriptors:
                self.listener = Listener(descriptors[0])
            elif not (self._may_trace and self._trace(connection, executor, page)):
                self._of_executor.add(UNSEEN)
        with self._lock:
            self._untaken |= self._of_executor

    def _trace(self, connection: Connection, executor: int, page: ProgressPage) -> bool:
        with suppress(OSError, EOFError):
            if tracing.follow(executor, partial(self._observe, executor, page)):
                connection.send(("trace", ()))
                return bool(connection.recv())
        return False

    def _observe(self, executor: int, page: ProgressPage, read: Callable[[], Request | None]) -> None:
        with self._lock:
            try:
                if executor == self._executor:
                    self._note(read(), page.phase)
            except PermissionError:
                self._add(UNSEEN)

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """For a request that runs no instance, but has its phases timed as if it did."""
        self._is_ignoring = True
        try:
            yield
        finally:
            self._is_ignoring = False

    def answer(self, page: ProgressPage) -> None:
        """Let a waiting call go on. Its file is hashed first, so the digest is of the bytes that it finds."""
        assert self.listener
        try:
            with self.listener.paused() as request:
                self._note(request, page.phase)
        except PermissionError:
            self._add(UNSEEN)

    def _note(self, request: Request | None, phase: Phase) -> None:
        if not request or (phase is Phase.own and request.thread == self._executor):
            return
        path, use = request.path.rstrip("/") or "/", request.use
        if use is Use.write:
            self._written.add(path)
        if self._is_ignoring or path in self._written or path == self._checker or _is_ignored(path):
            return
        if phase is Phase.loading and (use is Use.stat or Path(path).name in self._names_being_loaded()):
            return  # Muster and the loader are looking at what the fingerprint covers.
        if use is Use.list:
            if path not in sys.path and not os.path.isfile(f"{path}/__init__.py"):  # noqa: PTH113
                self._add((f"{path}/", content_digest(f"{path}/")))
        elif (digest := content_digest(path)) != MISSING or not os.path.exists(path):  # noqa: PTH110
            self._add((path, digest))
            if use is Use.read and digest != MISSING:
                self._read.add((path, digest))

    def _add(self, file: tuple[str, str]) -> None:
        if file not in self._of_executor:
            self._of_executor.add(file)
            self._untaken.add(file)

    def _names_being_loaded(self) -> set[str]:
        if self._loaded_names is None:
            self._loaded_names = _names(self._instances, self._fingerprints)
        return self._loaded_names

    def take(self) -> set[tuple[str, str]]:
        """The paths and digests that count for the present instances, and have not been taken yet."""
        with self._lock:
            taken, self._untaken = self._untaken, set()
        return {file for file in taken if file in self._read or file[0].rstrip("/") not in self._written}

    def end(self) -> None:
        """The executor has ended."""
        if self.listener:
            self.listener.close()
        with self._lock:
            self._untaken, self._read = self.take(), set()
            self.listener, self._executor, self._of_executor, self._written = None, None, set(), set()


def _is_ignored(path: str) -> bool:
    cache = os.environ.get("CUDA_CACHE_PATH")
    return bool(_IGNORED.search(path) or (cache and Path(path).is_relative_to(cache)))


def _names(instances: Iterable[Instance], fingerprints: Fingerprints) -> set[str]:
    paths = {os.path.realpath(sys.executable)}  # It names the loader.
    for instance in instances:
        paths.update(map(str, instance.binaries()), *fingerprints.libraries(instance))
    return {Path(path).name for path in paths}
