"""Building allocator.cpp for an array library, and connecting it to a pool."""

import ctypes
from pathlib import Path

from muster import BuildError, LoadError, Source, Unavailable
from muster.builds.compiled import compile_cached
from muster.catalogue.plugins import Plugins
from muster_sweep.functions.pool import Pool

_SOURCE = Path(__file__).with_name("allocator.cpp")
_Take = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
#: Native code keeps these until the process ends.
_callbacks: list[object] = []


def connect(pool: Pool, macro: str, **options: tuple[str, ...]) -> ctypes.CDLL:
    """Load the allocator that a macro selects. `options` are those of a Source."""
    source = Source(str(_SOURCE), ((macro, "1"),), **options)
    try:
        compiler = Plugins(only="host").backends["host"].compiler("host")
        allocator = ctypes.CDLL(str(compile_cached(source, compiler)))
    except (BuildError, Unavailable, OSError) as error:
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
