"""Building instances: compiling their sources, and putting the files in their steps."""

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
from muster.model.rewriting import rewrite_steps
from muster.model.steps import KernelStep, LibraryStep, Source

#: Called with the number of sources compiled so far, and their total.
ProgressCallback = Callable[[int, int], None]


class _Unit(Struct, frozen=True):
    """A translation unit, and what it is compiled for."""

    source: Source
    target: str
    is_library: bool
    #: The targets of the devices that a virtual architecture is compiled for.
    devices: tuple[str, ...]


def is_portable(instance: Instance) -> bool:
    """Whether an instance has sources for a virtual architecture, which also compile for later ones."""
    return any(unit.target.startswith("compute_") for unit in _units(instance, ()))


def _present_targets(instance: Instance, devices: Devices) -> list[str]:
    if is_portable(instance):
        with suppress(Unavailable):
            return [device.target for device in devices.running(instance)]
    return []


def build_all(
    instances: Iterable[Instance], devices: Devices, progress: ProgressCallback = lambda done, total: None
) -> list[Instance | MusterError]:
    """Each instance with files in place of its sources, or the reason that it could not be built."""
    return build_for(((i, _present_targets(i, devices)) for i in instances), devices, progress)


def build_for(
    wanted: Iterable[tuple[Instance, Iterable[str]]],
    devices: Devices,
    progress: ProgressCallback = lambda done, total: None,
) -> list[Instance | MusterError]:
    """As `build_all`, given the targets of the devices that are to run each instance, here or elsewhere."""
    requests = [(instance, tuple(sorted({t.rstrip("af") for t in targets}))) for instance, targets in wanted]

    @cache
    def compiler_of(target: str, is_library: bool, targets: tuple[str, ...]) -> Compiler | Unavailable:
        try:
            compiler = devices.backend_for(target).compiler(target)
            compiler = compiler.for_libraries() if is_library else compiler
            return compiler.for_devices(targets) if targets else compiler
        except Unavailable as error:
            return error

    results: dict[_Unit, str | MusterError] = {}
    pending: list[tuple[_Unit, Compiler]] = []
    snapshot = Snapshot()
    for unit in dict.fromkeys(unit for pair in requests for unit in _units(*pair)):
        if isinstance(compiler := compiler_of(unit.target, unit.is_library, unit.devices), Unavailable):
            results[unit] = compiler
        elif path := find_cached(unit.source, compiler, snapshot):
            results[unit] = str(path)
        else:
            pending.append((unit, compiler))

    def compile_one(unit: _Unit, compiler: Compiler) -> None:
        try:
            results[unit] = str(compile_cached(unit.source, compiler))
        except BuildError as error:
            results[unit] = error

    if pending:
        from concurrent.futures import ThreadPoolExecutor

        progress(0, len(pending))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for done, _ in enumerate(pool.map(lambda pair: compile_one(*pair), pending), 1):
                progress(done, len(pending))

    def built(instance: Instance, targets: tuple[str, ...]) -> Instance | MusterError:
        outcomes = [results[unit] for unit in _units(instance, targets)]
        if errors := [outcome for outcome in outcomes if isinstance(outcome, MusterError)]:
            return errors[0]
        return _with_files(instance, targets, lambda unit: str(results[unit])) if outcomes else instance

    return [built(*pair) for pair in requests]


def _unit_of(instance: Instance, step: Step, targets: tuple[str, ...]) -> _Unit | None:
    if isinstance(step, KernelStep | LibraryStep) and isinstance(step.binary, Source):
        devices = targets if instance.target.startswith("compute_") else ()
        return _Unit(step.binary, instance.target, isinstance(step, LibraryStep), devices)
    return None


def _units(instance: Instance, targets: tuple[str, ...]) -> list[_Unit]:
    units = []
    for step in instance.steps:
        if isinstance(step, InstanceStep) and step.callee:
            units += _units(step.callee, targets)
        elif unit := _unit_of(instance, step, targets):
            units.append(unit)
    return units


def _with_files(instance: Instance, targets: tuple[str, ...], file_of: Callable[[_Unit], str]) -> Instance:
    def with_file(owner: Instance, index: int, step: Step) -> Step:
        unit = _unit_of(owner, step, targets)
        return replace(step, binary=file_of(unit)) if unit else step

    def built_target(owner: Instance) -> str:
        """If it was built for one architecture alone, that is its target, with any suffix `a` or `f`."""
        if len(targets) == 1 and owner.target.startswith("compute_") and is_portable(owner):
            return targets[0] + owner.target.removeprefix("compute_").lstrip("0123456789")
        return owner.target

    return rewrite_steps(instance, with_file, built_target)
