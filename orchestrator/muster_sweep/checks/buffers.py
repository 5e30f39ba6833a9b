"""A scene: one case's buffers at their addresses, with all that a checker needs to fill and judge them."""

from collections import defaultdict
from functools import cache
from typing import Any

from msgspec import Struct

from muster import Context, Device, DType, Layout, OutOfMemory, Unsupported
from muster.model.dtypes import Format
from muster.model.epilogues import Program
from muster_sweep.cases.bounds import Bound, bound_of, program_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.probes import Fill, Inputs, inputs_of
from muster_sweep.cases.strides import case_values
from muster_sweep.checks.memory import Arena, Window, host_memory

#: The checkers number the values in a window with 32 bits.
MAX_VALUES = 2**32 - 2**20
#: More unused elements than this between lines or planes are left unmapped.
_FAR_APART = 1 << 23
#: What checking an element costs beyond its own bytes and their copy, at most.
_CHECKER_BYTES = 48
WORKSPACE_CANARY = 0xC5


class Buffer(Struct, frozen=True):
    """An operand in memory: `planes` of `lines` of `length` adjacent elements, inside a window."""

    dtype: DType
    planes: int
    rows: int
    columns: int
    row_major: bool
    #: Elements between lines, and between planes, within the window.
    ld: int
    stride: int
    window: Window
    #: The values, or None if every element holds `constant`.
    fill: Fill | None
    constant: int
    #: The bits of every number in the window that is not an element's.
    padding: int

    @property
    def lines(self) -> int:
        return self.rows if self.row_major else self.columns

    @property
    def length(self) -> int:
        return self.columns if self.row_major else self.rows

    @property
    def lead(self) -> int:
        """The numbers before the first element. A complex element is two numbers."""
        return self.window.lead * 8 // self.dtype.number.width

    @property
    def numbers(self) -> int:
        return self.window.size * 8 // self.dtype.number.width

    def element_at(self, position: int) -> tuple[int, int, int] | None:
        """The plane, row and column that a number of the window belongs to, or None for padding."""
        plane, rest = divmod((position - self.lead) // self.dtype.parts, self.stride)
        line, offset = divmod(rest, self.ld)
        if not (0 <= plane < self.planes and line < self.lines and offset < self.length):
            return None
        return (plane, line, offset) if self.row_major else (plane, offset, line)


class Testbed(Struct, frozen=True):
    contract: DataContract
    case: Case
    #: An input that the output is aliased to has the output's buffer.
    buffers: dict[str, Buffer]
    values: dict[str, Any]
    inputs: Inputs
    bound: Bound
    program: Program

    @property
    def guarded(self) -> list[str]:
        """The buffers that a checker looks after, the output first. The workspace follows them."""
        return ["out", *(name for name in self.buffers if name not in ("out", self.contract.alias))]


class Workspace(Struct, frozen=True):
    window: Window
    size: int
    #: What each of its bytes holds before a launch.
    byte: int


@cache
def poison_bits(number: Format, poison: str, is_output: bool) -> int:
    """Padding gets another pattern than the output, so that a value that leaked is told from one left."""
    ones = (1 << number.width) - 1
    if poison == "mild" and is_output:
        return number.encode(3)
    if number.is_integer:
        patterns = (0x6B6B6B6B, 0x5A5A5A5A) if poison == "nan" else (0x94949494, 0xA5A5A5A5)
        return patterns[is_output] & ones
    if poison != "nan":
        return number.encode(number.nearest(number.max * (0.7 if is_output else 0.55)))
    if number.specials == "fnuz":
        return 1 << (number.width - 1)
    if number.specials == "fn":
        return ones if is_output else ones >> 1
    return ones - 1 if is_output else (ones >> 1) - 2 * (number.fraction_bits > 2)


class Allocator:
    """Sets scenes, one at a time, in arenas that it keeps."""

    def __init__(
        self, context: Context, device: Device, stream: int, memory: int, on_host: bool = False
    ) -> None:
        """`memory` is a share of the device's. Checks that run `on_host` get the same share there."""
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._device = device
        self._stream = stream
        self._memory, self._place = memory, "the device"
        if (on_host or device.target == "host") and host_memory() <= device.memory:
            self._memory, self._place = memory * host_memory() // device.memory, "the host"

    def allocate(self, contract: DataContract, case: Case) -> Testbed:
        """Raises Unsupported if the probe does not apply, or OutOfMemory."""
        shapes = {name: _shape(contract, case, name) for name in contract.signature.operands}
        self._check_size(contract, shapes)
        if (inputs := inputs_of(contract, case)) is None:
            raise Unsupported(f"the {case.probe} probe can tell nothing about this problem")
        values = case_values(contract, case, self._device.sm_count)
        buffers = {}
        for name, shape in shapes.items():
            if name != contract.alias:
                source = contract.alias if name == "out" and contract.alias else name
                buffers[name] = self._buffer(contract, case, name, shape, values, inputs.fills.get(source))
        buffers = {name: buffers.get(name) or buffers["out"] for name in shapes}
        values.update({name: buffer.window.pointer for name, buffer in buffers.items()}, stream=self._stream)
        values["workspace"] = self._arenas["workspace"].hold(0) - 4096  # Unmapped, for those that need none.
        return Testbed(
            contract,
            case,
            buffers,
            values,
            inputs,
            bound_of(contract, case, inputs),
            program_of(contract, case),
        )

    def _check_size(self, contract: DataContract, shapes: dict[str, tuple[int, int, int]]) -> None:
        needed, largest = 0, (0, "")
        for name, (planes, rows, columns) in shapes.items():
            dtype = contract.signature.operands[name].dtype
            numbers = planes * rows * columns * dtype.parts
            largest = max(largest, (numbers, name))
            needed += numbers * (
                dtype.number.width // 4 + (_CHECKER_BYTES if name == "out" else _CHECKER_BYTES // 4)
            )
        if needed > self._memory:
            raise OutOfMemory(
                f"checking it takes about {needed / 2**30:,.1f} GiB, past this worker's limit of "
                f"{self._memory / 2**30:,.1f} GiB on {self._place}"
            )
        _check_count(*largest)

    def _buffer(
        self,
        contract: DataContract,
        case: Case,
        name: str,
        shape: tuple[int, int, int],
        values: dict[str, Any],
        fill: Fill | None,
    ) -> Buffer:
        operand, (planes, rows, columns) = contract.signature.operands[name], shape
        row_major = operand.layout not in (Layout.col, Layout.per_row)
        lines, length = (rows, columns) if row_major else (columns, rows)
        ld, stride, bits = values[f"ld_{name}"] or length, values[f"stride_{name}"], operand.dtype.bits
        plane = (lines - 1) * ld + length
        arena = self._arenas[name]
        if case.padding == "huge_ld" and ld - length > _FAR_APART:
            window = arena.place_apart(lines, -(-length * bits // 8), ld * bits // 8)
            ld = window.span * 8 // bits
            stride = ld * lines
        elif case.padding == "huge_stride" and stride - plane > _FAR_APART:
            window = arena.place_apart(planes, -(-plane * bits // 8), stride * bits // 8)
            stride = window.span * 8 // bits
        else:
            elements = (planes - 1) * stride + plane
            _check_count(elements * operand.dtype.parts, name)
            is_fenced = case.fenced in ("all", name) or (name == "out" and case.fenced == contract.alias)
            window = arena.place(-(-elements * bits // 8), contract.alignment(name), case.place, is_fenced)
        number = operand.dtype.number
        if name != "out":  # An input that must have no effect holds NaN, whatever the poison.
            constant = poison_bits(number, "nan", False)
        else:
            constant = 0 if "out" in contract.zeroed else poison_bits(number, case.poison, True)
        padding = poison_bits(number, case.poison, False)
        return Buffer(
            operand.dtype, planes, rows, columns, row_major, ld, stride, window, fill, constant, padding
        )

    def workspace(self, testbed: Testbed, size: int) -> Workspace:
        contract, case = testbed.contract, testbed.case
        if size > self._memory:
            raise OutOfMemory(f"its workspace of {size:,} bytes is past this worker's limit")
        is_fenced = case.fenced in ("all", "workspace")
        window = self._arenas["workspace"].place(size, contract.alignment("workspace"), case.place, is_fenced)
        # 0xFF is NaN or -1 in every dtype but the fnuz ones, and 0x7B is large in all.
        return Workspace(
            window, size, 0 if "workspace" in contract.zeroed else 0xFF if case.poison == "nan" else 0x7B
        )


def _check_count(numbers: int, name: str) -> None:
    if numbers > MAX_VALUES:
        raise OutOfMemory(f"{name} is past the limit of {MAX_VALUES:,} numbers in one operand")


def _shape(contract: DataContract, case: Case, name: str) -> tuple[int, int, int]:
    sizes = [case.size(axis) for axis in contract.signature.axes(name)]
    stack, rows, columns = sizes if len(sizes) == 3 else (1, *sizes, 1)[:3]
    layout = contract.signature.operands[name].layout
    rows = 1 if layout in (Layout.per_col, Layout.scalar) else rows
    return case.batch * stack, rows, 1 if layout in (Layout.per_row, Layout.scalar) else columns
