"""Queries of large libraries, as whole processes: cold (an empty cache) and warm.

    python benchmarks/scale.py [--instances 40000 400000] [--forms json yaml] [--keep DIR]

A warm figure is the median of several runs. The memory is the process's peak resident set.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from library import write_library

NAME = "gemm_bf16_f32_row_col_row_m0018_48x24x16_s6"
QUERIES = {
    "count": ["list", "--count"],
    "filters": ["list", "--count", "--target", "host", "--a", "f32:row", "--epilogue", "identity"],
    "name": ["list", "--count", "--name", "gemm_*_col_*_64x64x*"],
    "where": ["list", "--count", "--where", "tile_m >= 64 and stages == 3 and a_dtype != 'i8'"],
    "show": ["show", NAME],
}
#: Muster hashes a pack again until it has not been touched for this many seconds.
SETTLING = 2.1


def measure(arguments, cache):
    """Seconds on the clock, seconds of CPU, and MB."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "muster", *arguments],
        env=environment | {"MUSTER_CACHE_DIR": cache},
        stdout=subprocess.PIPE,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status or output.strip() == b"0":
        sys.exit(f"muster {' '.join(arguments)} failed, or found nothing")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def report(pack, instances, repeats):
    def show(label, runs):
        wall, cpu, memory = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{instances:9,} {pack.suffix[1:]:5} {label:13} {wall:6.2f} s {cpu:6.2f} s {memory:5.0f} MB",
            flush=True,
        )

    time.sleep(max(pack.stat().st_ctime + SETTLING - time.time(), 0))
    with tempfile.TemporaryDirectory() as cache:
        show("cold", [measure([*QUERIES["filters"], "--pack", str(pack)], cache)])
        for label, query in QUERIES.items():
            show(f"warm {label}", [measure([*query, "--pack", str(pack)], cache) for _ in range(repeats)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--instances", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--forms", choices=("json", "yaml"), nargs="+", default=["json", "yaml"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the libraries there, for the next run")
    arguments = parser.parse_args()
    print(f"{'instances':>9} {'form':5} {'query':13} {'wall':>8} {'CPU':>8} {'memory':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for instances in arguments.instances:
            folder = Path(arguments.keep or scratch, str(instances))
            for form in arguments.forms:
                if not (pack := folder / f"library.{form}").exists():
                    write_library(folder, instances, form)
                report(pack, instances, arguments.repeats)


if __name__ == "__main__":
    main()
