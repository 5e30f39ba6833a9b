"""What the default level costs on a GPU for each kind of contract, beside a plain GEMM of the same tile.

    python benchmarks/contracts.py

Each instance's cases are derived, and then run in this process under the device checker.
"""

import statistics
import sys
import time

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
    print("| Instance | Cases | Seconds | Of the plain GEMM's |\n|---|---|---|---|")
    first = None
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
        seconds = statistics.median(times)
        first = first or seconds
        print(f"| {instance.name} | {len(cases)} | {seconds:.2f} | {seconds / first:.2f} |", flush=True)
    print(f"\nMedian of {RUNS} runs on {device.name}.")


if __name__ == "__main__":
    main()
