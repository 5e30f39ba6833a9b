"""Servers: processes that have imported what their children need, and fork one for each request."""

import contextlib
import ctypes
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO

_PR_SET_PDEATHSIG = 1
#: Any other open file under /dev is taken for an accelerator, which a forked child could not use.
_PLAIN_DEVICES = tuple(
    f"/dev/{name}" for name in ("null", "zero", "random", "urandom", "tty", "pts/", "console", "shm/")
)
#: A thread that has been joined stays listed for a moment.
_THREAD_EXIT_SECONDS = 0.1


class Server:
    """A child process that runs `serve` on one end of a socket. The other end is `control`.

    It reads nothing and dies with this process. With an `output` it is a new Python that prints there, and
    without one a fork of this process, which must be safe to fork.
    """

    def __init__(self, serve: Callable[[socket.socket], None], output: IO[bytes] | int | None = None) -> None:
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._process = None
        with theirs:
            if output is None:
                self.pid = fork(lambda: self._serve_forked(serve, theirs))
            else:
                name = f"{serve.__module__}:{serve.__name__}"
                # -P keeps a `select.py` in the working folder from hiding Python's own.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, name, str(os.getpid()), str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,
                )
                self.pid = self._process.pid

    def _serve_forked(self, serve: Callable[[socket.socket], None], control: socket.socket) -> None:
        self.control.close()
        with Path(os.devnull).open("r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        os.setsid()
        serve(control)

    def kill(self) -> None:
        """Its children are killed too, with whatever a kernel's host code has started."""
        for kill in (os.kill, os.killpg):  # It may not have its own process group yet.
            with contextlib.suppress(ProcessLookupError):
                kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        if self._process:
            self._process.wait()
        else:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
        self.control.close()


def fork(run: Callable[[], object]) -> int:
    """Call a function in a child that dies with this process, and return the child's id."""
    parent = os.getpid()
    if child := os.fork():
        return child
    status = 1
    try:
        _die_with(parent)
        run()
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)  # Exit handlers are the parent's to run, and vendors' may hang on a dead device.


def _die_with(parent: int) -> None:
    """Have the kernel kill this process when `parent` ends, even while it is stuck in a launch."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def has_threads() -> bool:
    return len(list(Path("/proc/self/task").iterdir())) > 1


def has_open_device() -> bool:
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            path = str(link.readlink())
            if path.startswith("/dev/") and not path.startswith(_PLAIN_DEVICES):
                return True
    return False


def threads_end_at_fork() -> bool:
    """Whether a fork would cut no thread off. OpenBLAS ends its own first, and starts them again on use."""
    if has_threads():
        os.waitpid(fork(lambda: None), 0)
        deadline = time.monotonic() + _THREAD_EXIT_SECONDS
        while has_threads() and time.monotonic() < deadline:
            time.sleep(0.001)
    return not has_threads()


if __name__ == "__main__":
    _die_with(int(sys.argv[2]))
    pkgutil.resolve_name(sys.argv[1])(socket.socket(fileno=int(sys.argv[3])))
    os._exit(0)
