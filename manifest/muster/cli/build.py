"""`muster build`."""

import argparse
import re
from pathlib import Path

from muster.builds import building
from muster.catalogue.export import write_pack
from muster.catalogue.query import target_matcher
from muster.cli import options
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.devices.inventory import Devices
from muster.errors import Unavailable
from muster.model.instance import Instance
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


def _architectures(instance: Instance, targets: list[str]) -> list[str]:
    """The named architectures for which a portable instance is built."""
    if not building.is_portable(instance):
        return []
    named = [target for target in targets if re.fullmatch(r"sm_\d+[af]?", target)]
    return [target for target in named if target_matcher([target])(instance.target)]


def run(arguments: argparse.Namespace) -> int:
    manifest = options.load_manifest(arguments)
    query = options.query_of(arguments)
    selected = options.selected(manifest, query)
    targets, devices = query.targets(), manifest.devices
    instances = [instance for instance in selected if targets or _has_device(instance, devices)]
    if not instances:
        warn("no instance matches" + ("" if arguments.target else " for the devices here; name a --target"))
        return EXIT_FAILURE if manifest.errors else EXIT_NOTHING_RAN
    status = Status()

    def progress(done: int, total: int) -> None:
        status.show(f"built {done}/{total}")

    if targets:
        results = building.build_for(((i, _architectures(i, targets)) for i in instances), devices, progress)
    else:
        results = building.build_all(instances, devices, progress)
    status.clear()
    failed = {str(r): i.name for i, r in zip(instances, results, strict=True) if not isinstance(r, Instance)}
    for error, name in failed.items():
        warn(f"{name}: {error}")
    if failed:
        return EXIT_FAILURE
    built = [result for result in results if isinstance(result, Instance)]
    place = write_pack(built, arguments.output) if arguments.output else "the cache"
    print(printable(f"Built {counted(len(built), 'instance')} into {place}"))
    return EXIT_FAILURE if manifest.errors else 0
