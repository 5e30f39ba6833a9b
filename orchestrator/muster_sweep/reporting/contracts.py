"""Phrases about an instance's record, which is what `muster list --format json` prints for it."""

from collections.abc import Mapping
from typing import Any

from muster.model.signature import named_operands, signature_text

Record = Mapping[str, Any]


def signature_of(record: Record) -> str:
    """The same text as `str(instance.signature)`."""
    operands = named_operands(record["a"], record["b"], record["ds"], record["out"])
    return signature_text(record["op"], operands, record["acc"], record["epilogue"], record)


def tile_of(record: Record) -> str:
    return "x".join(map(str, record["tile"] or ()))
