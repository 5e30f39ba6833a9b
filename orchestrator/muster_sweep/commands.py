"""`muster sweep`, `muster merge` and `muster repro`."""

import argparse
from contextlib import closing
from pathlib import Path

from muster import MusterError, Unavailable
from muster.builds import building
from muster.catalogue.query import named
from muster.cli import options, sizes
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.errors import unknown
from muster.terminal import one_line, printable, warn
from muster_sweep.cases.case import parse_case
from muster_sweep.planning import remembering
from muster_sweep.planning.settings import Settings, parse_shard
from muster_sweep.planning.sources import load_sources
from muster_sweep.planning.specs import make_spec
from muster_sweep.reporting import text
from muster_sweep.store import history
from muster_sweep.store.folders import new_folder
from muster_sweep.store.results import open_run
from muster_sweep.store.writing import claimed
from muster_sweep.sweeping import coverage_of, run_sweep
from muster_sweep.verdicts import Verdict
from muster_sweep.workers.template import Template

_FAILURES_SHOWN = 50


def sweep(arguments: argparse.Namespace) -> int:
    if arguments.resume and not arguments.run:
        raise MusterError("--resume needs --run DIR, the folder of the run to finish")
    plugins = arguments.loaded_plugins
    # The template is forked first, so that it holds neither the run's lock nor a device.
    with (
        closing(Template(may_fork=True)) as template,
        claimed(arguments.run or new_folder(), arguments.resume) as store,
    ):
        arguments = remembering.completed(arguments, store)
        problems, query = sizes.problems_of(arguments), options.query_of(arguments)
        given = {
            "level": arguments.level,
            "seed": arguments.seed,
            "timeout": arguments.timeout,
            "workers": arguments.jobs,
            "checker": arguments.checker,
            "work_limit": arguments.work_limit,
            "quiet_device": arguments.quiet_device,
            "hosts": tuple(arguments.host),
            "shard": arguments.shard and parse_shard(arguments.shard),
            "since": arguments.since and Path(arguments.since),
            "known": arguments.known and Path(arguments.known),
            "stops_at_failure": arguments.exitfirst,
        }
        settings = Settings(**{key: value for key, value in given.items() if value is not None})
        manifest, suites = load_sources(arguments, plugins)
        selected = options.selected(manifest, query)
        if arguments.only and len(selected := named(selected, arguments.only)) < len(arguments.only):
            warn(f"of those that failed, only {len(selected):,} are still registered and selected")
        coverage = coverage_of(manifest, selected, problems, suites)
        if coverage.instances:  # Otherwise nothing runs, which has an exit status of its own.
            coverage.errors += options.unmet(manifest, query)
        run_sweep(manifest, coverage, query.targets(), settings, store, template)
    return _conclude(store.folder)


def merge(arguments: argparse.Namespace) -> int:
    from muster_sweep.store import merging

    merging.merge(arguments.shards, arguments.run)
    history.remember(arguments.run)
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
    is_simple = case.repeats == 1 and not case.is_periodic and case.surroundings == "quiet"
    checker = arguments.checker or ("numpy" if is_simple else None)
    spec = make_spec(manifest, device, checker, sharing=1, note=warn)
    print(one_line(f"Running {instance.name} on {device} with {case}"), flush=True)
    if any(step.is_pickled for step in instance.functions):
        warn("it has your edits to top-level functions; to try new constants or inner functions, check again")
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
