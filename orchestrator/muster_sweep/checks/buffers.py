"""A testbed: one case's buffers at their addresses, with all that a checker needs to fill and judge them."""

from collections import defaultdict
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster import Context, Device, DType, OutOfMemory, Unsupported
from muster.model.dtypes import Format, Specials
from muster.model.epilogues import Program
from muster.model.tensors import Geometry, Role, Tensor, element_at, element_count, span_of
from muster_sweep.cases.bounds import Bound, bound_of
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

    @property
    def shape(self) -> tuple[int, int, int]:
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
    if number.specials is Specials.fnuz:
        return 1 << (number.width - 1)
    if number.specials is Specials.fn:
        return ones if is_output else ones >> 1
    return ones - 1 if is_output else (ones >> 1) - 2 * (number.fraction_bits > 2)


class Allocator:
    """Lays out testbeds, one at a time, in arenas that it keeps."""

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
        computation, values = contract.computation, case_values(contract, case, self._device.sm_count)
        geometries = {tensor: tensor.geometry_at(values) for tensor in computation.tensors}
        self._check_size(geometries)
        if (inputs := inputs_of(contract, case)) is None:
            raise Unsupported(f"the {case.probe} probe can tell nothing about this problem")
        fills = {contract.owner(name): fill for name, fill in inputs.fills.items()}
        own = {
            tensor.name: self._buffer(contract, case, tensor, geometry, fills.get(tensor.name))
            for tensor, geometry in geometries.items()
            if tensor.name != contract.alias
        }
        buffers = {name: own[contract.owner(name)] for name in computation.by_name}
        values.update({name: buffer.window.pointer for name, buffer in buffers.items()}, stream=self._stream)
        values["workspace"] = self._arenas["workspace"].hold(0) - 4096  # Unmapped, for those that need none.
        bound, program = bound_of(contract, case, inputs), computation.program(case.beta)
        return Testbed(contract, case, buffers, values, inputs, bound, program)

    def _check_size(self, geometries: dict[Tensor, Geometry[int]]) -> None:
        needed, largest = 0, (0, "")
        for tensor, geometry in geometries.items():
            numbers = element_count(geometry) * tensor.dtype.parts
            largest = max(largest, (numbers, tensor.name))
            checking = _CHECKER_BYTES if tensor.role is Role.output else _CHECKER_BYTES // 4
            needed += numbers * (tensor.dtype.number.width // 4 + checking)
        if needed > self._memory:
            raise OutOfMemory(
                f"checking it takes about {needed / 2**30:,.1f} GiB, past this worker's limit of "
                f"{self._memory / 2**30:,.1f} GiB on {self._place}"
            )
        _check_count(*largest)

    def _buffer(
        self, contract: DataContract, case: Case, tensor: Tensor, geometry: Geometry[int], fill: Fill | None
    ) -> Buffer:
        geometry, window = self._placed(contract, case, tensor, geometry)
        number = tensor.dtype.number
        if (
            tensor.role is not Role.output
        ):  # An input that must have no effect holds NaN, whatever the poison.
            constant = poison_bits(number, "nan", False)
        else:
            constant = 0 if tensor.name in contract.zeroed else poison_bits(number, case.poison, True)
        return Buffer(tensor.dtype, geometry, window, fill, constant, poison_bits(number, case.poison, False))

    def _placed(
        self, contract: DataContract, case: Case, tensor: Tensor, geometry: Geometry[int]
    ) -> tuple[Geometry[int], Window]:
        """Find a tensor a window. Return its geometry within that, too."""
        arena, bits, size_of = self._arenas[tensor.name], tensor.dtype.bits, tensor.bytes_of
        plane = (geometry.lines - 1) * geometry.ld + geometry.length
        if case.padding == "huge_ld" and geometry.ld - geometry.length > _FAR_APART:
            window = arena.place_apart(geometry.lines, size_of(geometry.length), size_of(geometry.ld))
            ld = window.span * 8 // bits
            return replace(geometry, ld=ld, stride=ld * geometry.lines), window
        if case.padding == "huge_stride" and geometry.stride - plane > _FAR_APART:
            window = arena.place_apart(geometry.planes, size_of(plane), size_of(geometry.stride))
            return replace(geometry, stride=window.span * 8 // bits), window
        _check_count((elements := span_of(geometry)) * tensor.dtype.parts, tensor.name)
        is_fenced = contract.owner(case.fenced) in ("all", tensor.name)
        return geometry, arena.place(
            size_of(elements), contract.alignment(tensor.name), case.place, is_fenced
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
