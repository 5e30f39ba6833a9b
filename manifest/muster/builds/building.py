"""Compiling sources into the cache."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from muster.builds.compiled import compile_cached, find_cached
from muster.builds.dependencies import Snapshot
from muster.devices.backend import Compiler
from muster.devices.inventory import Devices
from muster.errors import BuildError, MusterError, Unavailable
from muster.model.instance import Instance, InstanceStep, Step
from muster.model.steps import KernelStep, LibraryStep, Source

#: Called with the number of sources compiled so far, and their total.
Progress = Callable[[int, int], None]


class _Job(Struct, frozen=True):
    source: Source
    target: str
    is_library: bool
    #: The targets of the devices that a virtual architecture is compiled for.
    devices: tuple[str, ...]


def is_portable(instance: Instance) -> bool:
    """Whether an instance has sources for a virtual architecture, which build for later ones."""
    return any(job.target.startswith("compute_") for job in _jobs(instance, ()))


def _present_targets(instance: Instance, devices: Devices) -> list[str]:
    if is_portable(instance):
        with suppress(Unavailable):
            return [device.target for device in devices.running(instance)]
    return []


def build_all(
    instances: Iterable[Instance], devices: Devices, progress: Progress = lambda done, total: None
) -> list[Instance | MusterError]:
    """Each instance with files in place of its sources, or the reason that it could not be built."""
    return build_for(((i, _present_targets(i, devices)) for i in instances), devices, progress)


def build_for(
    wanted: Iterable[tuple[Instance, Iterable[str]]],
    devices: Devices,
    progress: Progress = lambda done, total: None,
) -> list[Instance | MusterError]:
    """As `build_all`, given the targets of the devices that are to run each instance, here or elsewhere."""
    placed = [(instance, tuple(sorted({t.rstrip("af") for t in targets}))) for instance, targets in wanted]

    @cache
    def compiler_of(target: str, is_library: bool, targets: tuple[str, ...]) -> Compiler | Unavailable:
        try:
            compiler = devices.backend_for(target).compiler(target)
            compiler = compiler.for_libraries() if is_library else compiler
            return compiler.for_devices(targets) if targets else compiler
        except Unavailable as error:
            return error

    results: dict[_Job, str | MusterError] = {}
    pending: list[tuple[_Job, Compiler]] = []
    snapshot = Snapshot()
    for job in dict.fromkeys(job for pair in placed for job in _jobs(*pair)):
        if isinstance(compiler := compiler_of(job.target, job.is_library, job.devices), Unavailable):
            results[job] = compiler
        elif path := find_cached(job.source, compiler, snapshot):
            results[job] = str(path)
        else:
            pending.append((job, compiler))

    def compile_one(job: _Job, compiler: Compiler) -> None:
        try:
            results[job] = str(compile_cached(job.source, compiler))
        except BuildError as error:
            results[job] = error

    if pending:
        from concurrent.futures import ThreadPoolExecutor

        progress(0, len(pending))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for done, _ in enumerate(pool.map(lambda pair: compile_one(*pair), pending), 1):
                progress(done, len(pending))

    def built(instance: Instance, targets: tuple[str, ...]) -> Instance | MusterError:
        outcomes = [results[job] for job in _jobs(instance, targets)]
        if errors := [outcome for outcome in outcomes if isinstance(outcome, MusterError)]:
            return errors[0]
        return _with_files(instance, targets, lambda job: str(results[job])) if outcomes else instance

    return [built(*pair) for pair in placed]


def _job(instance: Instance, step: Step, targets: tuple[str, ...]) -> _Job | None:
    if isinstance(step, KernelStep | LibraryStep) and isinstance(step.binary, Source):
        devices = targets if instance.target.startswith("compute_") else ()
        return _Job(step.binary, instance.target, isinstance(step, LibraryStep), devices)
    return None


def _jobs(instance: Instance, targets: tuple[str, ...]) -> list[_Job]:
    jobs = []
    for step in instance.launch:
        if isinstance(step, InstanceStep) and step.callee:
            jobs += _jobs(step.callee, targets)
        elif job := _job(instance, step, targets):
            jobs.append(job)
    return jobs


def _with_files(instance: Instance, targets: tuple[str, ...], file_of: Callable[[_Job], str]) -> Instance:
    def rebuilt(step: Step) -> Step:
        if isinstance(step, InstanceStep) and step.callee:
            return replace(step, callee=_with_files(step.callee, targets, file_of))
        return replace(step, binary=file_of(job)) if (job := _job(instance, step, targets)) else step

    target = instance.target
    if len(targets) == 1 and target.startswith("compute_") and is_portable(instance):
        # It now has machine code for one architecture alone. A suffix, `a` or `f`, stays.
        target = targets[0] + target.removeprefix("compute_").lstrip("0123456789")
    return replace(instance, target=target, launch=tuple(map(rebuilt, instance.launch)))
