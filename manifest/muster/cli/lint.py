"""`muster lint`."""

import argparse
import json

from muster.cli import options
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.terminal import counted, one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")
    options.add_filters(parser)


def run(arguments: argparse.Namespace) -> int:
    from muster.launch.linting import Level, Linter

    manifest = options.load_manifest(arguments)
    instances = options.selected(manifest, options.query_of(arguments))
    linter = Linter(manifest.devices)
    found = [(i, finding) for i in instances for finding in dict.fromkeys(linter.findings(i))]
    failed = {id(instance) for instance, finding in found if finding.level is not Level.unchecked}
    status = 0 if instances else EXIT_NOTHING_RAN
    if failed or manifest.errors:
        status = EXIT_FAILURE
    if arguments.format == "json":
        findings = [
            {"name": i.name, "pack": i.pack, "failed": f.level is not Level.unchecked, "message": f.message}
            for i, f in found
        ]
        print(json.dumps({"instances": len(instances), "findings": findings}, indent=2))
        return status
    unchecked: dict[str, list[str]] = {}
    for instance, finding in found:
        if finding.level is Level.unchecked:
            unchecked.setdefault(finding.message, []).append(instance.name)
        else:
            print(one_line(f"{instance.origin}: {instance.name}: {finding.message}"))
    for message, names in unchecked.items():
        subject = counted(len(names), "instance") if len(names) > 1 else names[0]
        print(one_line(f"not checked: {subject}: {message}"))
    unchecked_count = len({id(instance) for instance, _ in found} - failed)
    tally = {
        "at fault": len(failed),
        "not fully checked": unchecked_count,
        "sound": len(instances) - len(failed) - unchecked_count,
    }
    summary = ", ".join(f"{count:,} {word}" for word, count in tally.items() if count)
    print(f"{counted(len(instances), 'instance')}: {summary}" if instances else "No instance matches.")
    return status
