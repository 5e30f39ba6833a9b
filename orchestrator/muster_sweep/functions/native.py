"""Building allocator.cpp for an array library, and connecting it to a pool."""

import ctypes
import hashlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from muster import BuildError, LoadError, Source
from muster.builds import toolchains
from muster.cache import cache_folder, find_or_make, is_sealed, scratch_file, seal
from muster.digests import file_digest
from muster_sweep.functions.pool import Pool

_SOURCE = Path(__file__).with_name("allocator.cpp")
_Take = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
#: Native code keeps these until the process ends.
_callbacks: list[object] = []


def connect(pool: Pool, macro: str, flags: Sequence[str] = (), version: str = "") -> ctypes.CDLL:
    """Load the allocator that a macro selects. `version` is that of any headers in `flags`."""
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    command = [*compiler, "-std=c++17", "-O1", "-fPIC", "-shared", f"-D{macro}", str(_SOURCE), *flags]
    key = hashlib.sha256(ascii((file_digest(str(_SOURCE)), command, version)).encode()).hexdigest()[:24]
    path = cache_folder() / "allocators" / f"{key}.so"

    def build() -> Path:
        with scratch_file(path) as partial:
            toolchains.run(Source(str(_SOURCE)), [*command, "-o", str(partial)], {})
            seal(path, file_digest(str(partial)))
            return partial.replace(path)

    try:
        allocator = ctypes.CDLL(str(find_or_make(path, lambda: path if is_sealed(path) else None, build)))
    except (BuildError, OSError) as error:
        raise LoadError(
            f"guarding a function's allocations needs a C++ compiler, as `c++` or in CXX: {error}"
        ) from None
    allocator.muster_next_freed.restype = ctypes.c_void_p
    pool.sources.append(allocator.muster_next_freed)
    _callbacks.append(take := _Take(pool.take))
    allocator.muster_connect(take)
    return allocator


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
