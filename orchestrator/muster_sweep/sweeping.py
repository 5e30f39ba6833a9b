"""A sweep, from its coverage to its stored results."""

import datetime
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster import Instance, Manifest, MusterError, Problem
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import Suite, find_suite
from muster.errors import UnknownTarget
from muster.files.fields import several
from muster.files.known import read_known
from muster.terminal import counted
from muster_sweep.execution.spare import WarmUp
from muster_sweep.planning import jobs
from muster_sweep.planning.coverage import Coverage
from muster_sweep.planning.hosts import LOCAL, find_hosts
from muster_sweep.planning.plan import Plan
from muster_sweep.planning.settings import Settings
from muster_sweep.store import history, schema
from muster_sweep.store.folders import new_folder
from muster_sweep.store.results import Run, open_run
from muster_sweep.store.writing import Store, claimed
from muster_sweep.workers.dispatch import Dispatch
from muster_sweep.workers.progress import Progress
from muster_sweep.workers.template import Template

if TYPE_CHECKING:  # Only `check` runs batches in this process.
    from muster_sweep.workers.in_process import WarmWorker

PathLike = str | os.PathLike[str]


def sweep(
    manifest: Manifest,
    instances: Iterable[Instance] | Instance | None = None,
    *,
    problems: Iterable[Problem] | Problem = (),
    suites: Iterable[PathLike] | PathLike = (),
    run: PathLike | None = None,
    level: str = "default",
    seed: int = 0,
    timeout: float | None = None,
    workers: int | None = None,
    checker: str | None = None,
    work_limit: int | None = None,
    quiet_device: bool = False,
    hosts: Iterable[str] = (),
    shard: tuple[int, int] | None = None,
    resume: bool = False,
    since: PathLike | None = None,
    known: PathLike | None = None,
) -> Run:
    """Check a manifest's instances, or some of them, as `muster sweep` does, and return the stored run."""
    with closing(Template()) as template:
        return sweep_with(
            template,
            manifest,
            instances,
            problems=problems,
            suites=suites,
            run=run,
            level=level,
            seed=seed,
            timeout=timeout,
            workers=workers,
            checker=checker,
            work_limit=work_limit,
            quiet_device=quiet_device,
            hosts=tuple(several(hosts)),
            shard=shard,
            resume=resume,
            since=since,
            known=known,
        )


def sweep_with(
    template: "Template | WarmWorker",
    manifest: Manifest,
    instances: Iterable[Instance] | Instance | None = None,
    *,
    problems: Iterable[Problem] | Problem = (),
    suites: Iterable[PathLike] | PathLike = (),
    run: PathLike | None = None,
    resume: bool = False,
    since: PathLike | None = None,
    known: PathLike | None = None,
    **options: Any,
) -> Run:
    """As `sweep`, with the workers that a template forks or with one in this process."""
    settings = Settings(
        since=None if since is None else Path(since), known=None if known is None else Path(known), **options
    )
    problems = several(problems)
    for problem in problems:
        if not isinstance(problem, Problem):
            raise MusterError(f"problems holds {problem!r}; write each as muster.Problem(m, n, k)")
    found = [find_suite(name, manifest.plugins) for name in several(suites)]
    selected = manifest.select() if instances is None else several(instances)
    with claimed(new_folder() if run is None else Path(run), resume) as store:
        coverage = coverage_of(manifest, selected, problems, found)
        run_sweep(manifest, coverage, [], settings, store, template)
    return open_run(store.folder)


def coverage_of(
    manifest: Manifest, instances: Sequence[Instance], problems: list[Problem], suites: list[Suite]
) -> Coverage:
    coverage = Coverage(instances, problems)
    if suites:
        coverage.match((test for suite in suites for test in suite.tests), Matcher(manifest))
    return coverage


def run_sweep(
    manifest: Manifest,
    coverage: Coverage,
    targets: list[str],
    settings: Settings,
    store: Store,
    template: "Template | WarmWorker",
) -> None:
    """Fill a new store, or finish the run that it holds."""
    started, stored = time.monotonic(), store.facts()
    if isinstance(template, Template) and coverage.instances and LOCAL in (settings.hosts or [LOCAL]):
        with suppress(UnknownTarget):
            _start_up(manifest, coverage.instances[0].target, template)
    known = read_known(settings.known) if settings.known else ()
    definition = settings.method() | {"problems or suites": coverage.digest()}
    if settings.shard:
        definition |= {"number of shards": settings.shard[1], **coverage.keep_shard(*settings.shard)}
    plan = Plan(manifest, coverage, find_hosts(manifest, settings.hosts), settings)
    if "planned" in stored:
        ours = definition | {"shard": settings.shard and list(settings.shard)}
        if difference := schema.difference(stored["definition"] | {"shard": stored["shard"]}, ours):
            raise jobs.not_resumable(store, f"it differs in {difference}")
        errors = jobs.plan_remaining_jobs(coverage, plan, settings, store)
    else:
        errors = []
        jobs.plan_jobs(coverage, plan, settings, store)
    plan.notes += stored.get("notes", ())
    plan.close()
    errors += [
        *manifest.errors,
        *manifest.devices.errors,
        *coverage.errors,
        *stored.get("lasting errors", ()),
    ]
    store.note(
        planned=stored.get("planned") or time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        muster=version("kernel-muster"),
        definition=definition,
        shard=settings.shard,
        targets=targets,
        known=known,
        today=datetime.date.today(),
        errors=errors,
        notes=list(dict.fromkeys(plan.notes)),
        seconds=None,
    )
    if "arguments" in stored and coverage.instances:  # A mistyped filter must not hide the last failures.
        history.remember(store.folder)
    seconds, progress = None, Progress(store, plan.jobs, known)
    try:
        if "planned" not in stored:
            progress.add_planned()
        dispatch = Dispatch(plan, store, progress, settings.stops_at_failure)
        errors += _execute(dispatch, template)
        if not dispatch.is_stopped:
            errors += [] if settings.shard else store.idle_tuples()
            seconds = round((stored.get("seconds") or 0) + time.monotonic() - started, 3)
    finally:
        progress.close()
        store.record_changed_files(plan.changed_files())
        errors += store.facts().get("lasting errors", ())
        store.note(errors=list(dict.fromkeys(errors)), notes=list(dict.fromkeys(plan.notes)), seconds=seconds)


def _start_up(manifest: Manifest, target: str, template: Template) -> None:
    """Begin on what is slow. The checker's compiler is loaded while a driver starts. Raises UnknownTarget."""
    backend = manifest.devices.backend_for(target)
    template.fork_ahead(warm_up := WarmUp.of(backend))
    if warm_up:
        with ThreadPoolExecutor(1) as pool, suppress(Exception):  # Whoever needs the compiler reports that.
            pool.submit(manifest.devices.of, backend)
            backend.compiler(target)


def _execute(dispatch: Dispatch, template: "Template | WarmWorker") -> list[str]:
    plan = dispatch.plan
    if not isinstance(template, Template):
        template.run(dispatch)
    elif plan.items and not dispatch.is_stopped:
        from muster_sweep.workers.controller import fan_out

        fan_out(dispatch, template)
    if dispatch.is_stopped:
        dispatch.errors.append("-x stopped the sweep at its first failure; to finish it, add --resume")
    if stranded := [item for item in dispatch.waiting if not dispatch.can_run(item)]:
        batches = counted(sum(len(plan.items[item].batches) for item in stranded), "batch")
        dispatch.errors.append(f"no device is left for {batches}; mend or replace it, and add --resume")
    return dispatch.errors
