"""Writing built instances out as an ordinary pack."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from muster.builds.building import build_all
from muster.catalogue.plugins import Plugins
from muster.devices.inventory import Devices
from muster.errors import MusterError
from muster.files.fields import several
from muster.model.instance import Instance, InstanceStep
from muster.model.steps import Binary, CallStep, FunctionStep, KernelStep, LibraryStep
from muster.packs import reader
from muster.packs.records import pack_entry


def write_pack(instances: Iterable[Instance], folder: Path) -> Path:
    """Write built instances, and those that they launch, as `folder/pack.json` beside their binaries."""
    members: dict[str, Instance] = {}
    for instance in instances:
        callees = [s.callee for s in instance.all_steps() if isinstance(s, InstanceStep) and s.callee]
        for member in (instance, *callees):
            if any(isinstance(step, CallStep | FunctionStep) for step in member.steps):
                raise MusterError(f"{member.name} has a Python step, which a built pack cannot hold")
            if (earlier := members.setdefault(member.name, member)).pack != member.pack:
                raise MusterError(
                    f"{earlier.origin} and {member.origin} both have {member.name!r}; build them apart"
                )
            if earlier is not member and earlier.id != member.id:
                raise MusterError(f"two different instances are called {member.name!r}; rename one")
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
        entry = pack_entry(member)
        for step, step_entry in zip(member.steps, entry["prepare"] + entry["launch"], strict=True):
            if isinstance(step, InstanceStep) and step.callee:
                step_entry["instance"] = step.callee.name
            elif isinstance(step, KernelStep | LibraryStep):
                step_entry["module" if isinstance(step, KernelStep) else "library"] = copy(step.binary)
        lines.append(json.dumps(entry))
    packs = sorted({member.pack for member in members.values()})
    # Every failure prints the pack's name, so that of many packs is the folder's.
    name = json.dumps(("+".join(packs) if len(packs) <= 4 else folder.resolve().name) or "built")
    body = ",\n".join(lines)
    file.write_text(
        f'{{"muster": {reader.VERSION}, "name": {name}, "instances": [\n{body}\n]}}\n', encoding="utf-8"
    )
    return file


def build(
    instances: Instance | Iterable[Instance], folder: str | os.PathLike[str] | None = None
) -> Path | None:
    """Compile instances' sources into the cache. Given a folder, write a pack there and return its file."""
    built = []
    for result in build_all(several(instances), Devices(Plugins().backends.values())):
        if isinstance(result, MusterError):
            raise result
        built.append(result)
    return None if folder is None else write_pack(built, Path(folder))
