"""Laying a case's buffers out in memory."""

from collections import defaultdict
from functools import cache

from msgspec.structs import replace

from muster import Context, Device, OutOfMemory, Unsupported
from muster.model.dtypes import Format, Specials
from muster.model.tensors import Geometry, Role, Tensor, element_count, span_of
from muster_sweep.cases.bounds import bound_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.probes import inputs_of
from muster_sweep.cases.strides import case_values
from muster_sweep.checks.buffers import Buffer, Testbed, Workspace
from muster_sweep.checks.lease import MemoryLease, host_memory
from muster_sweep.checks.memory import Arena, Window

#: Unless a case is periodic, the checkers number the values in a window with 32 bits.
MAX_VALUES = 2**32 - 2**20
#: More unused elements than this between lines or planes are left unmapped.
_FAR_APART = 1 << 23
#: What checking an element costs beyond its own bytes and their copy, at most.
_CHECKER_BYTES = 48
#: A periodic case that needs more bytes than this has the device's spare memory to itself, and gives it back.
_LEASED = 2 << 30

Geometries = dict[Tensor, Geometry[int]]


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
        self._on_host, self._lease = on_host, MemoryLease(device)
        self._memory, self._place = memory, "the device"
        if (on_host or device.target == "host") and host_memory() <= device.memory:
            self._memory, self._place = memory * host_memory() // device.memory, "the host"

    def allocate(self, contract: DataContract, case: Case) -> Testbed:
        """Raises Unsupported if the probe does not apply, or OutOfMemory."""
        computation, values = contract.computation, case_values(contract, case, self._device.sm_count)
        geometries = {tensor: tensor.geometry_at(values) for tensor in computation.tensors}
        core = core_of(computation, case)
        cores = _geometries(contract, core) if core else None
        self.give_back()
        self._find_room(geometries, None if self._on_host else cores)
        if (inputs := inputs_of(contract, case)) is None:
            raise Unsupported(f"the {case.probe} probe can tell nothing about this problem")
        fills = {contract.owner(name): fill for name, fill in inputs.fills.items()}
        own = {
            tensor.name: self._buffer(contract, case, tensor, geometry, fills.get(tensor.name), cores)
            for tensor, geometry in geometries.items()
            if tensor.name != contract.alias
        }
        buffers = {name: own[contract.owner(name)] for name in computation.by_name}
        values.update({name: buffer.window.pointer for name, buffer in buffers.items()}, stream=self._stream)
        values["workspace"] = self._arenas["workspace"].hold(0) - 4096  # Unmapped, for those that need none.
        bound, program = bound_of(contract, case, inputs), computation.program(case.beta)
        return Testbed(contract, case, buffers, values, inputs, bound, program, core)

    def give_back(self) -> None:
        """Free the last testbed's memory, if it was leased. Nothing may use that testbed afterwards."""
        if self._lease.is_held:
            self._free_arenas()
            self._lease.release()

    def _find_room(self, geometries: Geometries, cores: Geometries | None) -> None:
        """With `cores`, only those are copied and bounded, and the whole tensors are compared with them."""
        needed, largest = 0, (0, "")
        for tensor, geometry in (cores or geometries).items():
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
        whole = sum(tensor.bytes_of(span_of(geometry)) for tensor, geometry in geometries.items())
        if cores and whole > min(self._memory - needed, _LEASED):
            self._free_arenas()
            self._lease.take(whole)

    def _free_arenas(self) -> None:
        for arena in self._arenas.values():
            arena.free()

    def _buffer(
        self,
        contract: DataContract,
        case: Case,
        tensor: Tensor,
        geometry: Geometry[int],
        fill: Fill | None,
        cores: Geometries | None,
    ) -> Buffer:
        geometry, window = self._placed(contract, case, tensor, geometry)
        if not cores or self._on_host:
            _check_count(window.size * 8 // tensor.dtype.number.width, tensor.name)
        number = tensor.dtype.number
        if tensor.role is Role.output:
            constant = 0 if tensor.name in contract.zeroed else poison_bits(number, case.poison, True)
        else:  # An input that must have no effect holds NaN, whatever the poison.
            constant = poison_bits(number, "nan", False)
        period = (cores[tensor].planes, cores[tensor].rows, cores[tensor].columns) if cores else None
        padding = poison_bits(number, case.poison, False)
        return Buffer(tensor.dtype, geometry, window, fill, constant, padding, period)

    def _placed(
        self, contract: DataContract, case: Case, tensor: Tensor, geometry: Geometry[int]
    ) -> tuple[Geometry[int], Window]:
        """Find a tensor a window. Return its geometry within that, too."""
        arena, bits, size_of = self._arenas[tensor.name], tensor.dtype.bits, tensor.bytes_of
        plane = (geometry.lines - 1) * geometry.ld + geometry.length
        padding = case.padding if element_count(geometry) else "none"
        if padding == "huge_ld" and geometry.ld - geometry.length > _FAR_APART:
            window = arena.place_apart(geometry.lines, size_of(geometry.length), size_of(geometry.ld))
            ld = window.span * 8 // bits
            return replace(geometry, ld=ld, stride=ld * geometry.lines), window
        if padding == "huge_stride" and geometry.stride - plane > _FAR_APART:
            window = arena.place_apart(geometry.planes, size_of(plane), size_of(geometry.stride))
            return replace(geometry, stride=window.span * 8 // bits), window
        is_fenced = contract.owner(case.fenced) in ("all", tensor.name)
        size, align = size_of(span_of(geometry)), contract.alignment(tensor.name)
        return geometry, arena.place(size, align, case.place, is_fenced)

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


def _geometries(contract: DataContract, case: Case) -> Geometries:
    values = case_values(contract, case, sm_count=1)
    return {tensor: tensor.geometry_at(values) for tensor in contract.computation.tensors}


def _check_count(numbers: int, name: str) -> None:
    if numbers > MAX_VALUES:
        raise OutOfMemory(f"{name} is past the limit of {MAX_VALUES:,} numbers in one operand")
