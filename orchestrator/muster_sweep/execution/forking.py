"""Servers: processes that have imported what their children need, and fork one for each request."""

import contextlib
import ctypes
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import sysconfig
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
#: The program of a new Python. Its arguments are those of `_main`, and then its `sys.path`.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import _main; _main(*sys.argv[1:4])"


def socket_pair(kind: socket.SocketKind) -> tuple[socket.socket, socket.socket]:
    """They block, even if the caller's program has set a default timeout for sockets."""
    ends = socket.socketpair(type=kind)
    for end in ends:
        end.setblocking(True)
    return ends


class Server:
    """A child process that runs `serve` on one end of a socket. The other end is `control`.

    It has no standard input, and dies with this process. If an `output` is given, it is a new Python that
    prints there. Otherwise it is a fork of this process, which must be safe to fork.
    """

    def __init__(self, serve: Callable[[socket.socket], None], output: IO[bytes] | int | None = None) -> None:
        _open_standard_streams()
        self.control, theirs = socket_pair(socket.SOCK_SEQPACKET)
        self._process = None
        with theirs:
            if output is None:
                self.pid = fork(lambda: self._serve_forked(serve, theirs))
            else:
                name = f"{serve.__module__}:{serve.__name__}"
                arguments = [name, str(os.getpid()), str(theirs.fileno()), *_import_path()]
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
                self.pid = self._process.pid

    def _serve_forked(self, serve: Callable[[socket.socket], None], control: socket.socket) -> None:
        self.control.close()
        with Path(os.devnull).open("r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        os.setsid()
        _serve(serve, control)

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


def _open_standard_streams() -> None:
    """If one is closed, a socket could take its number, and a child would then replace that socket."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _import_path() -> list[str]:
    """This process's `sys.path`, with the standard library first.

    pytest puts a test's folder in front, where a `select.py` would hide Python's own from a new process.
    """
    library = Path(sysconfig.get_path("stdlib"))
    folders = [Path(folder).absolute() for folder in sys.path]
    standard = [folder for folder in folders if folder == library or folder.name == "lib-dynload"]
    return [str(folder) for folder in dict.fromkeys([*standard, *folders])]


def _serve(serve: Callable[[socket.socket], None], control: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no child leaves an exit status.
    with contextlib.suppress(EOFError, ConnectionError):  # The other end closes just before this is killed.
        serve(control)


def _main(function: str, parent: str, descriptor: str) -> None:
    _die_with(int(parent))
    _serve(pkgutil.resolve_name(function), socket.socket(fileno=int(descriptor)))
    os._exit(0)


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


def environment() -> object:
    """What a new process would take from this one. pytest changes its own variable for every test."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return variables, list(sys.path), os.path.realpath("/proc/self/cwd")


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
    """Whether a fork would lose no thread. OpenBLAS ends its own before a fork, so one is tried first."""
    if has_threads():
        os.waitpid(fork(lambda: None), 0)
        deadline = time.monotonic() + _THREAD_EXIT_SECONDS
        while has_threads() and time.monotonic() < deadline:
            time.sleep(0.001)
    return not has_threads()
