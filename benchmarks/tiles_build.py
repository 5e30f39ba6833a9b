"""Compile every instance of muster_tiles for some targets, from an empty cache.

python benchmarks/tiles_build.py host sm_90 gfx942
"""

import argparse
import os
import sys
import tempfile
import time

import muster


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="by default, all of them")
    manifest = muster.Manifest.load(plugins=["tiles"])
    targets = parser.parse_args().targets or dict.fromkeys(instance.target for instance in manifest)
    print(f"{'target':8} {'instances':>9} {'binaries':>8} {'seconds':>7} {'CPU seconds':>11}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MUSTER_CACHE_DIR"] = cache
        for target in targets:
            if not (instances := manifest.select(target=target)):
                parser.error(f"muster_tiles has no instance for {target}")
            binaries = {binary for instance in instances for binary in instance.binaries()}
            start, cpu_start = time.perf_counter(), sum(os.times()[:4])
            muster.build(instances)
            seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
            print(f"{target:8} {len(instances):9} {len(binaries):8} {seconds:7.1f} {cpu:11.1f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
