"""Starting executors, watching them, and telling from a dead one which launch was at fault."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from math import inf
from multiprocessing.connection import Connection, wait
from typing import Any

from muster import Instance, MusterError
from muster.model.steps import CallStep
from muster_sweep.execution import isolation, progress
from muster_sweep.execution.progress import Phase, ProgressPage
from muster_sweep.execution.runner import ExecutorSpec
from muster_sweep.verdicts import Verdict

#: Seconds for loading a module, or for an instance's first call. Either may compile or import code.
START_UP_SECONDS = 120.0
#: A slow start of native code on the host looks just like a hang, so it gets only this many timeouts.
_FIRST_CALL_TIMEOUTS = 12
_TICK = 0.05
_FROM_OUTSIDE = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT}
_ATTEMPTS = 4
_OUTPUT_SHOWN = 600


class ExecutorError(MusterError):
    """An executor failed in a way that is no kernel's fault."""


class Death(Exception):
    """An executor ended during a request."""

    def __init__(self, verdict: Verdict, cause: str, suspects: list[int], is_certain: bool = True) -> None:
        super().__init__(cause)
        self.verdict = verdict
        #: The tasks that may have done it, the likeliest first. There are none if no kernel was running.
        self.suspects = suspects
        #: False if it was killed from outside.
        self.is_certain = is_certain


class Supervisor:
    """Owns one executor at a time for one device. A new one is given the current batch before any request."""

    def __init__(self, spec: ExecutorSpec) -> None:
        self.spec = spec
        self._page_file = progress.create_file()
        self._page = ProgressPage(self._page_file)
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # It is emptied while executors have it open.
        self._parent: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._instances: Sequence[Instance] = ()
        self._is_loaded = False
        self._child: int | None = None
        self._claims: isolation.Claims = {}
        #: What the present executor has run, or the last one. Whoever runs tasks keeps this up.
        self.history: list[Any] = []
        #: The tasks of the last request whose first call took longer than a launch may.
        self.slow_starts: set[int] = set()

    def load(self, instances: Sequence[Instance]) -> None:
        """Have later requests be about these instances, which must be able to share an executor."""
        if instances is not self._instances:
            self._instances, self._is_loaded = instances, False

    @property
    def last_trial(self) -> int:
        """The task that the executor had reached when it last answered or died."""
        return self._page.trial

    def request(self, name: str, *arguments: Any, seconds: Callable[[int], float]) -> Any:
        """Raises Death. `seconds` gives the time that each launch of a task may take.

        An executor that is killed from outside is replaced, and asked again. So is one that dies while no
        kernel runs, except in the request `run`, where the kernels before may have caused that.
        """
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._get_ready()
                return self._exchange(name, arguments, seconds)
            except Death as death:
                is_blameable = bool(death.suspects) or name == "run"
                if (death.is_certain and is_blameable) or (attempt == _ATTEMPTS and death.suspects):
                    raise
                cause = death
        raise ExecutorError(f"executors on {self.spec.device} keep dying while no kernel runs: {cause}")

    def _get_ready(self) -> None:
        try:
            self.start()
            if self._child is None:
                self._await_opening()
            if self._instances and not self._is_loaded:
                self._is_loaded = self._admit() and self._exchange(
                    "load", (self._instances,), lambda _: START_UP_SECONDS
                )
                if not self._is_loaded:
                    self._stop()
                    self._get_ready()
        except Death as death:
            raise Death(death.verdict, str(death), [], is_certain=False) from None

    def _admit(self) -> bool:
        """False if the instances clash with those that this executor has loaded before."""
        claims = {name: value for i in self._instances for name, value in isolation.claims_of(i).items()}
        if not isolation.agree(self._claims, claims):
            return False
        self._claims |= claims
        return True

    def start(self) -> None:
        """Have an executor open the device, unless there is one. This does not wait for it."""
        if self._connection:
            return
        if not self._parent:
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            descriptors = (theirs.fileno(), self._page_file)
            with theirs:
                self._parent = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "muster_sweep.execution.executor",
                        *map(str, (os.getpid(), *descriptors)),
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=descriptors,
                    start_new_session=True,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                )
        self._page.reset()
        self._is_loaded, self._claims, self.history = False, {}, []
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self._control, [b"!"], [theirs.fileno()])
            self._connection.send(("open", (self.spec,)))

    def _await_opening(self) -> None:
        self._child = self._hear()
        if self._child is None:
            self._stop()
            raise Death(
                Verdict.crashed, f"the executor did not start{self._last_output()}", [], is_certain=False
            )
        self._answer(lambda _: START_UP_SECONDS)

    def replace_executor(self) -> None:
        """Have the next request go to a new executor."""
        self._stop()

    def _hear(self) -> int | None:
        """The next number from the executors' parent, or None if that is gone."""
        with contextlib.suppress(OSError):
            if data := self._control.recv(8):
                return int.from_bytes(data, signed=True)
        self._stop_parent()
        return None

    def _exchange(self, name: str, arguments: tuple[Any, ...], seconds: Callable[[int], float]) -> Any:
        assert self._connection
        self._output.truncate(0)
        self.slow_starts = set()
        with contextlib.suppress(OSError):
            self._connection.send((name, arguments))
        return self._answer(seconds)

    def _answer(self, seconds: Callable[[int], float]) -> Any:
        connection = self._connection
        assert connection
        kind, value = "silence", ""
        with contextlib.suppress(EOFError, OSError):
            if connection in self._watch(connection, seconds):
                kind, value = connection.recv()
        if kind == "result":
            return value
        if kind == "silence":
            wait([self._control], 1.0)  # Let it finish dying, so that the cause is its own.
        status = self._stop()
        if kind == "error":
            raise ExecutorError(f"the executor on {self.spec.device} failed: {value}")
        raise self._autopsy(value if kind == "fault" else None, status)

    def _watch(self, connection: Connection, seconds: Callable[[int], float]) -> list[Any]:
        """Wait for an answer or a death. Time is added up tick by tick, so a suspended sweep sees no hang."""
        page, waited, state = self._page, 0.0, None
        while True:
            before = time.monotonic()
            if ready := wait([connection, self._control], _TICK):
                return ready
            phase, unfinished = page.phase, page.unfinished_trial
            trial = page.trial if unfinished is None else unfinished
            if state != (state := (page.finished, trial)) or (unfinished is None and phase is Phase.own):
                waited = 0.0
                continue
            waited += min(time.monotonic() - before, 4 * _TICK)
            limit = seconds(trial)
            if trial == page.trial and phase in (Phase.loading, Phase.warming) and waited > limit:
                is_first_call = phase is Phase.warming and self.spec.device.target == "host"
                self.slow_starts.update([trial] * is_first_call)
                steps = (step for instance in self._instances for step in instance.all_steps())
                is_native = is_first_call and CallStep not in map(type, steps)
                limit = max(limit, min(START_UP_SECONDS, limit * _FIRST_CALL_TIMEOUTS if is_native else inf))
            if waited > limit:
                self._stop()
                verdict = (
                    Verdict.load_error if phase is Phase.loading and unfinished is None else Verdict.hung
                )
                raise Death(verdict, f"it did not finish within {limit:g} s", [trial])

    def _autopsy(self, fault: str | None, status: int | None) -> Death:
        page = self._page
        in_call = None if page.phase is Phase.own else page.trial
        # A device's fault reaches the host late, as an error or an abort. Other signals come from host code.
        is_late = fault is not None or status == -signal.SIGABRT
        order = (page.unfinished_trial, in_call) if is_late else (in_call, page.unfinished_trial)
        suspects = list(dict.fromkeys(trial for trial in order if trial is not None))
        if fault is not None:
            cause = fault
        elif status is not None and status >= 0:
            cause = f"it ended the process with status {status}"
        else:
            number = -(status or -signal.SIGKILL)
            name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
            cause = f"{name} ({signal.strsignal(number)})"
        is_loading = page.phase is Phase.loading and suspects[0] == in_call
        is_certain = fault is not None or (status is not None and status not in _FROM_OUTSIDE)
        verdict = Verdict.load_error if is_loading else Verdict.crashed
        return Death(verdict, cause + self._last_output(), suspects, is_certain)

    def _last_output(self) -> str:
        start = max(os.fstat(self._output.fileno()).st_size - _OUTPUT_SHOWN, 0)
        text = os.pread(self._output.fileno(), _OUTPUT_SHOWN, start).decode(errors="replace").strip()
        return f"; its last output was: {text}" if text else ""

    def _stop(self) -> int | None:
        """End the executor, and return its exit status if that is known."""
        if not self._connection:
            return None
        status = None
        if self._child is None:
            self._stop_parent()
        elif self._parent:
            if not wait([self._control], 0):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._child, signal.SIGKILL)
            status = self._hear()
        self._connection.close()
        self._connection = self._child = None
        return status

    def _stop_parent(self) -> None:
        if self._parent:
            self._control.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._parent.pid, signal.SIGKILL)  # With whatever a kernel's host code started.
            self._parent.wait()
            self._parent = None

    def close(self) -> None:
        self._stop_parent()
        self._stop()
        self._output.close()
        os.close(self._page_file)
