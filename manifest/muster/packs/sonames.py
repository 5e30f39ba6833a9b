"""Finding the file that a soname, such as `libopenblas.so.0`, stands for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

#: Each lookup starts a process. A pack with more missing libraries than this has just not been built.
MAX_LOOKUPS = 64

_SONAME = re.compile(r"lib[\w+.-]+\.so(\.[\w.-]+)?", re.ASCII)
_LOOKUPS: ContextVar[dict[str, str] | None] = ContextVar("lookups", default=None)


def is_soname(name: str) -> bool:
    return name.startswith("lib") and _SONAME.fullmatch(name) is not None


@contextmanager
def recorded() -> Iterator[dict[str, str]]:
    """Yield a dictionary that gets what `resolve` gives inside, for each path that does not exist."""
    lookups: dict[str, str] = {}
    token = _LOOKUPS.set(lookups)
    try:
        yield lookups
    finally:
        _LOOKUPS.reset(token)


def resolve(path: str) -> str:
    """The path or, if nothing is there, any library of its name that the dynamic loader finds."""
    if os.path.lexists(path):
        return path
    if (lookups := _LOOKUPS.get()) is None:
        lookups = {}
    if path not in lookups and len(lookups) < MAX_LOOKUPS:
        lookups[path] = _found_by_loader(Path(path).name) or path
    return lookups.get(path, path)


def _found_by_loader(soname: str) -> str | None:
    """The loader lists what it would load for this program and that library, and runs no code of either."""
    import subprocess

    environment = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": soname}
    environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    program = Path("/proc/self/exe").resolve()
    listing = subprocess.run([program], env=environment, stdin=subprocess.DEVNULL, capture_output=True).stdout
    found = re.search(rf"^\t{re.escape(soname)} => (.+) \(0x\w+\)$", os.fsdecode(listing), re.MULTILINE)
    return str(Path(found[1]).absolute()) if found else None
