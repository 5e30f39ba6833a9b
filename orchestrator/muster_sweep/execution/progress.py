"""Memory that an executor, its device and its supervisor share, so that a dead executor can be read."""

import bisect
import ctypes
import mmap
import os
from enum import IntEnum

from muster_sweep.checks.checker import SLOTS

_FINISHED, _STARTED, _TRIAL, _PHASE, _HEADER = range(5)
_SCALARS = (_HEADER + SLOTS + 4) * 8 // 16 * 16
_SCALAR_SIZE = 16
_CLOSE_ON_EXEC = 1
SIZE = 1 << 20


class Phase(IntEnum):
    """Whose code the executor's own thread is in."""

    own = 0
    loading = 1
    #: An instance's first call, in which a vendor's library may take long to start.
    warming = 2
    launching = 3


def create_file() -> int:
    """Through libc, since a Python that was built against an old one, as conda's are, lacks the function."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"muster-progress", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(descriptor, SIZE)
    return descriptor


class ProgressPage:
    """Launches are numbered from 1. The device publishes the last that finished; the executor, the rest."""

    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._words = memoryview(self._memory).cast("Q")
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._scalars: dict[bytes, int] = {}

    def reset(self) -> None:
        self._memory[: _HEADER * 8] = bytes(_HEADER * 8)

    def begin_trial(self, trial: int) -> None:
        self._words[_HEADER + trial] = self._words[_STARTED] + 1
        self._words[_TRIAL] = trial

    def enter(self, phase: Phase) -> None:
        self._words[_PHASE] = phase

    def begin_launch(self, phase: Phase) -> int:
        self._words[_STARTED] = serial = self._words[_STARTED] + 1
        self._words[_PHASE] = phase
        return serial

    def publish(self, serial: int) -> None:
        self._words[_FINISHED] = serial

    def settle(self) -> None:
        """Note that the device is idle."""
        self._words[_FINISHED] = self._words[_STARTED]
        self._scalars.clear()

    def scalar_offset(self, data: bytes) -> int:
        """Where a copy of a scalar lies, until `settle`. Host code and kernels can both read it there."""
        if data not in self._scalars:
            self._scalars[data] = offset = _SCALARS + len(self._scalars) * _SCALAR_SIZE
            self._memory[offset : offset + len(data)] = data
        return self._scalars[data]

    @property
    def phase(self) -> Phase:
        return Phase(self._words[_PHASE])

    @property
    def trial(self) -> int:
        """The trial that the executor's thread is at."""
        return self._words[_TRIAL]

    @property
    def finished(self) -> int:
        return self._words[_FINISHED]

    @property
    def unfinished_trial(self) -> int | None:
        """The trial of the first launch that has started but not finished."""
        if (finished := self.finished) >= self._words[_STARTED]:
            return None
        return max(bisect.bisect_right(self._words[_HEADER : _HEADER + self.trial + 1], finished + 1) - 1, 0)
