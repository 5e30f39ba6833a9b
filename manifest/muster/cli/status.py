"""`muster plugins` and `muster devices`."""

import argparse
import json

import msgspec

from muster.catalogue.manifest import Manifest
from muster.catalogue.plugins import Plugin, Plugins
from muster.cli.main import EXIT_FAILURE
from muster.devices.inventory import Devices
from muster.terminal import table, warn


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run_plugins(arguments: argparse.Namespace) -> int:
    manifest = Manifest.load()
    for backend in manifest.plugins.backends.values():
        plugin = manifest.plugins.provider(f"backend {backend.name}")
        if not manifest.devices.of(backend) and plugin.state == "ok":
            plugin.state = "unavailable"
            plugin.reason = manifest.devices.unavailable.get(backend.name, "no device")
    plugins = manifest.plugins.all
    if arguments.format == "json":
        print(json.dumps(msgspec.to_builtins(plugins), indent=2))
    else:
        rows = [(p.name, p.state, p.origin, p.reason or _provided(p)) for p in plugins]
        print(table([("NAME", "STATE", "ORIGIN", "DETAIL"), *rows]))
    return EXIT_FAILURE if manifest.errors else 0


def _provided(plugin: Plugin) -> str:
    opt_in = [f"opt-in instances: select them with --plugin {plugin.name}"] if plugin.is_opt_in else []
    return ", ".join(plugin.provides + opt_in)


def run_devices(arguments: argparse.Namespace) -> int:
    plugins = Plugins()
    devices = Devices(plugins.backends.values())
    found = list(devices)
    for plugin in plugins.all:
        if plugin.state == "broken":
            warn(plugin)
    if arguments.format == "json":
        print(
            json.dumps({"devices": msgspec.to_builtins(found), "unavailable": devices.unavailable}, indent=2)
        )
        return 0
    rows = [(d, d.target, f"{d.name}, {d.memory / 2**30:.0f} GiB, sm_count {d.sm_count}") for d in found]
    missing = [(name, "-", f"unavailable: {reason}") for name, reason in devices.unavailable.items()]
    print(table([("DEVICE", "TARGET", "DETAIL"), *rows, *missing]))
    return 0
