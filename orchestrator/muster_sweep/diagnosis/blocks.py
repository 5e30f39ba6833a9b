"""Whether a failure depends on how a size falls into the blocks of a quantised or packed operand."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.model.computation import Computation
from muster_sweep.cases.boundaries import boundaries_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.periods import blocks_along


def block_at_fault(computation: Computation, case: Case, passes: Callable[[Case], bool]) -> str:
    """A sentence that names the blocks at fault, if a nearby case that lacks them passes."""
    if case.probe not in ("exact", "periodic"):  # With other values, a small case may pass by chance.
        return ""
    for axis, sizes in sorted(boundaries_of(computation).items()):
        if axis == "m" and computation.groups:  # Another m has other groups.
            continue
        size, blocks = case.size(axis), blocks_along(computation, axis)
        for boundary in sizes:
            whole = -(-size // boundary) * boundary
            if whole != size and passes(replace(case, **{axis: whole})):
                kind = "block" if boundary in blocks else f"group of {boundary}"
                return (
                    f"It passes at {axis}={whole}, so the fault lies in the last, partial {kind} of {axis}."
                )
        for block in blocks:
            if size > block > 1 and passes(replace(case, **{axis: block})):
                return f"It passes at {axis}={block}, so the fault lies past the first block of {axis}."
    return ""
