"""What the default level costs on a GPU for each kind of contract, beside a plain GEMM of the same tile.

    python benchmarks/contracts.py

Each instance is swept alone, as a whole process. Then its cases are run in this process, which leaves out the
start-up and their derivation.
"""

import statistics
import sys
import time

from speed import timed_sweep

import muster
from muster.builds import building
from muster_sweep.cases.derive import Deriver
from muster_sweep.execution.progress import ProgressPage
from muster_sweep.execution.runner import Runner
from muster_sweep.planning.specs import make_spec

KINDS = ("preshuffled", "blockscaled", "w4a16", "mxfp4", "contiguous", "gated_halves", "statistics")
PLAIN = "gemm_identity_bf16_bf16_f32_bf16_row_col_row_[0-9]*"
TARGET, RUNS = "sm_90", 3


def main() -> None:
    manifest = muster.Manifest.load(plugins=["tiles"])
    instances = [manifest.select(target=TARGET, name=f"gemm_{kind}_*")[0] for kind in KINDS]
    plain = (i for i in manifest.select(target=TARGET, name=PLAIN) if i.tile[:2] == instances[0].tile[:2])
    instances.insert(0, next(plain))
    device = manifest.devices.running(instances[0])[0]
    runner = Runner(make_spec(manifest, device, "device", 1, print), ProgressPage())
    print("| Instance | Cases | A sweep, s | Ratio | Its cases alone, s | Ratio |\n" + "|---" * 6 + "|")
    first: tuple[float, ...] = ()
    for instance in building.build_all(instances, manifest.devices):
        runner.load([instance])
        cases = Deriver(instance, runner.contract, device, {}).derive("default", 0).cases
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            outcomes = runner.run([(case, 0) for case in cases])
            times.append(time.perf_counter() - start)
            if any(outcome.verdict.failed for outcome in outcomes.values()):
                sys.exit(f"{instance.name} failed")
        seconds = timed_sweep(["--plugin", "tiles", "--name", instance.name])[0], statistics.median(times)
        first = first or seconds
        cells = (f"{own:.2f} | {own / plain:.2f}" for own, plain in zip(seconds, first, strict=True))
        print(f"| {instance.name} | {len(cases)} | {' | '.join(cells)} |", flush=True)
    print(f"\nOne sweep, and the median of {RUNS} runs of the cases, on {device.name}.")


if __name__ == "__main__":
    main()
