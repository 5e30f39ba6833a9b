"""The code that a Python step brings into an executor, which no binary of its instance links to."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from muster import Instance
from muster.cache import cache_folder
from muster.launch.linkage import is_runtime
from muster.model.steps import CallStep
from muster_sweep.functions.mappings import mappings

_MUSTER = ("muster", "muster_cuda", "muster_hip", "muster_host", "muster_sweep")


def loaded_files(_: object) -> set[str]:
    """This runs in an executor. It lists Python's modules and the shared objects that are mapped."""
    mapped = (Path(own.name) for own in mappings() if own.name.startswith("/"))
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    libraries = (path for path in mapped if ".so" in path.suffixes and not is_runtime(path.name))
    return {str(Path(file).absolute()) for file in (*modules, *libraries) if file}


def dependencies(instance: Instance, loaded: set[str]) -> tuple[set[str], set[str]]:
    """The loaded files that an instance's Python steps depend on, and the installed packages they import."""
    steps = [step for step in instance.all_steps() if isinstance(step, CallStep) and step.file]
    modules = {Path(step.file).absolute() for step in steps}  # The instance's id covers these.
    others = set(map(Path, loaded)) - modules
    own = _own_files(modules, others)
    texts = [path.read_bytes() for path in own | modules if path.suffix == ".py" and path.is_file()]
    imported = {name for text in texts for name in _imported(text)}
    imported -= {*_MUSTER, *sys.stdlib_module_names, *map(_top_level, modules)}
    for path in others - own:
        is_library = path.name.startswith("lib") and ".so" in path.suffixes
        # As `ctypes.CDLL("libblas.so.3")` and `find_library("blas")` name it.
        stem = re.escape(os.fsencode(re.split("[.-]", path.name)[0].removeprefix("lib")))
        named = rb"lib%s\.so|find_library\(.%s\b" % (stem, stem)
        is_named = is_library and any(re.search(named, text) for text in texts)
        if is_named or (not _is_installed(path) and _top_level(path) in imported):
            own.add(path)
    by_name, packages = metadata.packages_distributions(), set[str]()
    for found in (set(by_name.get(name, ())) for name in imported):
        # Several packages may share a name, as NVIDIA's share `cuda`.
        packages.update(package for package in found if len(found) == 1 or _is_loaded(package, loaded))
    return set(map(str, own)), packages


def _is_loaded(package: str, loaded: set[str]) -> bool:
    return any(str(file.locate()) in loaded for file in metadata.files(package) or ())


def _imported(text: bytes) -> Iterator[str]:
    """The top-level names that a module imports, wherever in its code."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _packages(module: Path) -> list[Path]:
    return [folder for folder in module.parents if (folder / "__init__.py").is_file()]


def _top_level(module: Path) -> str:
    return [module, *_packages(module)][-1].name.partition(".")[0]


def _is_installed(path: Path) -> bool:
    folders = sys.prefix, sys.base_prefix, "/usr", "/lib", "/lib64", str(cache_folder())
    return any(map(path.is_relative_to, folders))


def _own_files(modules: set[Path], others: set[Path]) -> set[Path]:
    """Those in the modules' packages, and what is not installed: their neighbours, and any library."""

    def is_own(path: Path, module: Path) -> bool:
        if (packages := _packages(module)) and path.is_relative_to(packages[-1]):
            return True
        is_near = ".so" in path.suffixes or (not packages and path.is_relative_to(module.parent))
        return is_near and not _is_installed(path)

    return {path for path in others if any(is_own(path, module) for module in modules)}
