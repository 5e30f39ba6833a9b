"""Registers the manifest's own commands, as any plugin would."""

from muster.catalogue.hooks import Command, hookimpl
from muster.cli import build, completion, inspect, lint, listing, schema, status


@hookimpl
def muster_commands() -> list[Command]:
    return [
        Command(
            "list", "list instances, and which support a problem", listing.configure_list, listing.run_list
        ),
        Command("plugins", "list plugins, and why any is not usable", status.configure, status.run_plugins),
        Command("devices", "list devices, and why a backend has none", status.configure, status.run_devices),
        Command("inspect", "show a binary's targets, kernels and arguments", inspect.configure, inspect.run),
        Command("lint", "hold packs against their binaries, with no GPU", lint.configure, lint.run),
        Command("build", "compile sources into an ordinary pack", build.configure, build.run),
        Command("schema", "print a file format's JSON Schema, for editors", schema.configure, schema.run),
        Command("completion", "print a shell's completion script", completion.configure, completion.run),
    ]
