"""Fanning a plan's items out over pytest-xdist workers."""

import pickle
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import execnet
import msgspec
import pytest

from muster_sweep.batches.records import Update
from muster_sweep.workers import options, plugin
from muster_sweep.workers.dispatch import Dispatch
from muster_sweep.workers.gateways import Gateways
from muster_sweep.workers.scheduling import DeviceScheduling, worker_of
from muster_sweep.workers.template import Template, sigint_blocked

#: How often a worker that did not start is started again, though its host answers.
_RESTARTS = 3


class _WorkersDoNotStart(Exception):
    """A host's workers die as they start, so xdist must stop replacing them."""


class _Stopped(Exception):
    """A failure ends the sweep. xdist's own way to stop would wait for every worker's item."""


class _Controller:
    def __init__(self, dispatch: Dispatch, workers: list[int], template: Template) -> None:
        self._dispatch, self._workers, self._template = dispatch, workers, template
        self._decoder = msgspec.msgpack.Decoder(Update)
        self._channels: dict[Any, Any] = {}
        self._started: set[Any] = set()
        self._failed_starts: Counter[int] = Counter()
        self.raised: BaseException | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        with sigint_blocked():
            return (yield)

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: list[Any]) -> None:
        """Given ssh gateways as options, xdist would copy pytest to their hosts, which have their own."""
        session: Any = config.pluginmanager.get_plugin("dsession")
        session.nodemanager.group = gateways = Gateways(self._template)
        for index, worker in enumerate(self._workers):
            host = self._dispatch.plan.workers[worker][0].host
            spec = execnet.XSpec(f"execmodel=main_thread_only//{host.gateway}//worker={worker}")
            gateways.allocate_id(spec)
            if spec.ssh:
                spec.env |= options.ENVIRONMENT
            specs[index] = spec

    def pytest_configure_node(self, node: Any) -> None:
        dispatch = self._dispatch
        self._channels[node] = work = node.gateway.newchannel()
        dispatch.sender.serve(files := node.gateway.newchannel())
        devices = dispatch.usable(dispatch.plan.workers[worker_of(node)])
        node.workerinput.update(
            mainargv=["muster"],  # xdist cannot send an argument that is not UTF-8.
            muster_items=len(dispatch.items),
            muster_spec=pickle.dumps(dispatch.plan.specs[devices[0]] if devices else None),
            muster_work=work,
            muster_files=files,
        )

    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> DeviceScheduling:
        return DeviceScheduling(config, self._dispatch, lambda node, work: self._channels[node].send(work))

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._started.add(node)
        del self._failed_starts[worker_of(node)]

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and node not in self._started:
            worker = worker_of(node)
            self._failed_starts[worker] += 1
            if self._failed_starts[worker] > _RESTARTS:
                cause = str(error).strip().rpartition("\n")[2]
                self._dispatch.lose(
                    self._dispatch.plan.workers[worker][0].host, f"cannot start workers: {cause}"
                )
                raise _WorkersDoNotStart

    def pytest_runtest_logreport(self, report: Any) -> None:
        if update := getattr(report, "muster_update", None):
            self._dispatch.receive(worker_of(report.node), self._decoder.decode(update))
            if self._dispatch.is_stopped:
                raise _Stopped
        elif cause := getattr(report, "muster_unhealthy", None):
            self._dispatch.retire(worker_of(report.node), cause)
        elif report.failed:
            self._dispatch.errors.append(str(report.longrepr))

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        if self._dispatch.may_retry(sched.collection.index(crashitem)):
            report.outcome = "skipped"
            sched.mark_test_pending(crashitem)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self.raised = excinfo.value
        return True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.raised = excinfo.value

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """A worker exits as soon as its channel closes, whatever it is doing."""
        while self._channels:
            with suppress(OSError):
                self._channels.popitem()[1].close()


@contextmanager
def _environment() -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in options.ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


def _run_pytest(dispatch: Dispatch, template: Template) -> BaseException | None:
    workers = [number for number, devices in enumerate(dispatch.plan.workers) if dispatch.usable(devices)]
    controller = _Controller(dispatch, workers, template)
    arguments = [
        *options.OPTIONS,
        *(f"--tx={len(workers)}*popen", "--dist=load", f"--max-worker-restart={16 * len(workers)}"),
    ]
    try:
        with _environment():
            # Workers need the `-p` option. Here, the module spares pytest a search of all entry points.
            pytest.main(arguments, plugins=[plugin, controller])
    finally:
        controller.pytest_sessionfinish()
    return controller.raised


def fan_out(dispatch: Dispatch, template: Template) -> None:
    """xdist gives up if it cannot replace a worker. It is then restarted on the hosts that still answer."""
    restarts = 0
    template.refresh()
    while dispatch.has_work and (raised := _run_pytest(dispatch, template)):
        if isinstance(raised, _WorkersDoNotStart | _Stopped):
            continue
        if not isinstance(raised, execnet.HostNotFound | EOFError | OSError):
            raise raised
        if not dispatch.drop_silent_hosts():
            restarts += 1
        if restarts > _RESTARTS:
            dispatch.errors.append(f"workers cannot be started: {type(raised).__name__}: {raised}")
            return
    if dispatch.has_work:
        dispatch.errors.append("the sweep stopped because its workers kept dying; add --resume")
