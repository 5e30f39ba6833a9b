"""The catalogue's folder in the cache: a pack, and the sources and headers that it is built from."""

import hashlib
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import muster
from muster.cache import cache_folder, find_or_make, is_sealed, seal
from muster.digests import file_digest

_HERE = Path(__file__).parent


def catalogue_pack() -> Path:
    """The pack's file, which is written on first use, and again if anything in its folder is damaged."""
    wheel = find_spec("cutlass_library")
    if not wheel or not wheel.origin:
        raise muster.Unavailable("nvidia-cutlass is not installed; install Muster's `cutlass` extra")
    version = Path(wheel.origin).parent / "source" / "include" / "cutlass" / "version.h"
    key = hashlib.sha256(repr((wheel.origin, version.stat().st_mtime_ns)).encode())
    for file in (version, *sorted(_HERE.glob("*.py")), *sorted(_HERE.glob("kernels/*"))):
        key.update(file.read_bytes())
    folder = cache_folder() / "cutlass" / key.hexdigest()[:16]
    pack = folder / "pack.json"
    return find_or_make(folder, lambda: pack if is_sealed(folder, _digest) else None, lambda: _write(pack))


def _digest(folder: str) -> str:
    """A hash of the names and contents of all that is in a folder. A link counts by where it leads."""
    digest = hashlib.sha256()
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            read = os.readlink if entry.is_symlink() else _digest if entry.is_dir() else file_digest
            digest.update(os.fsencode(f"{entry.name}\0{read(entry.path)}\0"))
    return digest.hexdigest()


def _write(pack: Path) -> Path:
    """In a process of its own, because importing the generator parses sys.argv and sets a builtin."""
    import subprocess

    command = [sys.executable, "-P", "-m", "muster_cutlass.writing", str(pack)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise muster.MusterError(f"CUTLASS's generator failed: {cause}")
    seal(pack.parent, _digest(str(pack.parent)))
    return pack
