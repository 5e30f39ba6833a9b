"""Building and loading the sources in allocators/."""

import ctypes
from pathlib import Path

from muster import BuildError, LoadError, Source, Unavailable
from muster.builds.compiled import compile_cached
from muster.catalogue.plugins import Plugins


def load(name: str, **options: tuple[str, ...]) -> ctypes.CDLL:
    """`options` are those of a Source. Raises LoadError."""
    source = Source(str(Path(__file__).with_name("allocators") / f"{name}.cpp"), (), **options)
    try:
        compiler = Plugins(only="host").backends["host"].compiler("host")
        return ctypes.CDLL(str(compile_cached(source, compiler)))
    except (BuildError, Unavailable, OSError) as error:
        raise LoadError(
            f"guarding a function's allocations needs a C++ compiler, as `c++` or in CXX: {error}"
        ) from None


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
