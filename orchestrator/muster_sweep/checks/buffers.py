"""A testbed: one case's buffers at their addresses, with all that a checker needs to fill and judge them."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster import DType
from muster.model.epilogues import Program
from muster.model.tensors import Geometry, element_at
from muster_sweep.cases.bounds import Bound
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.checks.memory import Window

#: The checkers number the values in a window with 32 bits.
MAX_VALUES = 2**32 - 2**20
#: More unused elements than this between lines or planes are left unmapped.
_FAR_APART = 1 << 23
#: What checking an element costs beyond its own bytes and their copy, at most.
_CHECKER_BYTES = 48
WORKSPACE_CANARY = 0xC5

Shape = tuple[int, int, int]


class Buffer(Struct, frozen=True):
    """A tensor in memory, inside a window."""

    dtype: DType
    #: Its strides are those within the window, which leaves out what is not mapped.
    geometry: Geometry[int]
    window: Window
    #: The values, or None if every element holds `constant`.
    fill: Fill | None
    constant: int
    #: The bits of every number in the window that is not an element's.
    padding: int
    #: In a periodic case, the planes, rows and columns after which the values repeat.
    period: Shape | None = None

    @property
    def shape(self) -> Shape:
        return self.geometry.planes, self.geometry.rows, self.geometry.columns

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
        return element_at(self.geometry, self.offset_at(position))


class Testbed(Struct, frozen=True):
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

    @property
    def output_name(self) -> str:
        return self.contract.computation.output.name

    @property
    def output(self) -> Buffer:
        return self.buffers[self.output_name]

    @property
    def guarded(self) -> list[str]:
        """The buffers that a checker looks after, the output first. The workspace follows them."""
        inputs = (tensor.name for tensor in self.contract.computation.inputs)
        return [self.output_name, *(name for name in inputs if name != self.contract.alias)]

    def with_other_values(self) -> "Testbed":
        buffers = {
            name: replace(buffer, fill=buffer.fill and replace(buffer.fill, seed=buffer.fill.seed ^ 1 << 40))
            for name, buffer in self.buffers.items()
        }
        return replace(self, buffers=buffers)


class Workspace(Struct, frozen=True):
    window: Window
    size: int
    #: What each of its bytes holds before a launch.
    byte: int
