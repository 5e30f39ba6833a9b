"""`muster build`."""

import argparse
import re
from pathlib import Path

from muster import building
from muster.cli import options
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.devices import Devices
from muster.errors import Unavailable
from muster.instance import Instance
from muster.query import target_matcher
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


def _for_targets(instance: Instance, targets: list[str]) -> Instance:
    """A portable instance is built for the named target that takes it."""
    if not building.is_portable(instance):
        return instance
    named = [target for target in targets if re.fullmatch(r"sm_\d+[af]?", target)]
    return building.specialised(instance, (t for t in named if target_matcher([t])(instance.target)))


def run(arguments: argparse.Namespace) -> int:
    manifest = options.load_manifest(arguments)
    query = options.query_of(arguments)
    selected = options.selected(manifest, query)
    if targets := query.targets():
        instances = [_for_targets(instance, targets) for instance in selected]
    else:
        instances = [instance for instance in selected if _has_device(instance, manifest.devices)]
    if not instances:
        warn("no instance matches" + ("" if arguments.target else " for the devices here; name a --target"))
        return EXIT_FAILURE if manifest.errors else EXIT_NOTHING_RAN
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
