"""Seeing the calls that name a file as a debugger would, where seccomp has no notifications."""

import ctypes
import os
import signal
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from muster_sweep.execution import seccomp

_CONTINUE, _GET_REGISTERS, _SEIZE, _LISTEN = 7, 0x4204, 0x4206, 0x4208
#: Follow fork, vfork and clone, and stop where a seccomp filter says so.
_OPTIONS = 0b10001110
_FILTER_EVENT, _STOP_EVENT = 7, 128
#: __WALL and __WNOTHREAD: every thread that is traced, and no child that another thread has started.
_ONLY_TRACED = 0x60000000
_GENERAL_REGISTERS, _REGISTER_COUNT = 1, 34
#: The registers that hold a call's number and its arguments.
_CALL_REGISTERS = {"x86_64": (15, 14, 13, 12, 7, 9, 8), "aarch64": (8, 0, 1, 2, 3, 4, 5)}

#: Gets a function that reads a waiting call. The call goes on when this returns.
Observer = Callable[[Callable[[], seccomp.Request | None]], None]


def follow(process: int, observe: Observer) -> bool:
    """Trace a descendant and all that it starts, until they end. False if the system does not allow that."""
    attached: Future[bool] = Future()
    threading.Thread(target=_trace, args=(process, observe, attached), daemon=True).start()
    return attached.result()


def _trace(process: int, observe: Observer, attached: Future[bool]) -> None:
    """Linux ties what is traced to this one thread, and lets it go when the thread ends."""
    attached.set_result(is_attached := _attach(process))
    with suppress(ChildProcessError):
        while is_attached:
            thread, status = os.waitpid(-1, _ONLY_TRACED)
            if os.WIFSTOPPED(status):
                _resume(thread, os.WSTOPSIG(status), status >> 16, observe)


def _attach(process: int) -> bool:
    """A thread may start another meanwhile, so this goes on until it finds no new one."""
    if os.uname().machine not in _CALL_REGISTERS or not _ptrace(_SEIZE, process, 0, _OPTIONS):
        return False
    seen = {process}
    try:
        Path(f"/proc/{process}/mem").open("rb").close()
        while threads := {int(task.name) for task in Path(f"/proc/{process}/task").iterdir()} - seen:
            for thread in threads:
                _ptrace(_SEIZE, thread, 0, _OPTIONS)  # It fails if the thread has ended, or is followed.
            seen |= threads
    except OSError:
        return False
    return True


def _resume(thread: int, number: int, event: int, observe: Observer) -> None:
    if event == _FILTER_EVENT:
        observe(lambda: _waiting_call(thread))
    if event == _STOP_EVENT and number != signal.SIGTRAP:  # As after Ctrl-Z.
        _ptrace(_LISTEN, thread, 0, 0)
    else:
        _ptrace(_CONTINUE, thread, 0, 0 if event else number)


def _waiting_call(thread: int) -> seccomp.Request | None:
    registers = (ctypes.c_uint64 * _REGISTER_COUNT)()
    place = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(registers), 8 * _REGISTER_COUNT))
    if not _ptrace(_GET_REGISTERS, thread, _GENERAL_REGISTERS, ctypes.addressof(place)):
        return None  # Its process has just been killed.
    number, *arguments = (registers[index] for index in _CALL_REGISTERS[os.uname().machine])
    return seccomp.read_request(thread, number, arguments)


def _ptrace(*arguments: int) -> bool:
    return bool(ctypes.CDLL(None).ptrace(*map(ctypes.c_long, arguments)) == 0)
