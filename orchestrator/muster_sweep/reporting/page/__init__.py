"""One self-contained HTML page. Its rows are embedded as JSON, and its scripts draw those in view."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2
import msgspec

from muster.terminal import printable
from muster_sweep.verdicts import Verdict

_ROWS_PER_LINE = 1000
#: A placeholder for the rows in the rendered template. Escaped text cannot contain it.
_GAP = "<rows/>"


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _embedded(value: object) -> str:
    """JSON in which nothing can end its `script` element."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).replace("<", "\\u003c")


def _data(columns: Sequence[str], rows: Iterable[Sequence[object]], extras: object) -> Iterator[str]:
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
    yield f'],"verdicts":{_embedded(verdicts)},"texts":'
    yield _embedded(list(map(printable, texts))) + "}"


def page(
    kind: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    extras: object,
    facts: Mapping[str, Any],
) -> Iterator[str]:
    """`kind` names a template, which gets `facts`, and a script, which gets the rows and `extras`."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    style = _asset("style.css")
    script = "\n".join(_asset(f"{name}.js") for name in ("base", "map", "failures", "table", kind))
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    template = environment.get_template(f"{kind}.html")
    before, after = template.render(facts, style=style, script=script, policy=policy, data=_GAP).split(_GAP)
    yield before
    yield from _data(columns, rows, extras)
    yield after
