"""`muster build`."""

import argparse
from pathlib import Path

from muster import building
from muster.cli import options
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.devices import Devices
from muster.errors import Unavailable
from muster.instance import Instance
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


def run(arguments: argparse.Namespace) -> int:
    manifest = options.load_manifest(arguments)
    instances = options.selected(manifest, options.query_of(arguments))
    if not arguments.target:
        instances = [instance for instance in instances if _has_device(instance, manifest.devices)]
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
