"""A run's folder, and which kind of run it holds."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from muster.cache import cache_folder

SWEEP_FILE = "run.sqlite"
BENCH_FILE = "bench.jsonl"
#: A sweep holds a lock on this file, and names its host there.
LOCK_FILE = "lock"


def new_folder() -> Path:
    return cache_folder() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def this_host() -> str:
    """The kernel's id for this boot, which containers on one machine share, and then the host's name."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.uname().nodename}"


def remote_writer(folder: Path) -> str | None:
    """The name of another host on which a sweep is writing to a folder."""
    with suppress(OSError), (folder / LOCK_FILE).open(errors="replace") as lock:
        boot, _, name = lock.read().strip().partition(" ")
        if boot and not this_host().startswith(boot):
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return name
    return None


def is_bench(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, BENCH_FILE).is_file()


def why_without(folder: Path, file: str) -> str:
    """A phrase that says what a path is instead of a folder that holds this file."""
    if not folder.is_dir():
        return "it is a file, and a run is a folder" if folder.exists() else "it does not exist"
    if is_bench(folder):
        return "it is from `muster bench`, not `muster sweep`"
    if (folder / SWEEP_FILE).is_file():
        return "it is from `muster sweep`, not `muster bench`"
    if inner := min(folder.glob(f"*/{file}"), default=None):
        return f"its folders do, such as {inner.parent}"
    return f"it has no {file}"
