"""Time muster_tiles' f16 GEMM and large f32 reduce on an H100, beside the device's copy bandwidth.

`muster bench` checks each instance before it times it. The exit status is 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from cuda.bindings import driver as cu

import muster
from muster_sweep.timing.bench_file import open_bench
from muster_sweep.timing.results import Ranking, RankingEntry

TARGET_TFLOPS = 380
TARGET_SHARE_OF_COPY = 0.85
COPIED_BYTES = 2**30


def fastest(name: str, k: int) -> tuple[Ranking, RankingEntry]:
    """The best of the instances that match, at m = n = 4096."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        command = [sys.executable, "-m", "muster", "bench", "--run", str(run), "--plugin", "tiles"]
        command += ["--name", name, "--m", "4096", "--n", "4096", "--k", str(k)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        (ranking,) = open_bench(run).rankings
    assert ranking.best
    return ranking, ranking.best


def copy_gbps() -> float:
    """The median of the driver's device-to-device copies, counting the bytes read and those written."""
    backend = muster.Manifest.load(plugins=["tiles"]).devices.backend_for("sm_90")
    context = backend.open(backend.devices()[0])
    source, stream = context.reserve(2 * COPIED_BYTES), context.create_stream()
    context.commit(source, 2 * COPIED_BYTES)

    def copy() -> None:
        (status,) = cu.cuMemcpyDtoDAsync(source + COPIED_BYTES, source, COPIED_BYTES, stream)
        if status:
            sys.exit(f"the copy failed: {status.name}")

    return 2 * COPIED_BYTES / statistics.median(context.time(stream, [copy] * 30)) / 1e9


def main() -> int:
    products, gemm = fastest("gemm_identity_f16_f16_f32_f16_row_col_row_tuned_128x*_sm_90", k=4096)
    sums, reduce = fastest("reduce_add_linear_combination_f32_f32_f32_sm_90", k=8)
    tflops, gbps, copy = products.tflops(gemm), sums.gbps(reduce), copy_gbps()
    assert tflops and gbps
    print(f"{gemm.name}, 4096x4096x4096: {tflops:.0f} TFLOP/s (target {TARGET_TFLOPS})")
    print(f"{reduce.name}, 8 partitions of 4096x4096: {gbps:,.0f} GB/s")
    print(f"That is {gbps / copy:.0%} of a copy's {copy:,.0f} GB/s (target {TARGET_SHARE_OF_COPY:.0%})")
    return int(tflops < TARGET_TFLOPS or gbps < TARGET_SHARE_OF_COPY * copy)


if __name__ == "__main__":
    sys.exit(main())
