"""Texts that only the page shows."""

from muster.model.signature import DETAILS, flow_text
from muster.terminal import one_line
from muster_sweep.reporting.contracts import Record


def parts_of(record: Record) -> str:
    """A line each for op, a, b, ds, out, acc and epilogue, and then for each further key of the signature."""
    usual = (record["op"], record["a"], record["b"], " ".join(record["ds"]), record["out"] or "null")
    details = (f"{key}: {flow_text(record[key])}" for key in DETAILS if record.get(key))
    return "\n".join(one_line(part or "") for part in (*usual, record["acc"], record["epilogue"], *details))
