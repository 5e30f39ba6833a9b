"""`muster sweep`, `muster merge` and `muster repro`."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from muster import MusterError, Unavailable
from muster.builds import building
from muster.catalogue.project import enter_project
from muster.cli import options, sizes
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.errors import unknown
from muster.terminal import one_line, printable, warn
from muster_sweep.cases.case import parse_case
from muster_sweep.planning.settings import Settings, parse_shard
from muster_sweep.planning.sources import load_sources
from muster_sweep.planning.specs import make_spec
from muster_sweep.reporting import text
from muster_sweep.store.folders import new_folder
from muster_sweep.store.results import open_run
from muster_sweep.store.writing import Store, claimed
from muster_sweep.sweeping import coverage_of, run_sweep
from muster_sweep.verdicts import Verdict
from muster_sweep.workers.template import Template

_FAILURES_SHOWN = 50
_FILE_OPTIONS = ("pack", "suite", "problems", "since", "known")


def sweep(arguments: argparse.Namespace) -> int:
    if arguments.resume and not arguments.run:
        raise MusterError("--resume needs --run DIR, the folder of the run to finish")
    # The template is forked first, so that it holds neither the run's lock nor a device.
    with (
        closing(Template(may_fork=True)) as template,
        claimed(arguments.run or new_folder(), arguments.resume) as store,
    ):
        arguments = _remembered(arguments, store)
        problems, query = sizes.problems_of(arguments), options.query_of(arguments)
        given = {
            "level": arguments.level,
            "seed": arguments.seed,
            "timeout": arguments.timeout,
            "workers": arguments.jobs,
            "checker": arguments.checker,
            "work_limit": arguments.work_limit,
            "hosts": tuple(arguments.host),
            "shard": arguments.shard and parse_shard(arguments.shard),
            "since": arguments.since and Path(arguments.since),
            "known": arguments.known and Path(arguments.known),
        }
        settings = Settings(**{key: value for key, value in given.items() if value is not None})
        manifest, suites = load_sources(arguments)
        coverage = coverage_of(manifest, options.selected(manifest, query), problems, suites)
        if coverage.instances:  # Otherwise nothing runs, which has an exit status of its own.
            coverage.errors += options.unmet(manifest, query)
        run_sweep(manifest, coverage, query.targets(), settings, store, template)
    return _conclude(store.folder)


def _remembered(arguments: argparse.Namespace, store: Store) -> argparse.Namespace:
    """A run keeps its first command's options, and they stand in for those that `--resume` leaves out."""
    facts = store.facts()
    if "arguments" not in facts:
        _take_project_defaults(arguments)
    given = {
        key: _absolute(value) if key in _FILE_OPTIONS else value
        for key, value in vars(arguments).items()
        if value not in (None, []) and key not in ("run", "resume")
    }
    chosen = facts.get("arguments", {}) | given
    if "planned" not in facts:
        store.note(arguments=chosen)
    return argparse.Namespace(**(vars(arguments) | chosen)) if "arguments" in facts else arguments


def _take_project_defaults(arguments: argparse.Namespace) -> None:
    if not arguments.suite:
        options.take_project_sources(arguments)
    if not arguments.known and (known := enter_project().known):
        arguments.known = str(known)


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_absolute, value))
    return str(Path(value).absolute() if Path(value).exists() else value)


def merge(arguments: argparse.Namespace) -> int:
    from muster_sweep.store import merging

    merging.merge(arguments.shards, arguments.run)
    return _conclude(arguments.run)


def _conclude(folder: Path) -> int:
    run = open_run(folder)
    print(text.as_text(run, _FAILURES_SHOWN))
    return run.exit_status


def repro(arguments: argparse.Namespace) -> int:
    from muster_sweep.diagnosis.foreground import run_in_foreground

    case, manifest = parse_case(arguments.case), options.load_manifest(arguments)
    instance = manifest.get(arguments.instance)
    try:
        devices = {str(device): device for device in manifest.devices.running(instance)}
    except Unavailable as reason:
        warn(f"{instance.name}: {reason}")
        return EXIT_NOTHING_RAN
    if arguments.device not in (None, *devices):
        raise MusterError(unknown("device for this instance", arguments.device, devices))
    device = devices[arguments.device or next(iter(devices))]
    (built,) = building.build_all([instance], manifest.devices)
    if isinstance(built, MusterError):
        raise built
    checker = arguments.checker or ("numpy" if case.repeats == 1 and not case.is_periodic else None)
    spec = make_spec(manifest, device, checker, sharing=1, note=warn)
    print(one_line(f"Running {instance.name} on {device} with {case}"), flush=True)
    found = run_in_foreground(built, spec, case, arguments.save)
    pattern = found.pattern and f"Pattern: {found.pattern}."
    print(
        printable(
            "\n".join(filter(None, (f"{found.verdict}: {found.fact}".rstrip(": "), pattern, found.cause)))
        )
    )
    return (
        EXIT_FAILURE if found.verdict.failed else 0 if found.verdict is Verdict.passed else EXIT_NOTHING_RAN
    )
