"""`muster list` and `muster show`."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

from msgspec import Struct

from muster.catalogue.manifest import Manifest, find_instance
from muster.catalogue.view import View
from muster.cli import options, sizes
from muster.launch.binding import why_unsupported
from muster.model.instance import Instance
from muster.model.parameters import runtime_parameters
from muster.model.problems import Problem
from muster.packs.records import record
from muster.terminal import one_line, printable


class _Support(Struct):
    """`supported` is None where the instance's own library decides."""

    supported: bool | None
    reason: str | None

    def __str__(self) -> str:
        if self.supported is None:
            return str(self.reason)
        return "yes" if self.supported else f"no: {self.reason}"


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


def _selected(arguments: argparse.Namespace) -> tuple[Manifest, View]:
    manifest = options.load_manifest(arguments)
    return manifest, options.selected(manifest, options.query_of(arguments))


def configure_list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "--count", action="store_true", help="print only how many; with sizes, how many support them"
    )
    options.add_filters(parser)
    sizes.add_sizes(parser)


def run_list(arguments: argparse.Namespace) -> int:
    problems = sizes.problems_of(arguments)
    _, instances = _selected(arguments)
    if arguments.count and not problems:
        print(len(instances))
    elif arguments.count:
        print(sum(_support(instance, problems).supported is not False for instance in instances))
    elif arguments.format == "json":
        sys.stdout.write("[")
        for number, instance in enumerate(instances):
            sys.stdout.write((",\n" if number else "") + json.dumps(_record(instance, problems)))
        print("]")
    elif instances:
        sys.stdout.writelines(_lines(instances, problems))
    else:
        print("No instance matches.")
    return 0


#: What `list` prints after the name: a heading, a table's column, and a function from its value to the cell.
_COLUMNS: list[tuple[str, str, Callable[[Any], object]]] = [
    ("PACK", "pack", str),
    ("OP", "signature", lambda signature: signature.operation.name),
    ("TARGET", "target", str),
    ("A", "signature", lambda signature: signature.a),
    ("B", "signature", lambda signature: signature.b or "-"),
    ("DS", "signature", lambda signature: ",".join(map(str, signature.ds)) or "-"),
    ("OUT", "signature", lambda signature: signature.out or "-"),
    ("ACC", "signature", lambda signature: signature.acc),
    ("TILE", "tiling", lambda tiling: "x".join(map(str, tiling.tile or "-"))),
    ("EPILOGUE", "signature", lambda signature: signature.epilogue),
]
#: This follows them if any instance has such keys.
_DETAILS = ("MORE", "signature", lambda signature: ",".join(signature.details) or "-")


def _lines(instances: View, problems: Sequence[Problem]) -> Iterator[str]:
    """The lines that `list` prints. Each column is made twice, first for its width, so memory stays small."""

    def column(title: str, source: str, cell: Callable[[Any], object]) -> Iterator[str]:
        return chain([title], instances.values(source, lambda value: one_line(cell(value))))

    makers: list[Callable[[], Iterator[str]]] = [lambda: chain(["NAME"], map(one_line, instances.names()))]
    has_details = any(instances.values("signature", lambda signature: bool(signature.details)))
    makers += [partial(column, *each) for each in (*_COLUMNS, *[_DETAILS] * has_details)]
    columns = [map(str.ljust, make(), repeat(max(map(len, make())))) for make in makers]
    support = [chain(["SUPPORTED"], (one_line(_support(i, problems)) for i in instances))] if problems else []
    return ("  ".join(cells).rstrip() + "\n" for cells in zip(*columns, *support, strict=True))


def configure_show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("instance", metavar="NAME", help="an instance's name, or pack/name")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    options.add_filters(parser)
    sizes.add_sizes(parser)


def run_show(arguments: argparse.Namespace, more: Callable[[Manifest, Instance], dict[str, Any]]) -> int:
    """The orchestrator registers this command, and gives `more` details that only it knows."""
    import yaml

    problems = sizes.problems_of(arguments)
    manifest, selected = _selected(arguments)
    instance = find_instance(manifest, selected, arguments.instance)
    added = more(manifest, instance)
    details: dict[str, Any] = _record(instance, problems) | {
        "origin": instance.origin,
        "told": sorted(runtime_parameters(instance)),
    }
    if arguments.format == "json":
        print(json.dumps(details | added, indent=2))
        return 0
    if problems:
        del details["reason"]
        details["supported"] = {str(problem): str(_support(instance, [problem])) for problem in problems}
    for key in ("prepare", "launch"):
        details[key] = [{k: v for k, v in step.items() if v is not None} for step in details[key]]
    shown = {key: value for key, value in details.items() if value not in (None, [], {})}
    text = yaml.safe_dump(shown, sort_keys=False, default_flow_style=None, width=110, allow_unicode=True)
    print(printable(text + (yaml.safe_dump(added, sort_keys=False) if added else "")), end="")
    return 0
