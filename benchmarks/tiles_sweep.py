"""Time a first sweep of muster_tiles with its build, a later one, and a quick one, as whole processes.

Arguments are passed on to each `muster sweep`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEPS = {"first": [], "later": [], "quick": ["--level", "quick"]}


def main() -> None:
    print(f"{'sweep':6} {'seconds':>7}")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"MUSTER_CACHE_DIR": str(Path(folder, "cache"))}
        for name, options in SWEEPS.items():
            command = [sys.executable, "-m", "muster", "sweep", "--run", str(Path(folder, name)), *options]
            start = time.perf_counter()
            subprocess.run([*command, *sys.argv[1:]], env=environment, check=True, stdout=sys.stderr)
            print(f"{name:6} {time.perf_counter() - start:7.1f}", flush=True)


if __name__ == "__main__":
    main()
