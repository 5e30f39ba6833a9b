"""What runs inside a sweep's xdist workers. An item's batches arrive when the item is scheduled."""

import os
import pickle
import queue
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import msgspec
import pytest
from execnet import gateway_base
from msgspec.structs import replace

from muster import MusterError
from muster.terminal import warn
from muster_sweep.batches.executors import Executors
from muster_sweep.batches.records import Batch
from muster_sweep.execution import parent
from muster_sweep.execution.health import Unhealthy
from muster_sweep.execution.portable import relocated
from muster_sweep.execution.runner import ExecutorSpec
from muster_sweep.execution.spare import WarmUp
from muster_sweep.workers import shipping
from muster_sweep.workers.options import ENVIRONMENT

#: Closing it gives a forked worker its real paths back.
_hidden_paths = ExitStack()


def serve_gateway(warm_up: WarmUp | None) -> None:
    """Turn a new fork of the template into an xdist worker, which talks on its standard input and output."""
    parent.fork_ahead(warm_up)
    os.environ.update(ENVIRONMENT)
    _hide_paths()
    pipes = gateway_base.init_popen_io(gateway_base.get_execmodel("main_thread_only"))
    gateway_base.serve(pipes, id="worker")


def _hide_paths() -> None:
    """At its start a worker sends xdist its working folder and its Python's path, which must be UTF-8.

    xdist also puts that folder on `sys.path` and in PYTHONPATH, where it does not belong.
    """
    _hidden_paths.callback(os.fchdir, os.open(os.curdir, os.O_PATH))
    os.chdir("/")
    patch = _hidden_paths.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(sys, "executable", _as_utf8(sys.executable))
    patch.setattr(sys, "path", list(sys.path))
    patch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Worker:
    """A pytest plugin."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._items, self._files = given["muster_items"], given["muster_files"]
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.executors = Executors()
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the controller's to handle.
        given["muster_work"].setcallback(self._arrive, endmarker=None)
        self._first_spec = given["muster_spec"]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        spec = pickle.loads(self._first_spec)
        parent.expect(spec and spec.backend.name)
        if spec:
            self.executors.supervisor(spec).start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """xdist replaces a worker that dies, but would leave the work of one that reports an error."""
        warn(f"a worker failed: {excinfo.exconly()}")
        os._exit(1)

    def _arrive(self, work: bytes | None) -> None:
        if work is None:  # The controller has finished, or died. The executors die with this process.
            os._exit(0)
        self._inbox.put(work)

    def take(self) -> tuple[ExecutorSpec, Sequence[Batch]]:
        spec, batches, digests = pickle.loads(self._inbox.get())
        if digests:
            try:
                paths = {path: shipping.receive(path, known, self._files) for path, known in digests.items()}
            except OSError as error:
                raise Unhealthy(f"binaries cannot be stored on its host: {error}") from None
            batches = [replace(b, instances=tuple(relocated(i, paths) for i in b.instances)) for b in batches]
        return spec, batches

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        _hidden_paths.close()
        session.items = [
            *(_Batches.from_parent(session, name=f"item-{n}", worker=self) for n in range(self._items)),
            _Pause.from_parent(session, name="pause"),
        ]
        session.config.hook.pytest_collection_finish(session=session)
        return True

    def pytest_sessionfinish(self) -> None:
        self.executors.close()


class _Pause(pytest.Item):
    def runtest(self) -> None:
        """A worker starts an item only once it has the next, so the scheduler sends this one after each."""


class _Batches(pytest.Item):
    """Results travel as they come, in reports of their own."""

    def __init__(self, *, worker: Worker, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._worker = worker

    def runtest(self) -> None:
        try:
            spec, batches = self._worker.take()
            for batch in batches:
                for update in self._worker.executors.check(batch, spec):
                    self._report(muster_update=msgspec.msgpack.encode(update))
        except Unhealthy as cause:
            self._report(muster_unhealthy=_as_utf8(str(cause)))

    def _report(self, **extra: Any) -> None:
        report = pytest.TestReport(self.nodeid, self.location, {}, "passed", None, "call", **extra)
        self.ihook.pytest_runtest_logreport(report=report)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        is_explained = isinstance(excinfo.value, MusterError | OSError)
        return _as_utf8(str(excinfo.value if is_explained else excinfo.getrepr(style="native")))
