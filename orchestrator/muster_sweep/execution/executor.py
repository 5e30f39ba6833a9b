"""The executor: a disposable process in which kernels run."""

import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from muster import DeviceFault, Instance, Manifest, MusterError
from muster.launch.shared_objects import SharedObject, have_variables_changed
from muster_sweep.execution import seccomp
from muster_sweep.execution.opening import send_listener
from muster_sweep.execution.outcomes import Outcome, Trial
from muster_sweep.execution.portable import python_plugins, with_functions
from muster_sweep.execution.progress import Phase, ProgressPage
from muster_sweep.execution.residue import Heap
from muster_sweep.execution.runner import Runner

#: Each copy of a static CUDA runtime takes some of a process's 1,024 thread keys.
_MOST_KEPT_LIBRARIES = 150


class _Service:
    """The requests that a supervisor makes."""

    def __init__(self, page: ProgressPage, heap: Heap) -> None:
        self._page, self._heap = page, heap
        self._manifests: dict[str, Manifest] = {}

    def open(self, spec: Any) -> None:
        self._page.enter(Phase.loading)  # So that a driver that hangs is timed out.
        self._runner = Runner(spec, self._page)
        self._page.enter(Phase.own)
        self.supports, self.set_up = self._runner.supports, self._runner.set_up

    def load(self, instances: Sequence[Instance]) -> bool:
        """False if a new executor should take them, since this one holds what it cannot unload."""
        if self._runner.lasting or have_variables_changed():
            return False
        whole = [with_functions(instance, self._manifests) for instance in instances]
        self._page.enter(Phase.loading)  # Unloading runs a library's own code.
        self._runner.load(whole)
        self._page.enter(Phase.own)
        # A Python step's libraries make the heap too large to walk after every chunk.
        self._walks_heap = instances[0].target == "host" and not python_plugins(instances)
        return SharedObject.kept <= _MOST_KEPT_LIBRARIES

    def run(self, trials: Sequence[Trial]) -> dict[int, Outcome]:
        outcomes = self._runner.run(trials)
        self._runner.give_back()
        if self._walks_heap and self._heap.is_corrupted():
            raise DeviceFault("it corrupted the heap, as a write past the end of an allocation does")
        return outcomes

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(self._runner, *arguments)
        self._runner.give_back()
        return result


def serve(connection: Connection, page: ProgressPage, heap: Heap) -> None:
    service = _Service(page, heap)
    while True:
        try:
            request, arguments = connection.recv()
        except EOFError:
            return
        if request == "watch":
            send_listener(connection)
            continue
        if request == "trace":
            connection.send(seccomp.install_for_tracer())
            continue
        try:
            connection.send(("result", getattr(service, request)(*arguments)))
        except DeviceFault as fault:
            connection.send(("fault", str(fault)))
            return
        except Exception as error:
            page.enter(Phase.own)
            connection.send(
                ("error", str(error) if isinstance(error, MusterError) else traceback.format_exc())
            )
            return
