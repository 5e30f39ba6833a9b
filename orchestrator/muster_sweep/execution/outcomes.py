"""What one case did, as first seen and before any investigation."""

from msgspec import Struct

from muster import MusterError
from muster.model.tensors import element_count, span_of
from muster_sweep.cases.case import Case
from muster_sweep.checks.buffers import Testbed, Workspace
from muster_sweep.checks.checker import Flags
from muster_sweep.verdicts import FailureMap, Verdict

#: One case on one instance, which is given by its index in the batch.
Trial = tuple[Case, int]


class WrongStream(MusterError):
    """A step was given a stream, and did some of its work on another."""


class Outcome(Struct, frozen=True):
    verdict: Verdict
    detail: str = ""
    #: What the checker saw, if the verdict is the checker's.
    flags: Flags | None = None
    #: Whether the case cost an executor.
    is_fatal: bool = False
    #: Whether the instance left a thread running or changed a variable, and so needs an executor to itself.
    must_be_alone: bool = False


PASSED = Outcome(Verdict.passed)


class Explanation(Struct, frozen=True):
    """A confirmed failure: the first bad fact, where else it shows, and what seems to lie behind it."""

    verdict: Verdict
    fact: str
    pattern: str = ""
    cause: str = ""
    map: FailureMap | None = None
    #: False for a failure that was seen once, and not on a rerun.
    recurs: bool = True


def coordinate(testbed: Testbed, name: str, plane: int, row: int, column: int) -> str:
    index = (plane, row, column) if testbed.buffers[name].geometry.planes > 1 else (row, column)
    return f"{name}[{', '.join(map(str, index))}]"


def describe_change(
    testbed: Testbed, workspace: Workspace | None, index: int, half_byte: int
) -> tuple[Verdict, str]:
    """Name a write to something other than the output's elements."""
    if index == len(testbed.guarded):
        assert workspace
        offset = half_byte // 2 - workspace.window.lead
        return Verdict.out_of_bounds, f"writes byte {offset:,} of a workspace of {workspace.size:,} bytes"
    if index > len(testbed.guarded):
        name, prepared = list(testbed.prepared.items())[index - len(testbed.guarded) - 1]
        if 0 <= (offset := half_byte // 2 - prepared.window.lead) < prepared.size:
            return Verdict.input_modified, f"modifies byte {offset:,} of its prepared input {name}"
        return Verdict.out_of_bounds, f"writes byte {offset:,} of {name}, which has {prepared.size:,} bytes"
    name = testbed.guarded[index]
    buffer = testbed.buffers[name]
    position = half_byte * 4 // buffer.dtype.number.width
    if element := buffer.element_at(position):
        return Verdict.input_modified, f"modifies its input {coordinate(testbed, name, *element)}"
    geometry, offset = buffer.geometry, buffer.offset_at(position)
    last = span_of(geometry) - 1
    if offset < 0:
        place = f"{-offset} element(s) before the start of {name}"
    elif offset > last:
        place = f"{offset - last} element(s) past the end of {name}"
    elif buffer.digits:
        place = f"into the padding of the packed {name}, {offset} element(s) from its start"
    elif (line := offset % geometry.stride // geometry.ld) < geometry.lines:
        place = f"into the padding after {'row' if geometry.row_major else 'column'} {line} of {name}"
    else:
        place = f"into the padding after batch {offset // geometry.stride} of {name}"
    return Verdict.out_of_bounds, f"writes {place}"


def stray_place(testbed: Testbed, index: int, half_byte: int) -> tuple[int, int] | None:
    """The row and column that a changed address would have, if it lies in the output's window."""
    if index >= len(testbed.guarded) or testbed.guarded[index] != testbed.output_name:
        return None
    if not element_count(testbed.output.geometry):
        return None
    out, geometry = testbed.output, testbed.output.geometry
    offset = out.offset_at(half_byte * 4 // out.dtype.number.width)
    plane = min(max(offset // geometry.stride, 0), geometry.planes - 1)
    line, along = divmod(offset - plane * geometry.stride, geometry.ld) if offset >= 0 else (0, offset)
    return (line, along) if geometry.row_major else (along, line)


def outcome_of(testbed: Testbed, workspace: Workspace | None, flags: Flags) -> Outcome:
    def at(position: int) -> str:
        own, position = testbed.focused(position)
        element = own.output.element_at(position)
        return coordinate(own, own.output_name, *element) if element else own.output_name

    if flags.changed:
        return Outcome(*describe_change(testbed, workspace, *flags.changed), flags)
    if flags.differs is not None:
        return Outcome(Verdict.nondeterministic, f"{at(flags.differs)} differs between launches", flags)
    if (
        flags.unwritten is not None
        and testbed.focused(flags.unwritten)[0].output_name not in testbed.contract.zeroed
    ):
        return Outcome(
            Verdict.unwritten, f"{at(flags.unwritten)} holds what it held before the launch", flags
        )
    if flags.wrong is not None:
        return Outcome(Verdict.wrong, f"{at(flags.wrong)} is outside its bound", flags)
    return Outcome(Verdict.unsupported, "every element may overflow or divide by zero, so none can be judged")
