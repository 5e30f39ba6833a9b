"""The hooks that a plugin may implement. A plugin is a module in the entry-point group `muster`."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import pluggy
from msgspec import Struct

from muster.devices.backend import Backend
from muster.model.instance import Instance
from muster.model.operations import Operation

hookimpl = pluggy.HookimplMarker("muster")
hookspec = pluggy.HookspecMarker("muster")


class Command(Struct, frozen=True):
    """A subcommand of `muster`. `configure` adds its arguments; `run` returns its exit status."""

    name: str
    help: str
    configure: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


class Registrar(Protocol):
    """What plugins use of the Manifest that they are given."""

    def add(self, instance: Instance | Mapping[str, Any]) -> None: ...

    def add_pack(self, path: str | os.PathLike[str]) -> None: ...


@hookspec
def muster_register(manifest: Registrar) -> None:
    """Add instances, with `manifest.add_pack(path)` or `manifest.add(instance)`."""


@hookspec
def muster_catalogue(manifest: Registrar) -> None:
    """As `muster_register`, for instances that are selected only when `--plugin` names the plugin."""


@hookspec
def muster_backends() -> Iterable[Backend]:
    """Provide kinds of device."""
    return ()


@hookspec
def muster_operations() -> Iterable[Operation]:
    """Provide operations that packs can name in `op`."""
    return ()


@hookspec
def muster_suites() -> Iterable[Path]:
    """Provide suite files, which `--suite` then finds by their names."""
    return ()


@hookspec
def muster_commands() -> Iterable[Command]:
    """Provide subcommands."""
    return ()
