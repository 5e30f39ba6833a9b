"""A testbed: one case's buffers at their addresses, with all that a checker needs to fill and judge them."""

from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster import DType
from muster.model.epilogues import Program
from muster.model.packing import Digits, unpacked
from muster.model.tensors import Geometry, Shape, element_at
from muster_sweep.cases.bounds import Bound
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.checks.memory import Window

WORKSPACE_CANARY = 0xC5
#: In `Flags`, this many low bits of a position count numbers in a window, and the rest the outputs.
OUTPUT_BITS = 39


class Buffer(Struct, frozen=True):
    """A tensor in memory, inside a window."""

    dtype: DType
    shape: Shape
    #: Its strides are those within the window, which leaves out what is not mapped.
    geometry: Geometry[int]
    window: Window
    #: The values, or None if every element holds `constant`. So does the padding within a packing.
    fill: Fill | None
    constant: int
    #: The bits of every number in the window that is not an element's.
    padding: int
    #: In a periodic case, the planes, rows and columns after which the values repeat.
    period: Shape | None = None
    #: With a packing, `geometry` has one row for each matrix, and these order its elements.
    digits: Digits = ()
    #: A table's contents.
    data: bytes = b""
    #: Whether the rows that belong to no group hold `padding`.
    is_masked: bool = False

    @property
    def lead(self) -> int:
        """The numbers before the first element. A complex element is two numbers."""
        return self.window.lead * 8 // self.dtype.number.width

    @property
    def numbers(self) -> int:
        return self.window.size * 8 // self.dtype.number.width

    def offset_at(self, position: int) -> int:
        """How many elements from the first one a number of the window lies."""
        return (position - self.lead) // self.dtype.parts

    def element_at(self, position: int) -> tuple[int, int, int] | None:
        """The plane, row and column that a number of the window belongs to, or None for padding."""
        if not (element := element_at(self.geometry, self.offset_at(position))) or not self.digits:
            return element
        row, column = unpacked(self.digits, element[2])
        return (element[0], row, column) if row < self.shape[1] and column < self.shape[2] else None


class Workspace(Struct, frozen=True):
    """Bytes that an instance lays out as it likes: its workspace, or a buffer that `prepare` fills."""

    window: Window
    size: int
    #: What each of its bytes holds before the steps that fill it.
    byte: int


class Testbed(Struct, frozen=True, dict=True):
    contract: DataContract
    case: Case
    #: An input that the output is aliased to has the output's buffer.
    buffers: dict[str, Buffer]
    values: dict[str, Any]
    inputs: Inputs
    bound: Bound
    program: Program
    #: The smaller problem that a periodic case repeats.
    core: Case | None = None
    #: The buffers that `prepare` fills.
    prepared: dict[str, Workspace] = {}
    #: The output that is being looked at, if that is not the first.
    focus: str = ""

    @property
    def output_name(self) -> str:
        return self.focus or self.contract.computation.output.name

    @property
    def output(self) -> Buffer:
        return self.buffers[self.output_name]

    @property
    def guarded(self) -> tuple[str, ...]:
        """The tensors' buffers, the outputs first. A checker numbers the workspace next, then `prepared`."""
        return self.contract.guarded

    @property
    def group_ids(self) -> bytes:
        """An i32 for each row of the results, in all planes; nothing, if there are no groups."""
        return self.buffers["group_ids"].data if self.contract.computation.groups else b""

    @cached_property
    def result_shape(self) -> Shape:
        """The planes, rows and columns over which the epilogue runs; in a periodic case, the core's."""
        case, computation = self.core or self.case, self.contract.computation
        rows, columns = (case.size(axis) for axis in (*computation.operation.output, "")[:2])
        if computation.groups and computation.shares_rows:
            return 1, rows * computation.groups.top_k, columns
        return case.batch, rows, columns

    @property
    def has_results(self) -> bool:
        """Without any, a launch is judged by what it leaves alone."""
        return all(self.result_shape) and self.values.get("max_group_size") != 0

    def focused(self, position: int) -> tuple["Testbed", int]:
        """For a position in `Flags`: the testbed with that output in focus, and the place in its window."""
        index, own = divmod(position, 1 << OUTPUT_BITS)
        return replace(self, focus=self.guarded[index]), own

    def with_other_values(self) -> "Testbed":
        buffers = {
            name: replace(buffer, fill=buffer.fill and replace(buffer.fill, seed=buffer.fill.seed ^ 1 << 40))
            for name, buffer in self.buffers.items()
        }
        return replace(self, buffers=buffers)
