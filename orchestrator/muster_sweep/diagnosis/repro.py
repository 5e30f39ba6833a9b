"""The command that reruns one case."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from muster import Device, Instance
from muster.cache import cache_folder
from muster.catalogue.plugins import listed_modules, spelt_modules
from muster.model.steps import Source
from muster.terminal import command_line
from muster_sweep.cases.case import Case
from muster_sweep.diagnosis.origins import origins
from muster_sweep.verdicts import with_short_scalars

#: The variables that decide which code is built and run. Each of the first is a list of folders.
_SEARCH_PATHS = (
    *("PYTHONPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH"),
    "MUSTER_CUTLASS_DIR",
)
_COMPILERS = ("CXX", "NVCC", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "MUSTER_CUTLASS_ARCHS")
#: Those that matter only to a build for the host, and only to a build of any kind.
_FOR_HOST_BUILDS = {"CXX", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH"}
_FOR_BUILDS = {*_FOR_HOST_BUILDS, *_COMPILERS, "MUSTER_CUTLASS_DIR"}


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


def _needed(program: Sequence[str], instance: Instance, case: Case) -> list[str]:
    """The program without the variables that only a compiler reads, if the case has nothing to build."""
    binaries = instance.binaries()
    if any(isinstance(own, Source) or Path(own).is_relative_to(cache_folder()) for own in binaries):
        return list(program)
    builds_checker = instance.target == "host" and (case.repeats > 1 or case.is_periodic)
    unread = _FOR_BUILDS - _FOR_HOST_BUILDS if builds_checker else _FOR_BUILDS
    words = [word for word in program if word.partition("=")[0] not in unread]
    return words[1:] if words[:1] == ["env"] and "=" not in words[1] else words


def repro_command(program: Sequence[str], instance: Instance, device: Device, case: Case) -> str:
    """`repro` rounds alpha and beta to the scalars' dtype again."""
    sources, case = origins(instance), with_short_scalars(case, instance.scalars)
    program = _needed(program, instance, case)
    options = [word for option, source in sources for word in (f"--{option}", source)]
    options += ["--device", str(device)] * bool(device.index) + ["--case", str(case)]
    name = f"{instance.pack}/{instance.name}" if instance.plugin or len(sources) > 1 else instance.name
    return command_line(
        [*program, "repro", *((*options, "--", name) if name[0] == "-" else (name, *options))]
    )
