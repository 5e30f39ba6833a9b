"""The code that a Python step brings into an executor, which no binary of its instance links to."""

import sys
from pathlib import Path

from muster import Instance
from muster.cache import cache_folder
from muster.launch.linkage import is_runtime
from muster.model.steps import CallStep


def loaded_files(_: object) -> set[str]:
    """This runs in an executor. It lists Python's modules and the shared objects that are mapped."""
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    mapped = (Path(line[line.index("/") :]) for line in lines if "/" in line)
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    libraries = (path for path in mapped if ".so" in path.suffixes and not is_runtime(path.name))
    return {str(Path(file).absolute()) for file in (*modules, *libraries) if file}


def own_files(instance: Instance, loaded: set[str]) -> set[str]:
    """Those in its functions' packages, and what is not installed: their neighbours, and any library."""
    installed = (sys.prefix, sys.base_prefix, "/usr", "/lib", "/lib64", str(cache_folder()))
    steps = [step for step in instance.all_steps() if isinstance(step, CallStep) and step.file]

    def is_own(path: Path, module: Path) -> bool:
        packages = [folder for folder in module.parents if (folder / "__init__.py").is_file()]
        if packages and path.is_relative_to(packages[-1]):
            return True
        is_near = ".so" in path.suffixes or (not packages and path.is_relative_to(module.parent))
        return is_near and not any(map(path.is_relative_to, installed))

    modules = {Path(step.file).absolute() for step in steps}  # The instance's id covers these.
    return {str(path) for path in set(map(Path, loaded)) - modules if any(is_own(path, m) for m in modules)}
