"""Texts that only the page shows."""

import re

from muster.model.dtypes import DType
from muster.model.signature import DETAILS, flow_text
from muster.terminal import one_line
from muster_sweep.reporting.contracts import Record

_SCALAR = re.compile(r"\b(?:alpha|beta)=\S+")
_LONG_NUMBER = re.compile(r"(?<![\d.])\d{1,9}\.\d{9,17}(?:e-\d\d)?(?![\de])")


def parts_of(record: Record) -> str:
    """A line each for op, a, b, ds, out, acc and epilogue, and then for each further key of the signature."""
    usual = (record["op"], record["a"], record["b"], " ".join(record["ds"]), record["out"] or "null")
    details = (f"{key}: {flow_text(record[key])}" for key in DETAILS if record.get(key))
    return "\n".join(one_line(part or "") for part in (*usual, record["acc"], record["epilogue"], *details))


def with_short_scalars(text: str) -> str:
    """A case holds alpha and beta as their dtype does. This spells 0.699999988079071 as 0.7 again."""
    return _SCALAR.sub(lambda scalar: _LONG_NUMBER.sub(_shortest, scalar[0]), text)


def _shortest(number: re.Match[str]) -> str:
    return str(DType.f32.number.shortest(float(number[0])))
