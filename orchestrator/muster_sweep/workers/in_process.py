"""Doing a worker's job in the caller's own process, with executors that stay warm from sweep to sweep."""

import pickle
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from muster import Instance
from muster.digests import Version, file_version
from muster_sweep.batches.executors import Executors
from muster_sweep.batches.records import Batch
from muster_sweep.execution.forking import environment
from muster_sweep.execution.health import Unhealthy
from muster_sweep.execution.runner import ExecutorSpec, Runner
from muster_sweep.execution.supervisor import START_UP_SECONDS, Death, ExecutorError, Supervisor
from muster_sweep.functions.assignment import listed
from muster_sweep.functions.mappings import mapped_code
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import needs_patches, patches_in_state
from muster_sweep.functions.places import Place
from muster_sweep.verdicts import Verdict
from muster_sweep.workers.dispatch import Dispatch

#: After these, the executor's memory is not to be trusted.
_HARMFUL = (Verdict.nondeterministic, Verdict.out_of_bounds, Verdict.hung, Verdict.load_error)


class WarmWorker:
    """It keeps its executors only while new ones would run the same code in the same environment."""

    def __init__(self) -> None:
        self._executors, self._lock = Executors(), threading.Lock()
        self._environment: object = None
        #: The files of the code that the executors may hold.
        self._versions: dict[str, Version | None] = {}
        #: By a pickled function's file: its caller's patches that were taken for state, and so were not sent.
        self._missed: dict[Path, set[Place]] = {}

    def run(self, dispatch: Dispatch) -> None:
        with self._lock:
            if self._environment != environment() or self._versions != _versions(self._versions):
                self.close()
            self._environment = environment()
            self._versions |= _versions(_module_files() - self._versions.keys())
            try:
                for worker in range(len(dispatch.plan.workers)):
                    self._work(dispatch, worker)
            except BaseException:  # After Ctrl-C, an executor may be in the middle of a request.
                self.close()
                raise

    def take_missed(self, instance: Instance) -> set[Place]:
        """The patches that its last sweep ran without."""
        return {place for file in _pickles([instance]) for place in self._missed.pop(file, ())}

    def _work(self, dispatch: Dispatch, worker: int) -> None:
        while taken := dispatch.take(worker, list(dispatch.waiting)):
            item, message = taken
            spec, batches, _ = pickle.loads(message)
            try:
                self._check(dispatch, worker, spec, batches)
            except Unhealthy as cause:
                dispatch.retire(worker, str(cause))
            dispatch.finish(worker, item)

    def _check(self, dispatch: Dispatch, worker: int, spec: ExecutorSpec, batches: list[Batch]) -> None:
        pickles = _pickles(instance for batch in batches for instance in batch.instances)
        if _is_stale(self._executors.supervisor(spec), pickles):
            self._executors.close()
        is_harmed = has_failed = False
        for batch in batches:
            for update in self._executors.check(batch, spec):
                while update.overturned:  # Its job is in an earlier run.
                    _, name, finding = update.overturned.pop()
                    dispatch.plan.notes.append(f"{name}, which was checked before this: {finding.message}")
                is_harmed |= any(finding.verdict in _HARMFUL for _, finding in update.findings)
                has_failed |= any(finding.verdict.failed for _, finding in update.findings)
                dispatch.receive(worker, update)
        supervisor = self._executors.supervisor(spec)
        try:
            found: dict[Path, dict[Place, bool]] = _ask(supervisor, _missed_patches, pickles)
        except (Death, ExecutorError) as error:
            dispatch.errors.append(f"the function's state could not be compared with its caller's: {error}")
            found = {}
        for file, are_arrays in found.items():
            # A caller's array excuses no failure, which may come of reading what the function never stored.
            ignored = {place for place, is_array in are_arrays.items() if is_array and has_failed}
            self._missed[file] = are_arrays.keys() - ignored
            if ignored:
                dispatch.plan.notes.append(
                    f"it ran with its own {listed(ignored)}, and not its caller's, since a call makes that; "
                    "if yours is right, assign it where the module is imported"
                )
        try:
            files = _ask(supervisor, _loaded_files)
        except (Death, ExecutorError):
            files = None
        if files is None:
            self.close()
            return
        self._versions |= _versions(files - self._versions.keys())
        if is_harmed:
            supervisor.replace_executor()

    def close(self) -> None:
        self._executors.close()
        self._versions = {}


def _ask(supervisor: Supervisor, question: Callable[..., Any], *arguments: object) -> Any:
    return supervisor.request("call", question, *arguments, seconds=lambda _: START_UP_SECONDS)


def _pickles(instances: Iterable[Instance]) -> set[Path]:
    return {step.file for instance in instances for step in instance.functions if step.is_pickled}


def _is_stale(supervisor: Supervisor, pickles: set[Path]) -> bool:
    """Whether its executor has run with other values than these functions' callers have."""
    try:
        return bool(supervisor.history and _ask(supervisor, _need_patches, pickles))
    except (Death, ExecutorError):
        return True


def _missed_patches(runner: Runner, files: set[Path]) -> dict[Path, dict[Place, bool]]:
    """This runs in an executor."""
    return {file: places for file in files if (places := patches_in_state(file.read_bytes()))}


def _need_patches(runner: Runner, files: set[Path]) -> bool:
    """This runs in an executor."""
    return any(needs_patches(file.read_bytes()) for file in files)


def _versions(files: Iterable[str]) -> dict[str, Version | None]:
    return {file: file_version(file) for file in files}


def _module_files() -> set[str]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return {file for file in files if isinstance(file, str)}


def _loaded_files(runner: Runner) -> set[str] | None:
    """This runs in an executor. None if it has a setting or a patch that the next function would inherit."""
    if runner.functions.have_changed_settings() or Patches.applied:
        return None
    return _module_files() | mapped_code()
