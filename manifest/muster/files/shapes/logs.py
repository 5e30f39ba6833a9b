"""Files in which a tool wrote a line for each product: TunableOp's results, and hipBLASLt's logs."""

import re
from collections.abc import Iterator

from muster.errors import Invalid
from muster.files.shapes import hipblaslt
from muster.files.shapes.cells import Axes, values
from muster.files.shapes.lines import Lines, is_comment, is_row

_TUNABLE_OP = re.compile(r"(?i)Gemm\w{0,40}TunableOp_")
#: The transposes, then BLAS's m, n and k. Leading dimensions may follow.
_PARAMETERS = re.compile(r"(?i)\b[ntc]{2}_(\d++)_(\d++)_(\d++)(?:_B_(\d++))?+(?=_ld_|\b)")


def rows(lines: Lines) -> Iterator[Axes] | None:
    """None if no line comes from one of these tools."""
    kinds = (_TUNABLE_OP, hipblaslt.ENTRY, hipblaslt.COMMAND)
    is_log = any(kind.search(line) for line in lines.after() if not is_comment(line) for kind in kinds)
    return _rows(lines) if is_log else None


def _rows(lines: Lines) -> Iterator[Axes]:
    for line in _continued(lines):
        if _TUNABLE_OP.search(line):
            yield from _tunable_op(line)
        elif hipblaslt.ENTRY.search(line):
            yield from hipblaslt.entry(line)
        elif hipblaslt.COMMAND.search(line):
            yield from hipblaslt.commands(line)
        elif is_row(line):
            raise Invalid("this line has sizes in another form than the rest; move it to a file of its own")


def _continued(lines: Lines) -> Iterator[str]:
    """Lines without their comments, joined where a backslash ends one."""
    parts = []
    for line in lines.after():
        text = "" if is_comment(line) else re.split(r"\s#", line)[0].rstrip()
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            yield " ".join(parts)
            parts.clear()
    yield " ".join(parts)


def _tunable_op(line: str) -> Iterator[Axes]:
    """PyTorch has BLAS compute the transpose of its product, so BLAS's m is the caller's n."""
    found = _PARAMETERS.findall(line)
    if len(found) != len(_TUNABLE_OP.findall(line)):
        raise Invalid("TunableOp's parameters are missing or unknown; they read like tn_16_8_64_ld_64_64_16")
    for n, m, k, batch in found:
        sizes = {"m": m, "n": n, "k": k, "batch": batch or "1"}
        yield {name: values(name, size) for name, size in sizes.items()}
