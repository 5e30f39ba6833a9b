"""Muster's manifest: what exists, and the contracts that plugins fill.

The names below are public, and so are those in `muster.backends`. Other submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from muster.catalogue.export import build
from muster.catalogue.hooks import Command, hookimpl
from muster.catalogue.manifest import Manifest
from muster.devices.backend import Backend, Compiler, Dependencies, Device
from muster.devices.context import Context, DeviceFault, Kernel, Launch, LaunchError, LoadError, OutOfMemory
from muster.errors import BuildError, MusterError, Unavailable, Unsupported, Unusable
from muster.launch.binding import why_unsupported
from muster.model.arguments import Parameter
from muster.model.dtypes import DType, Layout, Operand
from muster.model.instance import Instance
from muster.model.numerics import Numerics
from muster.model.operations import Operation
from muster.model.problems import Problem
from muster.model.signature import Signature
from muster.model.steps import Source
from muster.packs.reader import define

if TYPE_CHECKING:
    from muster.calling.caller import Caller
    from muster.calling.selections import Selection
else:

    def __getattr__(name: str) -> object:
        """No command needs the run-time API, so none waits for its import."""
        if module := {"Caller": "caller", "Selection": "selections"}.get(name):
            return getattr(import_module(f"muster.calling.{module}"), name)
        raise AttributeError(f"module 'muster' has no attribute {name!r}")


__all__ = [
    "Backend",
    "BuildError",
    "Caller",
    "Command",
    "Compiler",
    "Context",
    "DType",
    "Dependencies",
    "Device",
    "DeviceFault",
    "Instance",
    "Kernel",
    "Launch",
    "LaunchError",
    "Layout",
    "LoadError",
    "Manifest",
    "MusterError",
    "Numerics",
    "Operand",
    "Operation",
    "OutOfMemory",
    "Parameter",
    "Problem",
    "Selection",
    "Signature",
    "Source",
    "Unavailable",
    "Unsupported",
    "Unusable",
    "build",
    "define",
    "hookimpl",
    "why_unsupported",
]
