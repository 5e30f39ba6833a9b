"""`muster sweep` and `muster repro`."""

import argparse

from muster import MusterError, Unavailable, building
from muster.cli import options, sizes
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.errors import unknown
from muster.terminal import one_line, printable, warn
from muster_sweep.cases.case import parse_case
from muster_sweep.reporting import text
from muster_sweep.runs.plan import HOST_WORK_LIMIT, Settings
from muster_sweep.runs.sites import make_site
from muster_sweep.runs.sources import load_sources
from muster_sweep.runs.sweeping import run_sweep
from muster_sweep.verdicts import Verdict

_FAILURES_SHOWN = 50


def sweep(arguments: argparse.Namespace) -> int:
    problems, query = sizes.problems_of(arguments), options.query_of(arguments)
    manifest, suites = load_sources(arguments)
    settings = Settings(
        level=arguments.level,
        seed=arguments.seed,
        timeout=arguments.timeout,
        workers=arguments.jobs,
        checker=arguments.checker,
        work_limit=arguments.work_limit or HOST_WORK_LIMIT,
    )
    selected = options.selected(manifest, query)
    run = run_sweep(manifest, selected, problems, suites, query.targets(), arguments.run, settings)
    print(text.as_text(run, _FAILURES_SHOWN))
    return run.exit_status


def repro(arguments: argparse.Namespace) -> int:
    from muster_sweep.execution.foreground import run_in_foreground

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
    checker = arguments.checker or ("numpy" if case.repeats == 1 else None)
    site = make_site(manifest, device, checker, sharing=1, note=warn)
    print(one_line(f"Running {instance.name} on {device} with {case}"), flush=True)
    found = run_in_foreground(built, site, case, arguments.save)
    pattern = found.pattern and f"Pattern: {found.pattern}."
    print(
        printable(
            "\n".join(filter(None, (f"{found.verdict}: {found.fact}".rstrip(": "), pattern, found.cause)))
        )
    )
    return (
        EXIT_FAILURE if found.verdict.failed else 0 if found.verdict is Verdict.passed else EXIT_NOTHING_RAN
    )
