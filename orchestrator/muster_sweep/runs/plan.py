"""Freezing a sweep's plan: which instance meets which problems, in which batch, on which devices."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, field

from muster import Device, Instance, Manifest, MusterError, Problem, Unavailable, building
from muster.linting import Linter
from muster.matching import Matcher
from muster.suites import TypedTest
from muster.terminal import Status
from muster_sweep.cases.contract import data_contract
from muster_sweep.execution.batches import Batch
from muster_sweep.execution.portable import portable
from muster_sweep.execution.runner import Site
from muster_sweep.runs.sites import make_site
from muster_sweep.verdicts import Verdict

#: On the host, a suite's problems with more multiply-adds than this are reported as not run.
HOST_WORK_LIMIT = 1 << 30
_BATCH_SIZE = 48
_WORKERS_PER_GPU = 4


class Settings(Struct, frozen=True, kw_only=True):
    level: str = "default"
    seed: int = 0
    timeout: float | None = None
    workers: int | None = None
    #: "device", "numpy", or None for the device checker wherever it can be built.
    checker: str | None = None
    work_limit: int = HOST_WORK_LIMIT


class Job(Struct):
    """One instance on one set of problems: the sweep's, or those of one of a suite's tuples."""

    instance: Instance
    problems: tuple[Problem, ...]
    test: str = ""
    #: Set for a job that is settled without running.
    verdict: Verdict | None = None
    reason: str = ""


class Assignment(Struct, frozen=True):
    """A batch, and the sites that can run it."""

    batch: Batch
    sites: tuple[Site, ...]


class Plan(Struct):
    jobs: list[Job]
    assignments: list[Assignment] = field(default_factory=list)
    workers: int = 1
    notes: list[str] = field(default_factory=list)


def suite_jobs(
    tests: Sequence[TypedTest],
    registered: Sequence[Instance],
    selected: Sequence[Instance],
    problems: Sequence[Problem],
) -> tuple[list[Job], list[str]]:
    """Each tuple's jobs among the selected instances, and an error for each that matches nothing registered.

    Problems, if any are given, replace the tuples' own.
    """
    matcher, chosen = Matcher(registered), set(map(id, selected))
    shared = tuple(problems)  # Jobs are batched together only if they hold the very same tuple.
    jobs, errors = [], []
    for test in tests:
        try:
            matches = matcher.matching(test)
        except MusterError as error:
            errors.append(str(error))
            continue
        jobs += [Job(i, shared or test.problems, str(test)) for i in matches if id(i) in chosen]
    return jobs, errors


def make_plan(manifest: Manifest, jobs: list[Job], settings: Settings) -> Plan:
    plan = Plan(jobs)
    devices: dict[int, tuple[Device, ...]] = {}
    for number, job in enumerate(jobs):
        try:
            devices[number] = manifest.devices.running(job.instance)
        except Unavailable as reason:
            job.verdict, job.reason = Verdict.no_device, str(reason)
    status = Status()
    built = building.build_all(
        (jobs[number].instance for number in devices),
        manifest.devices,
        lambda done, total: status.show(f"Building {done:,} of {total:,} modules"),
    )
    status.clear()
    groups: dict[object, list[tuple[int, Instance]]] = defaultdict(list)
    linter = Linter(manifest.devices)
    for number, instance in zip(devices, built, strict=True):
        job = jobs[number]
        try:
            if isinstance(instance, MusterError):
                raise instance
            linter.check(job.instance, devices[number])
            groups[data_contract(instance), id(job.problems), devices[number]].append(
                (number, portable(instance))
            )
        except MusterError as error:
            job.verdict, job.reason = Verdict.load_error, str(error)
    total = sum(map(len, groups.values()))
    used = list(dict.fromkeys(device for members in groups.values() for device in devices[members[0][0]]))
    plan.workers = min(settings.workers or _default_workers(used), max(total, 1))
    sites = {}
    for device in used:
        sharing = plan.workers if device.target == "host" else min(plan.workers, _WORKERS_PER_GPU)
        sites[device] = make_site(manifest, device, settings.checker, sharing, plan.notes.append)
    for members in groups.values():
        first = members[0][0]
        is_host = devices[first][0].target == "host"
        # A GPU gains most from sharing references, and the host from keeping every core busy to the end.
        size = min(math.ceil(total / (plan.workers * (4 if is_host else 1))), _BATCH_SIZE)
        members.sort(key=lambda member: (member[1].tile or (), member[1].stages or 0))
        for start in range(0, len(members), size):
            numbers, instances = zip(*members[start : start + size], strict=True)
            limit = settings.work_limit if is_host and jobs[first].test else None
            batch = Batch(
                numbers,
                instances,
                jobs[first].problems,
                settings.level,
                settings.seed,
                settings.timeout,
                limit,
            )
            plan.assignments.append(Assignment(batch, tuple(sites[device] for device in devices[first])))
    plan.workers = min(plan.workers, max(len(plan.assignments), 1))
    return plan


def _default_workers(devices: Sequence[Device]) -> int:
    cores = len(os.sched_getaffinity(0))
    return min(sum(cores if device.target == "host" else _WORKERS_PER_GPU for device in devices) or 1, cores)
