"""Sweeps of large libraries on the host: three tiny cases an instance, then the same again with --since.

    python benchmarks/large_sweep.py [--instances 40000 400000] [--keep DIR]

The memory is the peak resident set of the controller, and the largest of any other process that it started.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from library import write_library

import muster_sweep
from muster_sweep.reporting.text import as_text


def peaks(pid):
    """The peak resident MB of a process and of each of its descendants."""
    with suppress(OSError, IndexError):
        yield pid, int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from peaks(int(child))


def measure(label, pack, folder, *more):
    sizes = ("--m", "5", "--n", "3", "--k", "4")
    command = [sys.executable, "-m", "muster", "sweep", "--pack", pack, *sizes, "--run", folder, *more]
    started, memory = time.perf_counter(), {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory.update(peaks(process.pid))
            time.sleep(0.05)
    seconds, run = time.perf_counter() - started, muster_sweep.open_run(folder)
    if process.returncode:
        sys.exit(as_text(run, most_failures=5))
    cases = sum(result.cases for result in run.instances if not result.carried)
    print(
        f"{len(run.instances):9,} {label:6} {cases:9,} {seconds:7.1f} s {memory.pop(process.pid):7.0f} MB "
        f"{max(memory.values(), default=0):5.0f} MB {(folder / 'run.sqlite').stat().st_size / 2**20:5.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--instances", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the libraries there, for the next run")
    arguments = parser.parse_args()
    print("instances sweep      cases      wall controller   others    store")
    for instances in arguments.instances:
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(arguments.keep or scratch, str(instances))
            if not (pack := library / "library.json").exists():
                write_library(library, instances, "json")
            measure("whole", pack, Path(scratch, "whole"))
            measure("since", pack, Path(scratch, "since"), "--since", Path(scratch, "whole"))


if __name__ == "__main__":
    main()
