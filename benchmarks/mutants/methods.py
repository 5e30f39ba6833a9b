"""The methods that look for the mutants' faults."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from detecting import Sweep, first_failures

import muster
import muster_sweep
from muster.model.parameters import runtime_parameters

SEEDS = ("seed0", "seed1", "seed2")
#: Multiply-adds. The cases above this are there for the width of indices.
DEEP_WORK = 2**32
SWEEPS = {
    "quiet": Sweep(is_quiet=True),
    **{name: Sweep(seed=seed) for seed, name in enumerate(SEEDS)},
    "deep": Sweep("deep", work_limit=DEEP_WORK),
}
METHODS = (*SWEEPS, "racecheck")
#: A method gives each instance an outcome: one of these two, or else a line about the fault that it found.
PASSED, TIMED_OUT = "passed", "timed out"
#: racecheck's outcome where it reports a race, whatever the results were.
HAZARD = "hazards"
#: The start of an outcome which says nothing of the instance, since the method itself went wrong.
BROKEN = "broken"
#: More tiles than an H100 has multiprocessors.
MANY_TILES = 136
HAZARDS = re.compile(r"RACECHECK SUMMARY: (\d+) hazard")
VERDICT = re.compile(rf"^({'|'.join(muster_sweep.Verdict)})\b.*", re.MULTILINE)


def shows_fault(outcome: str) -> bool:
    return outcome not in (PASSED, TIMED_OUT) and not outcome.startswith(BROKEN)


def _outcome(verdict: muster_sweep.Verdict, detail: str) -> str:
    if verdict == "passed":
        return PASSED
    is_fault = verdict.failed and verdict not in ("untested", "load_error")
    return f"{verdict} {detail}" if is_fault else f"{BROKEN}: {verdict} {detail}"


def sweep(pack: Path, names: list[str], method: str, timeout: float) -> dict[str, str]:
    """The deep level keeps a sweep's own timeout, since its largest cases launch millions of blocks."""
    found = first_failures(pack, names, SWEEPS[method], None if method == "deep" else timeout)
    return {name: _outcome(*own) for name, own in zip(names, found, strict=True)}


def racecheck_case(instance: muster.Instance) -> str:
    """A problem that fills the pipeline, has slices of k, and gives a persistent block a second tile."""
    if instance.op == "reduce":
        return "m=8,n=64,k=512"
    m, n, k = instance.tile
    slices = 1 if instance.split == "none" else 3
    is_persistent = "sm_count" in runtime_parameters(instance) and slices == 1
    sizes = f"m={m * (MANY_TILES // 2 if is_persistent else 2)},n={2 * n}"
    return f"{sizes},k={k * ((instance.stages or 6) + 2) * slices},split_k={slices}"


def _racecheck(pack: Path, instance: muster.Instance, seconds: float) -> str:
    """It is also credited with a wrong result or a crash that shows while it slows the kernel."""
    command = ["timeout", "--signal=KILL", str(seconds), "compute-sanitizer", "--tool", "racecheck"]
    command += [sys.executable, "-m", "muster", "repro", instance.name, "--pack", str(pack)]
    with tempfile.TemporaryFile("w+") as log:
        ended = subprocess.run([*command, "--case", racecheck_case(instance)], stdout=log, stderr=log)
        log.seek(0)
        text = log.read()
    hazards, verdict = HAZARDS.search(text), VERDICT.search(text)
    if "Race reported" in text or (hazards and int(hazards[1])):
        return HAZARD
    if ended.returncode == -9:
        return TIMED_OUT
    if not (hazards and verdict):
        return f"{BROKEN}: {text[-500:]}"
    return _outcome(muster_sweep.Verdict(verdict[1]), verdict[0].partition(": ")[2])


def racecheck(pack: Path, names: list[str], seconds: float) -> dict[str, str]:
    instances = list(map(muster.Manifest.load([pack]).get, names))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(names, pool.map(lambda i: _racecheck(pack, i, seconds), instances), strict=True))
