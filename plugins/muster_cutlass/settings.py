"""Which CUTLASS is listed, and for which architectures, as the environment says."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

import muster
from muster.model.targets import is_made_up, parse_nvidia

_DIR, _ARCHS = "MUSTER_CUTLASS_DIR", "MUSTER_CUTLASS_ARCHS"
_DEFAULT_ARCHS = ("80", "90a")
_CHECKOUT_HOLDS = ("include/cutlass/version.h", "python/cutlass_library/__init__.py")


class Tree(Struct, frozen=True):
    """CUTLASS's files: those of the wheel, or a checkout."""

    #: The folder that holds `include` and `tools`.
    root: Path
    #: The folder of the package `cutlass_library`.
    generator: Path
    is_checkout: bool

    @property
    def includes(self) -> tuple[Path, Path]:
        return self.root / "include", self.root / "tools" / "util" / "include"


def tree() -> Tree:
    if named := os.environ.get(_DIR):
        root = Path(os.path.realpath(Path(named).expanduser()))
        for name in _CHECKOUT_HOLDS:
            if not (root / name).is_file():
                raise muster.MusterError(
                    f"{_DIR} must be the top of a CUTLASS checkout: {root} has no {name}"
                )
        return Tree(root, root / "python" / "cutlass_library", is_checkout=True)
    wheel = find_spec("cutlass_library")
    if not wheel or not wheel.origin:
        raise muster.Unavailable(
            f"nvidia-cutlass is not installed; install Muster's `cutlass` extra, or set {_DIR} to a checkout"
        )
    folder = Path(wheel.origin).parent
    return Tree(folder / "source", folder, is_checkout=False)


def architectures() -> tuple[str, ...]:
    """Such as `90a`, as CUTLASS's generator takes them, oldest first."""
    words = re.findall(r"[^;,\s]+", os.environ.get(_ARCHS, ""))
    return tuple(sorted(set(map(_architecture, words)), key=lambda a: (number(a), a))) or _DEFAULT_ARCHS


def number(architecture: str) -> int:
    return int(architecture.rstrip("af"))


def _architecture(word: str) -> str:
    name = re.sub(r"^sm_?|\.", "", word.lower())
    if not parse_nvidia(f"sm_{name}") or is_made_up(f"sm_{name}") or number(name) < 50:
        raise muster.MusterError(
            f"{_ARCHS} takes architectures from 50 on, such as 90a,100a, and not {word!r}"
        )
    # From Hopper on, CUTLASS's kernels need the instructions of one architecture or family.
    return f"{name}a" if name.isdigit() and int(name) >= 90 else name
