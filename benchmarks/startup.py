"""The time of a one-case host sweep in two checkouts, as whole processes that take turns.

python benchmarks/startup.py OLD_CHECKOUT [NEW_CHECKOUT] [--runs N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE_FOLDERS = ("manifest", "backends", "plugins", "orchestrator")
ONE_CASE = ["--name=untiled", "--target=host", "--level=quick", "--m=1", "--n=1", "--k=1"]


def timed_sweep(checkout: Path, cache: Path) -> float:
    """Each checkout has a cache of its own, for its builds, its runs and Python's bytecode."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(checkout.resolve() / name) for name in SOURCE_FOLDERS),
        "PYTHONPYCACHEPREFIX": str(cache / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "MUSTER_CACHE_DIR": str(cache),
    }
    pack = checkout.resolve() / "benchmarks" / "naive" / "pack.yaml"
    command = [sys.executable, "-m", "muster", "sweep", "--pack", str(pack), *ONE_CASE]
    start = time.perf_counter()
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode or "1 passed; 1 case" not in result.stdout:
        sys.exit(result.stdout + result.stderr)
    return seconds


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path, nargs="?", default=ROOT)
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()
    checkouts = {"old": arguments.old, "new": arguments.new}
    wall, cpu = {"old": [], "new": []}, {"old": [], "new": []}
    with tempfile.TemporaryDirectory() as folder:
        for name, checkout in checkouts.items():  # This fills the caches.
            timed_sweep(checkout, Path(folder, name))
        for _ in range(arguments.runs):
            for name, checkout in checkouts.items():
                before = children_cpu_seconds()
                wall[name].append(timed_sweep(checkout, Path(folder, name)))
                cpu[name].append(children_cpu_seconds() - before)
    print(f"Medians of {arguments.runs} runs, at a load of {os.getloadavg()[0]:.1f}")
    for label, seconds in (("wall", wall), ("CPU", cpu)):
        old, new = statistics.median(seconds["old"]), statistics.median(seconds["new"])
        print(f"{label:4}  old {old:.3f} s  new {new:.3f} s  ratio {new / old:.2f}")


if __name__ == "__main__":
    main()
