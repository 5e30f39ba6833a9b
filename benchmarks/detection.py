"""Faults caught and false alarms, for Muster and for the usual recipes, on the collection of faults.

    python benchmarks/detection.py host|sm_90 [--seeds 20] [-j N]

Muster counts a fault only if every seed gives it the right verdict, and a false alarm if any seed fails a
correct kernel. A recipe counts any failure, crash or hang, and is tried only on kernels with plain operands.
The exit status is 1 if Muster misjudges anything.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import muster
import muster_sweep

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

import recipes  # noqa: E402

from end_to_end.faults import collection, grouped, quantized, races  # noqa: E402

RECIPES = {"allclose": "allclose at 1e-2", "profiler": "cutlass_profiler's rule"}
HANG_SECONDS = "2"
#: No deep specimen needs a really large case.
DEEP_WORK = str(2**24)


def sweep(pack: Path, specimens: list[collection.Specimen], seed: int, options: list[str]) -> set[str]:
    """The names of the specimens that one sweep misjudges."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"--name={specimen.name}" for specimen in specimens]
        command = [
            "sweep",
            "--pack",
            str(pack),
            "--run",
            folder,
            "--seed",
            str(seed),
            "-j",
            "1",
            *options,
            *names,
        ]
        subprocess.run([sys.executable, "-m", "muster", *command], capture_output=True, check=False)
        run = muster_sweep.open_run(folder)
    if run.errors:
        sys.exit("\n".join(run.errors))
    verdicts = {result.name: result.verdict for result in run.instances}
    missed = [specimen for specimen in specimens if not specimen.accepts(verdicts[specimen.name])]
    print(
        f"seed {seed}: {len(missed)} of {len(specimens)} misjudged in {run.seconds:.0f} s",
        *collection.misjudged(specimens, run),
        sep="\n  ",
        file=sys.stderr,
    )
    return {specimen.name for specimen in missed}


def fails_recipe(pack: Path, name: str, recipe: str) -> bool:
    command = [sys.executable, str(HERE / "recipes.py"), str(pack), name, recipe]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        return True
    if result.returncode > 0 and result.returncode != recipes.FAILED:
        sys.exit(result.stderr)
    return result.returncode != 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=("host", "sm_90"))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("-j", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    arguments = parser.parse_args()
    plain = [*collection.faulty(arguments.target), *collection.CORRECT]
    if arguments.target == races.TARGET:
        plain += [*(s for group in races.FAULTY.values() for s in group), *races.CORRECT]
    kinds = collection.FAULTY | races.FAULTY | quantized.FAULTY | grouped.FAULTY
    faulty = [s for group in kinds.values() for s in group if s.only in ("", arguments.target)]
    correct = [*collection.CORRECT, *races.CORRECT, *quantized.CORRECT, *grouped.CORRECT]
    correct = [specimen for specimen in correct if specimen.only in ("", arguments.target)]
    hanging = [specimen for specimen in faulty if specimen.verdicts == "hung"]
    groups = [
        ([s for s in [*correct, *faulty] if s.level == "default" and s not in hanging], []),
        ([s for s in faulty if s.level == "deep"], ["--level", "deep", "--work-limit", DEEP_WORK]),
        (hanging, ["--timeout", HANG_SECONDS]),  # Last, since a kernel that spins slows its device's others.
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.j) as pool:
        pack = collection.write_pack(Path(folder) / "pack.json", [*faulty, *correct], arguments.target)
        muster.build(muster.Manifest.load([pack]))
        jobs = {(s.name, r): pool.submit(fails_recipe, pack, s.name, r) for s in plain for r in RECIPES}
        failed = {key: job.result() for key, job in jobs.items()}
        misjudged: set[str] = set()
        for specimens, options in groups:
            sweeps = [pool.submit(sweep, pack, specimens, seed, options) for seed in range(arguments.seeds)]
            misjudged = misjudged.union(*(job.result() for job in sweeps))

    print(
        f"| {arguments.target} | Kernels | Muster, {arguments.seeds} seeds | {' | '.join(RECIPES.values())} |"
    )
    print("|---|---|---|---|---|")
    rows = {kind: here for kind, group in kinds.items() if (here := [s for s in group if s in faulty])}
    for title, specimens in (rows | {"**Faults caught**": faulty, "**False alarms**": correct}).items():
        wrong = sum(specimen.name in misjudged for specimen in specimens)
        tried = [specimen for specimen in specimens if specimen in plain]
        share = f" of {len(tried)}" * (tried != specimens)
        counts = [f"{sum(failed[s.name, r] for s in tried)}{share}" if tried else "-" for r in RECIPES]
        ours = wrong if specimens is correct else len(specimens) - wrong
        print(f"| {title} | {len(specimens)} | {ours} | {' | '.join(counts)} |")
    for recipe, title in RECIPES.items():
        names = ", ".join(specimen.name for specimen in correct if failed.get((specimen.name, recipe)))
        print(f"\nFalse alarms of {title}: {names or 'none'}.")
    return int(bool(misjudged))


if __name__ == "__main__":
    sys.exit(main())
