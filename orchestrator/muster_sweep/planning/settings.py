"""How a sweep is to be run."""

import hashlib
import math
import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from muster import MusterError
from muster.errors import unknown
from muster_sweep.planning.levels import LEVELS

#: On the host, a suite's problems with more multiply-adds than this are reported as not run.
HOST_WORK_LIMIT = 1 << 30
#: The packages whose code can change a verdict. With each are listed its folders whose code cannot.
_CHECKER_PACKAGES = {
    "muster": ("calling", "catalogue", "cli", "files", "packs", "tables"),
    "muster_cuda": (),
    "muster_hip": (),
    "muster_host": (),
    "muster_sweep": ("reporting", "timing"),
}


class Settings(Struct, frozen=True, kw_only=True):
    """Raises MusterError if a value is out of range."""

    level: str = "default"
    seed: int = 0
    timeout: float | None = None
    #: The number of workers on each host.
    workers: int | None = None
    #: "device", "numpy", or None for the device checker wherever it can be built.
    checker: str | None = None
    #: Multiply-adds, for derived cases and for a suite's problems on the host. Only those have a default.
    work_limit: int | None = None
    #: Whether to leave out the cases that have hostile surroundings.
    quiet_device: bool = False
    hosts: tuple[str, ...] = ()
    #: The shard's number, counted from 1, and the number of shards.
    shard: tuple[int, int] | None = None
    since: Path | None = None
    known: Path | None = None
    stops_at_failure: bool = False

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise MusterError(unknown("level", self.level, LEVELS))
        if self.checker not in (None, "device", "numpy"):
            raise MusterError(unknown("checker", self.checker, ("device", "numpy")))
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise MusterError(f"the timeout is a number of seconds above 0, not {self.timeout}")
        if not 0 <= self.seed < 2**32:
            raise MusterError(f"the seed is a whole number from 0 to 2**32 - 1, not {self.seed}")
        if self.workers is not None and self.workers < 1:
            raise MusterError(f"a sweep needs at least one worker, not {self.workers}")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise MusterError("there is no shard {}/{}: shards are counted from 1 to N".format(*self.shard))

    def method(self) -> dict[str, object]:
        """What decides the cases and their verdicts, beside the instances and the problems."""
        return {
            "level": self.level,
            "seed": self.seed,
            "checker": self.checker or "device",
            "work limit": self.work_limit,
            "checker version": checker_version(),
            **({"surroundings": "quiet"} if self.quiet_device else {}),
        }


def parse_shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
        raise MusterError(f"--shard takes I/N, such as 2/8, not {text!r}")
    return int(found[1]), int(found[2])


@cache
def checker_version() -> str:
    """A hash of the code that derives, launches and judges cases. New files and folders count by default.

    The code that reads packs is left out, since what it makes of a pack is in each instance's id.
    """
    digest = hashlib.sha256()
    for package, left_out in _CHECKER_PACKAGES.items():
        spec = find_spec(package)
        assert spec and spec.origin
        for file in _sources(Path(spec.origin).parent, left_out):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _sources(folder: Path, left_out: Collection[str] = ()) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix in (".py", ".h", ".cpp"):
            yield path
        elif path.name not in (*left_out, "__pycache__") and path.is_dir():
            yield from _sources(path)
