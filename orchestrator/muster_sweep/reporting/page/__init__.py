"""One self-contained HTML page. Its rows are embedded as JSON, and its scripts draw those in view."""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2
import msgspec

from muster.terminal import printable
from muster_sweep.reporting.contracts import Record
from muster_sweep.verdicts import Verdict

_ROWS_PER_LINE = 1000
_CONTRACTS_PER_BLOCK = 500
_SHARED_SCRIPTS = ("base", "address", "controls", "contract", "map", "failures", "table")
_SCRIPTS = {"sweep": ("coverage", "sweep"), "bench": ("bench",)}
#: A placeholder for the rows in the rendered template. Escaped text cannot contain it.
_GAP = "<rows/>"


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _embedded(value: object) -> str:
    """JSON in which nothing can end its `script` element."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).replace("<", "\\u003c")


class Contracts:
    """The instances' records, which would be most of a page. So it holds them in compressed blocks."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._pending: list[str] = []

    def add(self, record: Record) -> int:
        """Returns the number by which the page's script finds it."""
        if len(self._pending) == _CONTRACTS_PER_BLOCK:
            self._blocks.append(self._compressed())
            self._pending.clear()
        self._pending.append(json.dumps(record, separators=(",", ":")))
        return len(self._blocks) * _CONTRACTS_PER_BLOCK + len(self._pending) - 1

    def _compressed(self) -> str:
        return base64.b64encode(zlib.compress("\n".join(self._pending).encode())).decode()

    def lines(self) -> Iterator[str]:
        yield f'{{"size":{_CONTRACTS_PER_BLOCK},"blocks":['
        yield from (f'"{block}",' for block in self._blocks)
        yield f'"{self._compressed()}"]}}'


def _data(
    columns: Sequence[str], rows: Iterable[Sequence[object]], contracts: Contracts, extras: object
) -> Iterator[str]:
    """Each text is stored once, and a row holds its index as a negative number: -1 for the first."""
    texts: dict[str, int] = {}
    packed = (
        [texts.setdefault(cell, -1 - len(texts)) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    yield f'{{"columns":{_embedded(columns)},"extras":{_embedded(extras)},"rows":['
    comma = ""
    while line := list(islice(packed, _ROWS_PER_LINE)):
        yield comma + _embedded(line)[1:-1]
        comma = ","
    verdicts = [{"name": verdict, "failed": verdict.failed} for verdict in Verdict]
    yield f'],"verdicts":{_embedded(verdicts)},"contracts":'
    yield from contracts.lines()
    yield ',"texts":'
    yield _embedded(list(map(printable, texts))) + "}"


def page(
    kind: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    contracts: Contracts,
    extras: object,
    facts: Mapping[str, Any],
) -> Iterator[str]:
    """`kind` names a template, which gets `facts`, and a script, which gets the rest.

    `contracts` is read after the rows, so making a row may add to it.
    """
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    style = _asset("style.css")
    script = "\n".join(_asset(f"{name}.js") for name in (*_SHARED_SCRIPTS, *_SCRIPTS[kind]))
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    template = environment.get_template(f"{kind}.html")
    before, after = template.render(facts, style=style, script=script, policy=policy, data=_GAP).split(_GAP)
    yield before
    yield from _data(columns, rows, contracts, extras)
    yield after
