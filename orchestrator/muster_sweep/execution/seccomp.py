"""Having Linux pause a process, and its children, at each system call that names a file.

The loader and the C library open files through no function that could be replaced. Only Linux sees all.
"""

import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct


class Use(Enum):
    read = auto()
    list = auto()
    #: Asking for a file's status, or whether it may be used.
    stat = auto()
    access = auto()
    write = auto()


class Request(Struct, frozen=True):
    thread: int
    use: Use
    #: Absolute, unless it starts from the working folder and that is this process's too.
    path: str


class _Call(Struct, frozen=True):
    """A system call, and the places of its arguments."""

    use: Use
    path: int
    folder: int | None = None
    flags: int | None = None


#: For each machine, its number in linux/audit.h and the number of the call `seccomp`.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
#: Each call's numbers on those machines.
_NUMBERS: dict[tuple[int, int | None], _Call] = {
    (2, None): _Call(Use.read, 0, flags=1),  # open
    (257, 56): _Call(Use.read, 1, 0, flags=2),  # openat
    (437, 437): _Call(Use.read, 1, 0),  # openat2
    (59, 221): _Call(Use.read, 0),  # execve
    (4, None): _Call(Use.stat, 0),  # stat
    (6, None): _Call(Use.stat, 0),  # lstat
    (262, 79): _Call(Use.stat, 1, 0, flags=3),  # newfstatat
    (332, 291): _Call(Use.stat, 1, 0, flags=2),  # statx
    (21, None): _Call(Use.access, 0),  # access
    (269, 48): _Call(Use.access, 1, 0),  # faccessat
    (439, 439): _Call(Use.access, 1, 0),  # faccessat2
    (82, None): _Call(Use.write, 1),  # rename
    (264, 38): _Call(Use.write, 3, 2),  # renameat
    (316, 276): _Call(Use.write, 3, 2),  # renameat2
    (83, None): _Call(Use.write, 0),  # mkdir
    (258, 34): _Call(Use.write, 1, 0),  # mkdirat
}
_MACHINE = os.uname().machine
_CALLS = {numbers[_MACHINE == "aarch64"]: call for numbers, call in _NUMBERS.items()}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _TRACE = 0x7FFF0000, 0x7FC00000, 0x7FF00000
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
#: TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH: all threads, at full speed. The last needs Linux 5.7.
_FILTER_FLAGS, _ALL_THREADS = 0b11101, 1
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("Q12xI")
_WORKING_FOLDER, _EMPTY_PATH, _LONGEST_PATH = -100, 0x1000, 4096


def _program(architecture: int, action: int) -> bytes:
    """Classic BPF over a `seccomp_data`. `fstat` is a stat with an empty path, and is let through."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, action)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in _CALLS.items():
        body = [notify]
        if call.use is Use.stat and call.flags:
            body = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _EMPTY_PATH), allow, notify]
        if number is not None:
            steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


def install() -> int | None:
    """Filter this process for good. Return the descriptor for a Listener, or None if the system has none."""
    return descriptor if (descriptor := _install(_NOTIFY, _FILTER_FLAGS)) > 0 else None


def install_for_tracer() -> bool:
    """Filter this process for good. The calls fail unless it is traced already."""
    return _install(_TRACE, _ALL_THREADS) == 0


def _install(action: int, flags: int) -> int:
    if _MACHINE not in _MACHINES:
        return -1
    libc, (architecture, seccomp) = ctypes.CDLL(None), _MACHINES[_MACHINE]
    code = ctypes.create_string_buffer(program := _program(architecture, action))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return int(libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, flags)), header))


class Listener:
    """The other end of a filter, in an ancestor of the filtered processes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._poll = descriptor, select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def fileno(self) -> int:
        return self._descriptor

    @contextmanager
    def paused(self) -> Iterator[Request | None]:
        """The call that is waiting, if any, which goes on afterwards. Raises PermissionError."""
        data = bytearray(_NOTIFICATION.size)
        if any(events & select.POLLIN for _, events in self._poll.poll(0)):
            with suppress(FileNotFoundError):  # Its process has just been killed.
                fcntl.ioctl(self._descriptor, _RECEIVE, data)
        serial, thread, number, *arguments = _NOTIFICATION.unpack(data)
        try:
            yield read_request(thread, number, arguments) if thread else None
        finally:
            with suppress(FileNotFoundError):
                fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(serial, _CONTINUE))

    def close(self) -> None:
        os.close(self._descriptor)


def read_request(thread: int, number: int, arguments: list[int]) -> Request | None:
    """What a thread that waits in a system call is asking for. Raises PermissionError."""
    process, call = Path(f"/proc/{thread}"), _CALLS[number]
    folder = _WORKING_FOLDER if call.folder is None else ctypes.c_int(arguments[call.folder]).value
    try:
        with (process / "mem").open("rb", buffering=0) as memory:
            text = os.pread(memory.fileno(), _LONGEST_PATH, arguments[call.path])
        if not (path := os.fsdecode(text.partition(b"\0")[0])):
            return None
        if path[0] != "/":
            start = (process / ("cwd" if folder == _WORKING_FOLDER else f"fd/{folder}")).readlink()
            if folder != _WORKING_FOLDER or start != Path("/proc/self/cwd").readlink():
                path = str(start / path)
    except PermissionError:
        raise
    except (OSError, OverflowError):  # The pointer or the descriptor is bad, so the call will fail.
        return None
    use = call.use
    if use is Use.read and call.flags:
        flags = arguments[call.flags]
        is_new = flags & os.O_CREAT and not os.path.lexists(path)
        if is_new or flags & (os.O_WRONLY | os.O_TRUNC):
            use = Use.write
        elif flags & os.O_PATH:
            use = Use.stat
        elif flags & os.O_DIRECTORY:
            use = Use.list
    return Request(thread, use, path)
