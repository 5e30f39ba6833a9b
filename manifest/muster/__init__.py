"""Muster's manifest: what exists, and the contracts that plugins fill.

The names below are public. Submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from muster.arguments import Parameter
from muster.backend import (
    Backend,
    Compiler,
    Context,
    Dependencies,
    Device,
    DeviceFault,
    Kernel,
    Launch,
    LaunchError,
    LoadError,
    OutOfMemory,
)
from muster.binding import why_unsupported
from muster.building import build
from muster.dtypes import DType, Layout, Operand
from muster.errors import BuildError, MusterError, Unavailable, Unsupported, Unusable
from muster.hooks import Command, hookimpl
from muster.instance import Instance, Numerics, Signature
from muster.manifest import Manifest
from muster.operations import Operation
from muster.packs import define
from muster.problems import Problem
from muster.steps import Source

if TYPE_CHECKING:
    from muster.runtime.calling import Caller
    from muster.runtime.selections import Selection
else:

    def __getattr__(name: str) -> object:
        """No command needs the run-time API, so none waits for its import."""
        if module := {"Caller": "calling", "Selection": "selections"}.get(name):
            return getattr(import_module(f"muster.runtime.{module}"), name)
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
