"""Compiling sources into the cache, and writing built instances out as an ordinary pack."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from muster import packs
from muster.backend import Compiler
from muster.cache import cache_folder
from muster.devices import Devices
from muster.digests import source_digest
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


def cached_path(source: Source, compiler: Compiler) -> Path:
    key = hashlib.sha256(f"{source_digest(source)} {compiler.identity}".encode()).hexdigest()[:24]
    return cache_folder() / "build" / f"{Path(source.path).stem}-{key}{compiler.suffix}"


def compile_cached(source: Source, compiler: Compiler) -> Path:
    """Compile unless the cache has the result. A file appears there only whole, and one process builds it."""
    path = cached_path(source, compiler)
    if not path.exists():
        import glob

        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                for abandoned in path.parent.glob(f"{glob.escape(path.stem)}.*.partial"):
                    abandoned.unlink(missing_ok=True)
                # A killed build's compiler may still be writing, so no two builds share a name.
                partial = path.with_suffix(f".{os.getpid()}.partial")
                try:
                    compiler.compile(source, partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
    return path


def is_portable(instance: Instance) -> bool:
    """Whether an instance is all library sources for a virtual architecture, which build for later ones."""
    return instance.target.startswith("compute_") and all(
        isinstance(step, LibraryStep) and isinstance(step.binary, Source) for step in instance.launch
    )


def specialised(instance: Instance, targets: Iterable[str]) -> Instance:
    """A portable instance for the one target that is to run it, which spares the driver compiling PTX."""
    plain = {target.rstrip("af") for target in targets}
    return replace(instance, target=plain.pop()) if len(plain) == 1 else instance


def _for_present_devices(instance: Instance, devices: Devices) -> Instance:
    if is_portable(instance):
        with suppress(Unavailable):
            return specialised(instance, (device.target for device in devices.running(instance)))
    return instance


def build_all(
    instances: Iterable[Instance], devices: Devices, progress: Progress = lambda done, total: None
) -> list[Instance | MusterError]:
    """Each instance with files in place of its sources, or the reason that it could not be built."""
    instances = [_for_present_devices(instance, devices) for instance in instances]

    @cache
    def compiler_of(target: str, is_library: bool) -> Compiler | Unavailable:
        try:
            compiler = devices.backend_for(target).compiler(target)
            return compiler.for_libraries() if is_library else compiler
        except Unavailable as error:
            return error

    results: dict[_Job, str | MusterError] = {}
    pending: list[tuple[_Job, Compiler]] = []
    for job in dict.fromkeys(job for instance in instances for job in _jobs(instance)):
        if isinstance(compiler := compiler_of(job.target, job.is_library), Unavailable):
            results[job] = compiler
            continue
        results[job] = str(path := cached_path(job.source, compiler))
        if not path.exists():
            pending.append((job, compiler))

    def compile_one(job: _Job, compiler: Compiler) -> None:
        try:
            compile_cached(job.source, compiler)
        except BuildError as error:
            results[job] = error

    if pending:
        from concurrent.futures import ThreadPoolExecutor

        progress(0, len(pending))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for done, _ in enumerate(pool.map(lambda pair: compile_one(*pair), pending), 1):
                progress(done, len(pending))

    def built(instance: Instance) -> Instance | MusterError:
        outcomes = [results[job] for job in _jobs(instance)]
        if errors := [outcome for outcome in outcomes if isinstance(outcome, MusterError)]:
            return errors[0]
        return _with_files(instance, lambda job: str(results[job])) if outcomes else instance

    return list(map(built, instances))


def _job(instance: Instance, step: Step) -> _Job | None:
    if isinstance(step, KernelStep | LibraryStep) and isinstance(step.binary, Source):
        return _Job(step.binary, instance.target, isinstance(step, LibraryStep))
    return None


def _jobs(instance: Instance) -> list[_Job]:
    jobs = []
    for step in instance.launch:
        if isinstance(step, InstanceStep) and step.callee:
            jobs += _jobs(step.callee)
        elif job := _job(instance, step):
            jobs.append(job)
    return jobs


def _with_files(instance: Instance, file_of: Callable[[_Job], str]) -> Instance:
    def rebuilt(step: Step) -> Step:
        if isinstance(step, InstanceStep) and step.callee:
            return replace(step, callee=_with_files(step.callee, file_of))
        return replace(step, binary=file_of(job)) if (job := _job(instance, step)) else step

    return replace(instance, launch=tuple(map(rebuilt, instance.launch)))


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
