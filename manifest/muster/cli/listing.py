"""`muster list` and `muster show`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from muster.binding import why_unsupported
from muster.cli import options, sizes
from muster.instance import Instance
from muster.manifest import only
from muster.problems import Problem
from muster.records import record
from muster.terminal import printable, table
from muster.told import told


class _Support(Struct):
    """`supported` is None where the instance's own library decides."""

    supported: bool | None
    reason: str | None

    def __str__(self) -> str:
        return (
            "yes" if self.supported else f"no: {self.reason}" if self.supported is False else str(self.reason)
        )


def _support(instance: Instance, problems: Sequence[Problem]) -> _Support:
    for problem in problems:
        if reason := why_unsupported(instance, problem):
            return _Support(False, reason if len(problems) == 1 else f"{reason} (at {problem})")
    return _Support(None, "decided at run time") if instance.decides_at_run_time else _Support(True, None)


def _record(instance: Instance, problems: Sequence[Problem]) -> dict[str, Any]:
    if not problems:
        return record(instance)
    support = _support(instance, problems)
    return record(instance) | {"supported": support.supported, "reason": support.reason}


def configure_list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "--count", action="store_true", help="print only how many; with sizes, how many support them"
    )
    options.add_filters(parser)
    sizes.add_sizes(parser)


def run_list(arguments: argparse.Namespace) -> int:
    problems = sizes.problems_of(arguments)
    instances = options.selected(options.load_manifest(arguments), options.query_of(arguments))
    if arguments.count:
        print(
            sum(not problems or _support(instance, problems).supported is not False for instance in instances)
        )
    elif arguments.format == "json":
        print("[" + ",\n".join(json.dumps(_record(instance, problems)) for instance in instances) + "]")
    elif instances:
        header = ["NAME", "PACK", "OP", "TARGET", "A", "B", "DS", "OUT", "ACC", "TILE", "EPILOGUE"]
        print(table([header + ["SUPPORTED"] * bool(problems), *(_row(i, problems) for i in instances)]))
    else:
        print("No instance matches.")
    return 0


def _row(instance: Instance, problems: Sequence[Problem]) -> list[object]:
    signature = instance.signature
    ds = ",".join(map(str, signature.ds)) or "-"
    tile = "x".join(map(str, instance.tile or "-"))
    row = [instance.name, instance.pack, instance.op, instance.target, signature.a, signature.b or "-", ds]
    row += [signature.out, signature.acc, tile, signature.epilogue]
    return [*row, _support(instance, problems)] if problems else row


def configure_show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("instance", metavar="NAME", help="an instance's name, or pack/name")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    options.add_filters(parser)
    sizes.add_sizes(parser)


def run_show(arguments: argparse.Namespace) -> int:
    import yaml

    problems = sizes.problems_of(arguments)
    manifest = options.load_manifest(arguments)
    instance = only(arguments.instance, options.selected(manifest, options.query_of(arguments)))
    details: dict[str, Any] = _record(instance, problems) | {
        "origin": instance.origin,
        "told": sorted(told(instance)),
    }
    if arguments.format == "json":
        print(json.dumps(details, indent=2))
        return 0
    if problems:
        del details["reason"]
        details["supported"] = {str(problem): str(_support(instance, [problem])) for problem in problems}
    details["launch"] = [{k: v for k, v in step.items() if v is not None} for step in details["launch"]]
    shown = {key: value for key, value in details.items() if value not in (None, [], {})}
    text = yaml.safe_dump(shown, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)
    print(printable(text), end="")
    return 0
