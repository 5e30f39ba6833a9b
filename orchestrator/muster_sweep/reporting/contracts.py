"""Phrases about an instance's record, which is what `muster list --format json` prints for it."""

from collections.abc import Mapping
from typing import Any

Record = Mapping[str, Any]


def signature_of(record: Record) -> str:
    """The same text as `str(instance.signature)`."""
    b = f" b={record['b']}" if record["b"] else ""
    ds = "".join(f" d{index}={operand}" for index, operand in enumerate(record["ds"]))
    result = f"out={record['out']} acc={record['acc']} epilogue={record['epilogue']}"
    return f"{record['op']} a={record['a']}{b}{ds} {result}"


def tile_of(record: Record) -> str:
    return "x".join(map(str, record["tile"] or ()))
