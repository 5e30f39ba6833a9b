"""The catalogue's folder in the cache: a pack, and the sources and headers that it is built from."""

import fcntl
import hashlib
import sys
from importlib.util import find_spec
from pathlib import Path

import muster
from muster.cache import cache_folder

_HERE = Path(__file__).parent


def catalogue_pack() -> Path:
    """The pack's file, which is written on first use."""
    wheel = find_spec("cutlass_library")
    if not wheel or not wheel.origin:
        raise muster.Unavailable("nvidia-cutlass is not installed; install Muster's `cutlass` extra")
    version = Path(wheel.origin).parent / "source" / "include" / "cutlass" / "version.h"
    key = hashlib.sha256(repr((wheel.origin, version.stat().st_mtime_ns)).encode())
    for file in (version, *sorted(_HERE.glob("*.py")), *sorted(_HERE.glob("kernels/*"))):
        key.update(file.read_bytes())
    pack = cache_folder() / "cutlass" / key.hexdigest()[:16] / "pack.json"
    if not pack.exists():
        pack.parent.mkdir(parents=True, exist_ok=True)
        with pack.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not pack.exists():
                _write(pack)
    return pack


def _write(pack: Path) -> None:
    """In a process of its own, because importing the generator parses sys.argv and sets a builtin."""
    import subprocess

    command = [sys.executable, "-P", "-m", "muster_cutlass.writing", str(pack)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise muster.MusterError(f"CUTLASS's generator failed: {cause}")
