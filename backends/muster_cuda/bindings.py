"""Which cuda-bindings is installed, and the NVRTC that goes with it."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def major() -> int:
    """The major version of CUDA that cuda-bindings is for, or 0 if it is not installed."""
    from importlib.metadata import distributions

    found = next(iter(distributions(name="cuda-bindings")), None)
    if not (found and find_spec("cuda") and find_spec("cuda.bindings")):
        return 0
    return int(found.version.partition(".")[0])


@cache
def load_nvrtc() -> None:
    """The bindings use an NVRTC that is loaded, or else the newest, whose code an older driver refuses."""
    name = f"libnvrtc.so.{major()}"
    wheels = (path for folder in sys.path for path in Path(folder).absolute().glob(f"nvidia/*/lib/{name}"))
    with suppress(OSError):
        ctypes.CDLL(str(next(wheels, name)))
