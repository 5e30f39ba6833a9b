"""The hooks that a plugin may implement. A plugin is a module in the entry-point group `muster`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy
from msgspec import Struct

if TYPE_CHECKING:
    from muster.backend import Backend
    from muster.manifest import Manifest
    from muster.operations import Operation

hookimpl = pluggy.HookimplMarker("muster")
hookspec = pluggy.HookspecMarker("muster")


class Command(Struct, frozen=True):
    """A subcommand of `muster`. `configure` adds its arguments; `run` returns its exit status."""

    name: str
    help: str
    configure: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


@hookspec
def muster_register(manifest: Manifest) -> None:
    """Add instances, with `manifest.add_pack(path)` or `manifest.add(instance)`."""


@hookspec
def muster_catalogue(manifest: Manifest) -> None:
    """As `muster_register`, for instances that are selected only when `--plugin` names the plugin."""


@hookspec
def muster_backends() -> Iterable[Backend]:
    """Hand over kinds of device."""
    return ()


@hookspec
def muster_operations() -> Iterable[Operation]:
    """Hand over operations that packs can name in `op`."""
    return ()


@hookspec
def muster_suites() -> Iterable[Path]:
    """Hand over suite files, which `--suite` then finds by their names."""
    return ()


@hookspec
def muster_commands() -> Iterable[Command]:
    """Hand over subcommands."""
    return ()
