"""Fanning a plan's batches out over pytest-xdist workers."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pytest

from muster_sweep.execution.batches import Update
from muster_sweep.runs.plan import Plan

#: Every worker collects every item, at about 2 ms each.
MAX_ITEMS = 2000
#: How often a batch is given to another worker after its own was killed.
_RETRIES = 3
#: What a sweep needs none of. A user's own pytest settings and plugins are kept out too.
_UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "legacypath", "logging", "pastebin"),
    *("stepwise", "terminal", "threadexception", "tmpdir", "unittest", "unraisableexception", "warnings"),
)
_ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


class _Controller:
    def __init__(self, plan: Plan, receive: Callable[[Update], None]) -> None:
        count = min(len(plan.assignments), MAX_ITEMS)
        self._items = [pickle.dumps(plan.assignments[start::count]) for start in range(count)]
        self._receive = receive
        self._decoder = msgspec.msgpack.Decoder(Update)
        self._crashes: Counter[str] = Counter()
        self.errors: list[str] = []
        self.raised: BaseException | None = None

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(muster_plan=self._items, muster_controller=os.getpid())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if payload := getattr(report, "muster_update", None):
            self._receive(self._decoder.decode(payload))
        elif report.failed:
            self.errors.append(report.longreprtext)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        self._crashes[crashitem] += 1
        if self._crashes[crashitem] <= _RETRIES:
            report.outcome = "skipped"
            sched.mark_test_pending(crashitem)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self.raised = excinfo.value
        return True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.raised = excinfo.value


@contextmanager
def _environment() -> Iterator[None]:
    saved = {name: os.environ.get(name) for name in _ENVIRONMENT}
    os.environ.update(_ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def fan_out(plan: Plan, receive: Callable[[Update], None]) -> list[str]:
    """Run the plan, passing on results as they arrive. Return the errors that are no instance's."""
    controller = _Controller(plan, receive)
    with tempfile.TemporaryDirectory(prefix="muster-") as empty, _environment():
        arguments = [
            *(empty, "--rootdir", empty, "-c", os.devnull, "--noconftest", "--assert=plain", "--capture=no"),
            *("-p", "xdist.plugin", "-p", "muster_sweep.runs.worker"),
            *(word for name in _UNUSED_PLUGINS for word in ("-p", f"no:{name}")),
            *("-n", str(plan.workers), "--dist=load", "--maxschedchunk=1"),
        ]
        status = pytest.main(arguments, plugins=[controller])
    if controller.raised:
        raise controller.raised
    return controller.errors or ([f"pytest ended with status {status}"] if status else [])
