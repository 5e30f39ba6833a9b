"""`muster build`."""

import argparse
import re
from pathlib import Path

from msgspec.structs import replace

from muster import building
from muster.backend import Device
from muster.cli import options
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.devices import Devices
from muster.errors import Unavailable
from muster.instance import Instance
from muster.manifest import Manifest
from muster.query import Query
from muster.terminal import Status, counted, printable, warn


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write a pack there; else only fill the cache"
    )
    options.add_filters(parser)


def _has_device(instance: Instance, devices: Devices) -> bool:
    try:
        return bool(devices.running(instance))
    except Unavailable:
        return False


def _for_targets(manifest: Manifest, query: Query) -> list[Instance]:
    """The instances of the targets, and the portable ones that a named target can run."""
    found = {(i.pack, i.name): i for i in options.selected(manifest, query)}
    named = [target for target in query.targets() if re.fullmatch(r"sm_\d+[af]?", target)]
    for instance in options.selected(manifest, replace(query, target="compute_*")) if named else ():
        if building.is_portable(instance):
            backend = manifest.devices.backend_for(instance.target)
            if able := [t for t in named if backend.runs(instance, Device(backend.name, 0, "", t, 0, 0))]:
                found[instance.pack, instance.name] = building.specialised(instance, able)
    return list(found.values())


def run(arguments: argparse.Namespace) -> int:
    manifest = options.load_manifest(arguments)
    query = options.query_of(arguments)
    if arguments.target:
        instances = _for_targets(manifest, query)
    else:
        instances = [i for i in options.selected(manifest, query) if _has_device(i, manifest.devices)]
    if not instances:
        warn("no instance matches" + ("" if arguments.target else " for the devices here; name a --target"))
        return EXIT_NOTHING_RAN
    status = Status()
    results = building.build_all(
        instances, manifest.devices, lambda done, total: status.show(f"built {done}/{total}")
    )
    status.clear()
    failed = {str(r): i.name for i, r in zip(instances, results, strict=True) if not isinstance(r, Instance)}
    for error, name in failed.items():
        warn(f"{name}: {error}")
    if failed:
        return EXIT_FAILURE
    built = [result for result in results if isinstance(result, Instance)]
    place = building.write_pack(built, arguments.output) if arguments.output else "the cache"
    print(printable(f"Built {counted(len(built), 'instance')} into {place}"))
    return EXIT_FAILURE if manifest.errors else 0
