"""Starting executors, watching them, and finding which launch killed one."""

import contextlib
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from muster import Instance, MusterError
from muster_sweep.execution import isolation, progress
from muster_sweep.execution.forking import socket_pair
from muster_sweep.execution.opening import OpenWatcher
from muster_sweep.execution.parent import Parent, log_file
from muster_sweep.execution.portable import python_plugins
from muster_sweep.execution.prints import Prints
from muster_sweep.execution.progress import Phase, ProgressPage
from muster_sweep.execution.runner import ExecutorSpec
from muster_sweep.verdicts import Verdict

#: Seconds for loading a module, or for an instance's first call. Either may compile or import code.
START_UP_SECONDS = 120.0
#: A slow start of native code on the host looks just like a hang, so it gets only this many timeouts.
_FIRST_CALL_TIMEOUTS = 12
#: An executor that is stuck in the driver of a lost device does not end, even when it is killed.
_EXIT_SECONDS = 60.0
#: What only looks like the start of an answer, as a stray write to the socket does, gets this long to end.
_ANSWER_SECONDS = 10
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
        #: The trials that may have done it, the likeliest first. There are none if no kernel was running.
        self.suspects = suspects
        #: False if it was killed from outside.
        self.is_certain = is_certain


class Supervisor:
    """Owns one executor at a time for one device. A new one is given the current batch before any request."""

    def __init__(self, spec: ExecutorSpec, watcher: OpenWatcher | None = None) -> None:
        self.spec, self.watcher = spec, watcher
        self._page_file = progress.create_file()
        self._page = ProgressPage(self._page_file)
        self._output = log_file()
        self._prints = Prints(self._output.fileno())
        self._parent: Parent | None = None
        self._connection: Connection | None = None
        self._instances: Sequence[Instance] = ()
        self._is_loaded = False
        self._child: int | None = None
        self._claims: isolation.Claims = {}
        #: The plugins whose Python steps this executor has loaded, and those whose imports its parent holds.
        self._loaded_plugins: set[str] = set()
        self._preloaded_plugins: set[str] = set()
        #: Each executor imports these packages itself, since they start threads or open a device.
        self._unsafe_packages: set[str] = set()
        #: The chunks that the present executor has run, or the last one did. Clients add to this.
        self.history: list[Any] = []
        #: A copy that outlasts the executor. A client that kept it would keep every earlier client alive.
        self.last_history: tuple[Any, ...] = ()
        #: The trials of the last request whose first call took longer than a launch may.
        self.slow_starts: set[int] = set()

    def load(self, instances: Sequence[Instance]) -> None:
        """Have later requests be about these instances, which must be able to share an executor."""
        if instances is not self._instances:
            self._instances, self._is_loaded = instances, False

    @property
    def last_trial(self) -> int:
        """The trial that the executor had reached when it last answered or died."""
        return self._page.trial

    def request(self, name: str, *arguments: Any, seconds: Callable[[int], float]) -> Any:
        """Raises Death. `seconds` gives the time that each launch of a trial may take.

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
                if self._admit():
                    self._is_loaded = self._exchange("load", (self._instances,), lambda _: START_UP_SECONDS)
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
        self._loaded_plugins |= python_plugins(self._instances)
        if self.watcher and self._connection and self._child:
            self.watcher.begin(self._instances, self._connection, self._child, self._page)
        return True

    def start(self) -> None:
        """Have an executor open the device, unless there is one. This does not wait for it."""
        if self._connection:
            return
        parent = self._choose_parent()
        self._page.reset()
        self._is_loaded, self._claims, self.history = False, {}, []
        ours, theirs = socket_pair(socket.SOCK_STREAM)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _ANSWER_SECONDS, 0))
        self._connection = Connection(ours.detach())
        with theirs, contextlib.suppress(OSError):
            parent.fork(theirs, self._unsafe_packages)
            self._connection.send(("open", (self.spec,)))

    def _choose_parent(self) -> Parent:
        """What a Python step has imported stays out of new executors for other plugins' instances.

        An import may be what broke those instances, and only an executor without it can show that.
        """
        plugins = python_plugins(self._instances)
        if not self._preloaded_plugins <= plugins:
            self._stop_parent()
        if not self._parent:
            self._parent, self._preloaded_plugins = Parent(self._page_file, self._output), set()
        elif self._loaded_plugins <= plugins:
            self._preloaded_plugins |= self._loaded_plugins
        else:
            self._parent.forget_imports()
        self._loaded_plugins = set()
        return self._parent

    def _await_opening(self) -> None:
        parent = self._parent
        self._child = self._receive_from_parent()
        if parent and parent.importing:  # It did not survive that import, so start a new parent without it.
            self._unsafe_packages.add(parent.importing)
            self._stop()
            self.start()
            self._child = self._receive_from_parent()
        if self._child is None:
            self._stop()
            raise Death(
                Verdict.crashed, f"the executor did not start{self._last_output()}", [], is_certain=False
            )
        self._answer(lambda _: START_UP_SECONDS)

    def replace_executor(self) -> None:
        """Have the next request go to a new executor."""
        self._stop()

    def _receive_from_parent(self) -> int | None:
        """The next process id or exit status from the executors' parent, or None if the parent is gone."""
        number = self._parent.receive(START_UP_SECONDS) if self._parent else None
        if number is None:
            self._stop_parent()
        return number

    def _exchange(self, name: str, arguments: tuple[Any, ...], seconds: Callable[[int], float]) -> Any:
        assert self._connection
        self._output.truncate(0)
        self.slow_starts = set()
        with contextlib.suppress(OSError):
            self._connection.send((name, arguments))
        answer = self._answer(seconds)
        self._prints.pass_on(self._instances)
        return answer

    def _answer(self, seconds: Callable[[int], float]) -> Any:
        connection, parent = self._connection, self._parent
        assert connection and parent
        kind, value = "silence", ""
        with contextlib.suppress(EOFError, OSError):
            if connection in self._watch([connection, parent.control], seconds):
                kind, value = connection.recv()
        if kind == "result":
            return value
        if kind == "silence":
            wait([parent.control], 1.0)  # Let it finish dying, so that the cause is its own.
        status = self._stop()
        if kind == "error":
            raise ExecutorError(f"the executor on {self.spec.device} failed: {value}")
        raise self._death(value if kind == "fault" else None, status)

    def _watch(self, sources: list[Any], seconds: Callable[[int], float]) -> list[Any]:
        """Wait for an answer or a death. Time is added up tick by tick, so that Ctrl-Z causes no timeout."""
        page, waited, last_seen = self._page, 0.0, None
        while True:
            before = time.monotonic()
            listeners = [self.watcher.listener.fileno()] if self.watcher and self.watcher.listener else []
            ready = wait([*sources, *listeners], _TICK)
            if answered := [source for source in ready if source in sources]:
                return answered
            if ready and self.watcher:
                self.watcher.answer(page)
            phase, unfinished = page.phase, page.unfinished_trial
            trial = page.trial if unfinished is None else unfinished
            seen, is_in_own_code = (page.finished, trial), unfinished is None and phase is Phase.own
            if seen != last_seen or is_in_own_code:
                waited, last_seen = 0.0, seen
                continue
            waited += min(time.monotonic() - before, 4 * _TICK)
            limit = seconds(trial)
            if trial == page.trial and phase in (Phase.loading, Phase.warming) and waited > limit:
                start_up = START_UP_SECONDS
                if phase is Phase.warming and self.spec.device.target == "host":
                    self.slow_starts.add(trial)
                    if not python_plugins(self._instances):
                        start_up = min(start_up, limit * _FIRST_CALL_TIMEOUTS)
                limit = max(limit, start_up)
            if waited > limit:
                self._stop()
                verdict = (
                    Verdict.load_error if phase is Phase.loading and unfinished is None else Verdict.hung
                )
                raise Death(verdict, f"it did not finish within {limit:g} s", [trial])

    def _death(self, fault: str | None, status: int | None) -> Death:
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
            if not wait([self._parent.control], 0):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._child, signal.SIGKILL)
            if wait([self._parent.control], _EXIT_SECONDS):
                status = self._receive_from_parent()
            else:
                self._stop_parent()
        self._connection.close()
        self._connection = self._child = None
        if self.watcher:
            self.watcher.end()
        return status

    def _stop_parent(self) -> None:
        if self._parent:
            self._parent.close()
            self._parent = None

    def close(self) -> None:
        self._stop_parent()
        self._stop()
        self._output.close()
        os.close(self._page_file)
