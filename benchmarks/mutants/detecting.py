"""Running a sweep's cases up to an instance's first failure. Explaining that would take most of the time."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import muster
from muster_sweep import Verdict
from muster_sweep.batches.records import Batch
from muster_sweep.batches.trials import Trials
from muster_sweep.execution.client import Client
from muster_sweep.execution.supervisor import Supervisor
from muster_sweep.planning.specs import make_spec

WORKERS = 6


class Sweep(NamedTuple):
    level: str = "default"
    seed: int = 0
    is_quiet: bool = False
    work_limit: int | None = None


@cache
def _manifest(pack: Path) -> muster.Manifest:
    return muster.Manifest.load([pack])


@cache
def _supervisor(pack: Path, device: muster.Device) -> Supervisor:
    return Supervisor(make_spec(_manifest(pack), device, "device", WORKERS, print))


def _first_failure(pack: Path, sweep: Sweep, timeout: float | None, name: str) -> tuple[Verdict, str]:
    instance = _manifest(pack).get(name)
    device = _manifest(pack).devices.running(instance)[0]
    client = Client(_supervisor(pack, device), [instance], [0], timeout)
    limits = {"derived_work_limit": sweep.work_limit, "is_quiet": sweep.is_quiet}
    batch = Batch((0,), (instance,), (muster.Problem(),), sweep.level, sweep.seed, timeout, **limits)
    trials = [(case, 0) for case, _ in Trials(batch, device, lambda *_: None, client).cases()]
    hostile = [trial for trial in trials if trial[0].surroundings != "quiet"]
    has_run = False
    for chunk in filter(None, (hostile, [trial for trial in trials if trial[0].surroundings == "quiet"])):
        outcomes = client.run(chunk)
        for index, outcome in sorted(outcomes.items()):
            if outcome.verdict.failed:
                return outcome.verdict, f"at {chunk[index][0]}: {outcome.detail}"
        has_run |= len(outcomes) < len(chunk)
    return Verdict.passed if has_run else Verdict.untested, ""


def first_failures(
    pack: Path, names: list[str], sweep: Sweep, timeout: float | None
) -> Iterator[tuple[Verdict, str]]:
    """The hostile cases come first, since they end most searches."""
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(partial(_first_failure, pack, sweep, timeout), names, chunksize=3)
