"""How a sweep is to be run."""

import hashlib
import math
import re
from functools import cache
from pathlib import Path

from msgspec import Struct

from muster import MusterError
from muster.errors import unknown
from muster_sweep.cases.derive import LEVELS

#: On the host, a suite's problems with more multiply-adds than this are reported as not run.
HOST_WORK_LIMIT = 1 << 30


class Settings(Struct, frozen=True, kw_only=True):
    """Raises MusterError if a value is out of range."""

    level: str = "default"
    seed: int = 0
    timeout: float | None = None
    #: On each host.
    workers: int | None = None
    #: "device", "numpy", or None for the device checker wherever it can be built.
    checker: str | None = None
    work_limit: int = HOST_WORK_LIMIT
    hosts: tuple[str, ...] = ()
    #: Which shard, from 1, of how many.
    shard: tuple[int, int] | None = None
    since: Path | None = None
    known: Path | None = None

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
        }


def parse_shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
        raise MusterError(f"--shard takes I/N, such as 2/8, not {text!r}")
    return int(found[1]), int(found[2])


@cache
def checker_version() -> str:
    """A hash of the code that derives, runs and judges cases, so that no change to it can be forgotten."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in ("cases", "checks", "checks/device", "execution", "diagnosis", "batches"):
        for file in sorted((package / folder).iterdir()):
            if file.suffix in (".py", ".h", ".cpp"):
                digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
