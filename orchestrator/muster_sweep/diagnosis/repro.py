"""The command that reruns one case."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from muster import Device, Instance
from muster.catalogue.plugins import listed_modules, spelt_modules
from muster.terminal import command_line
from muster_sweep.cases.case import Case
from muster_sweep.diagnosis.origins import origins

#: The variables that decide which code is built and run. Each of the first is a list of folders.
_SEARCH_PATHS = (
    *("PYTHONPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH"),
    "MUSTER_CUTLASS_DIR",
)
_COMPILERS = ("CXX", "NVCC", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "MUSTER_CUTLASS_ARCHS")


def this_program() -> tuple[str, ...]:
    """The words that start this Muster, with its plugins, in a new shell and from any folder."""
    variables = {name: os.environ.get(name, "") for name in (*_SEARCH_PATHS, *_COMPILERS)}
    for name in _SEARCH_PATHS:
        folders = variables[name].split(os.pathsep) if variables[name] else []
        variables[name] = os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
    variables["MUSTER_PLUGINS"] = spelt_modules({name: _home(name) for name in listed_modules()})
    settings = [f"{name}={value}" for name, value in variables.items() if value]
    script = Path(sys.executable).with_name("muster")
    program = [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "muster"]
    return (*(["env", *settings] if settings else []), *program)


def _home(module: str) -> str:
    """The folder from which a module was imported."""
    if not (file := getattr(sys.modules.get(module), "__file__", None)):
        return ""
    path = Path(file).absolute()
    return str(path.parents[module.count(".") + (path.stem == "__init__")])


def repro_command(program: Sequence[str], instance: Instance, device: Device, case: Case) -> str:
    def short(value: complex) -> complex:
        """`repro` rounds it to the scalars' dtype again."""
        real, imaginary = map(instance.scalars.number.shortest, (value.real, value.imag))
        return complex(real, imaginary) if imaginary else real

    sources, case = origins(instance), replace(case, alpha=short(case.alpha), beta=short(case.beta))
    options = [word for option, source in sources for word in (f"--{option}", source)]
    options += ["--device", str(device)] * bool(device.index) + ["--case", str(case)]
    name = f"{instance.pack}/{instance.name}" if instance.plugin or len(sources) > 1 else instance.name
    return command_line(
        [*program, "repro", *((*options, "--", name) if name[0] == "-" else (name, *options))]
    )
