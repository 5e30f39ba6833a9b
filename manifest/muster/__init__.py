"""Muster's manifest: what exists, and the contracts that plugins fill.

The names below are public, and so are those in `muster.backends`. Other submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "calling.caller": ("Caller",),
    "calling.selections": ("Selection",),
    "catalogue.export": ("build",),
    "catalogue.hooks": ("Command", "hookimpl"),
    "catalogue.manifest": ("Manifest",),
    "devices.backend": ("Backend", "Compiler", "Dependencies", "Device"),
    "devices.context": (
        "Context",
        "DeviceFault",
        "Kernel",
        "Launch",
        "LaunchError",
        "LoadError",
        "OutOfMemory",
    ),
    "errors": ("BuildError", "MusterError", "Unavailable", "Unsupported", "Unusable"),
    "launch.binding": ("why_unsupported",),
    "model.arguments": ("Parameter",),
    "model.dtypes": ("DType", "Layout", "Operand"),
    "model.instance": ("Instance",),
    "model.numerics": ("Numerics",),
    "model.operations": ("Operation",),
    "model.problems": ("Problem",),
    "model.signature": ("Signature",),
    "model.steps": ("Source",),
    "packs.reader": ("define",),
}

if TYPE_CHECKING:
    from muster.calling.caller import Caller
    from muster.calling.selections import Selection
    from muster.catalogue.export import build
    from muster.catalogue.hooks import Command, hookimpl
    from muster.catalogue.manifest import Manifest
    from muster.devices.backend import Backend, Compiler, Dependencies, Device
    from muster.devices.context import (
        Context,
        DeviceFault,
        Kernel,
        Launch,
        LaunchError,
        LoadError,
        OutOfMemory,
    )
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
else:

    def __getattr__(name: str) -> object:
        """Import on first use: every command starts here, and none needs all of this."""
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"muster.{module}"), name))
        raise AttributeError(f"module 'muster' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
