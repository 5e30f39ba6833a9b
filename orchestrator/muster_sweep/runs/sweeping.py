"""A sweep, from its selection to its stored results."""

import math
import os
import secrets
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import msgspec

from muster import Instance, Manifest, MusterError, Problem
from muster.cache import cache_folder
from muster.errors import unknown
from muster.instance import COUNTS
from muster.problems import parse_counts
from muster.suites import Suite, find_suite
from muster.terminal import Status, counted
from muster_sweep.cases.derive import LEVELS
from muster_sweep.execution.batches import Update
from muster_sweep.runs import store
from muster_sweep.runs.plan import HOST_WORK_LIMIT, Job, Plan, Settings, make_plan, suite_jobs
from muster_sweep.runs.results import Run, open_run

PathLike = str | os.PathLike[str]


def sweep(
    manifest: Manifest,
    instances: Iterable[Instance] | None = None,
    *,
    problems: Iterable[Problem] = (),
    suites: Iterable[PathLike] = (),
    run: PathLike | None = None,
    level: str = "default",
    seed: int = 0,
    timeout: float | None = None,
    workers: int | None = None,
    checker: str | None = None,
    work_limit: int = HOST_WORK_LIMIT,
) -> Run:
    """Check a manifest's instances, or some of them, as `muster sweep` does, and return the stored run."""
    settings = Settings(
        level=level, seed=seed, timeout=timeout, workers=workers, checker=checker, work_limit=work_limit
    )
    found = [find_suite(name, manifest.plugins) for name in suites]
    selected = list(manifest if instances is None else instances)
    return run_sweep(
        manifest, selected, list(problems), found, [], None if run is None else Path(run), settings
    )


def check_settings(settings: Settings) -> None:
    if settings.level not in LEVELS:
        raise MusterError(unknown("level", settings.level, LEVELS))
    if settings.checker not in (None, "device", "numpy"):
        raise MusterError(unknown("checker", settings.checker, ("device", "numpy")))
    if settings.timeout is not None and not 0 < settings.timeout < math.inf:
        raise MusterError(f"the timeout is a number of seconds above 0, not {settings.timeout}")
    if not 0 <= settings.seed < 2**32:
        raise MusterError(f"the seed is a whole number from 0 to 2**32 - 1, not {settings.seed}")
    if settings.workers is not None and settings.workers < 1:
        raise MusterError(f"a sweep needs at least one worker, not {settings.workers}")


def run_sweep(
    manifest: Manifest,
    selected: list[Instance],
    problems: list[Problem],
    suites: list[Suite],
    targets: list[str],
    folder: Path | None,
    settings: Settings,
) -> Run:
    started = time.monotonic()
    check_settings(settings)
    for size in {getattr(problem, name) for problem in problems for name in COUNTS} - {None}:
        parse_counts([size])
    folder = folder or cache_folder() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    store.refuse_existing(folder)
    errors: list[str] = []
    if suites:
        jobs, errors = suite_jobs(
            [test for suite in suites for test in suite.tests], list(manifest), selected, problems
        )
    else:
        shared = tuple(problems) or (Problem(),)
        jobs = [Job(instance, shared) for instance in selected]
    plan = make_plan(manifest, jobs, settings)
    errors = [*manifest.errors, *manifest.devices.errors, *errors]
    devices = {site.device for assignment in plan.assignments for site in assignment.sites}
    facts = {
        "muster": version("kernel-muster"),
        "level": settings.level,
        "seed": settings.seed,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "targets": targets,
        "errors": errors,
        "notes": plan.notes,
        "devices": msgspec.to_builtins(sorted(devices, key=str)),
    }
    stored = store.Store(folder, jobs, facts)
    try:
        if plan.assignments:
            errors += dict.fromkeys(_execute(plan, stored))
        stored.note(errors=errors, seconds=round(time.monotonic() - started, 3))
    finally:
        stored.close()
    return open_run(folder)


def _execute(plan: Plan, stored: store.Store) -> list[str]:
    from muster_sweep.runs.fanout import fan_out

    status, started = Status(), time.monotonic()
    total = sum(len(assignment.batch.jobs) for assignment in plan.assignments)
    finished: set[int] = set()
    failing: set[int] = set()
    cases = 0

    def receive(update: Update) -> None:
        nonlocal cases
        stored.add(update)
        cases += update.cases
        finished.update(job for job, _, _ in update.finished)
        failing.update(job for job, _ in update.findings)
        done = f"{len(finished):,} of {total:,} done"
        seconds = time.monotonic() - started
        status.show(f"{done}, {len(failing):,} failing; {counted(cases, 'case')} in {seconds:.0f} s")

    try:
        return fan_out(plan, receive)
    finally:
        status.clear()
