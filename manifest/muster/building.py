"""Compiling sources into the cache, and writing built instances out as an ordinary pack."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from muster import packs
from muster.backend import Compiler
from muster.build_cache import compile_cached, find_cached
from muster.dependencies import Snapshot
from muster.devices import Devices
from muster.errors import BuildError, MusterError, Unavailable
from muster.fields import several
from muster.instance import Instance
from muster.records import pack_entry
from muster.steps import Binary, CallStep, InstanceStep, KernelStep, LibraryStep, Source, Step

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


def write_pack(instances: Iterable[Instance], folder: Path) -> Path:
    """Write built instances, and those that they launch, as `folder/pack.json` beside their binaries."""
    import json
    import shutil

    members: dict[str, Instance] = {}
    for instance in instances:
        callees = [s.callee for s in instance.all_steps() if isinstance(s, InstanceStep) and s.callee]
        for member in (instance, *callees):
            if any(isinstance(step, CallStep) for step in member.launch):
                raise MusterError(f"{member.name} has a Python step, which a pack cannot hold")
            if (rival := members.setdefault(member.name, member)).pack != member.pack:
                raise MusterError(
                    f"{rival.origin} and {member.origin} both have {member.name!r}; build them apart"
                )
    file = folder / "pack.json"
    if file.exists() and any(Path(member.file) == file.absolute() for member in members.values()):
        raise MusterError(f"{file} is being read; build into another folder")
    folder.mkdir(parents=True, exist_ok=True)
    copies: dict[Binary, str] = {}
    taken: set[str] = set()

    def copy(binary: Binary) -> str:
        assert isinstance(binary, str)
        if binary not in copies:
            name = Path(binary).name
            copies[binary] = name = f"{len(copies)}-{name}" if name in taken else name
            taken.add(name)
            if (folder / name).resolve() != Path(binary).resolve():
                shutil.copyfile(binary, folder / name)
        return copies[binary]

    lines = []
    for member in members.values():
        entry = pack_entry(member, copy)
        for step, step_entry in zip(member.launch, entry["launch"], strict=True):
            if isinstance(step, InstanceStep) and step.callee:
                step_entry["instance"] = step.callee.name
        lines.append(json.dumps(entry))
    name = json.dumps("+".join(sorted({member.pack for member in members.values()})) or "built")
    body = ",\n".join(lines)
    file.write_text(
        f'{{"muster": {packs.VERSION}, "name": {name}, "instances": [\n{body}\n]}}\n', encoding="utf-8"
    )
    return file


def build(
    instances: Instance | Iterable[Instance], folder: str | os.PathLike[str] | None = None
) -> Path | None:
    """Compile instances' sources into the cache. Given a folder, write a pack there and return its file."""
    from muster.plugins import Plugins

    built = []
    for result in build_all(several(instances), Devices(Plugins().backends.values())):
        if isinstance(result, MusterError):
            raise result
        built.append(result)
    return None if folder is None else write_pack(built, Path(folder))
