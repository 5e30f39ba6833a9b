"""Laying a case's buffers out in memory."""

from collections import defaultdict
from functools import cache, lru_cache

from msgspec.structs import replace

from muster import Context, Device, OutOfMemory, Unsupported
from muster.launch.binding import buffer_sizes
from muster.model.computation import Computation
from muster.model.dtypes import Format, Specials
from muster.model.expressions import Values
from muster.model.groups import GroupLayout
from muster.model.packing import Packing
from muster.model.tensors import Geometry, Role, Tensor, element_count, span_of
from muster_sweep.cases.bounds import bound_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import is_shifted
from muster_sweep.cases.fills import Fill
from muster_sweep.cases.grouping import tables_of
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.probes import inputs_of
from muster_sweep.cases.strides import case_values
from muster_sweep.checks.buffers import Buffer, Testbed, Workspace
from muster_sweep.checks.lease import MemoryLease, host_memory
from muster_sweep.checks.memory import Arena, FarArena, Window

#: Unless a case is periodic, the checkers number the values in a window with 32 bits.
MAX_VALUES = 2**32 - 2**20
#: More unused elements than this between lines or planes are left unmapped.
_FAR_APART = 1 << 23
#: What checking an element costs beyond its own bytes and their copy, at most.
_CHECKER_BYTES = 48
#: A periodic case that needs more bytes than this has the device's spare memory to itself, and gives it back.
_LEASED = 2 << 30

Geometries = dict[Tensor, Geometry[int]]
_digits = lru_cache(maxsize=4096)(Packing.digits)


@cache
def poison_bits(number: Format, poison: str, is_output: bool) -> int:
    """Padding gets another pattern than the output, so that a value that leaked is told from one left."""
    ones = (1 << number.width) - 1
    if poison == "mild" and is_output:
        return number.encode(3)
    if number.is_integer:
        patterns = (0x6B6B6B6B, 0x5A5A5A5A) if poison == "nan" else (0x94949494, 0xA5A5A5A5)
        return patterns[is_output] & ones
    if number.specials is Specials.none:
        return ones if is_output == (poison == "nan") else ones >> 1
    if poison != "nan":
        return number.encode(number.nearest(number.max * (0.7 if is_output else 0.55)))
    if number.specials is Specials.fnuz:
        return 1 << (number.width - 1)
    if number.specials is Specials.fn:
        return ones if is_output else ones >> number.is_signed
    return ones - 1 if is_output else (ones >> 1) - 2 * (number.fraction_bits > 2)


class Allocator:
    """Lays out testbeds, one at a time, in arenas that it keeps."""

    def __init__(
        self, context: Context, device: Device, stream: int, memory: int, on_host: bool = False
    ) -> None:
        """`memory` is a share of the device's. Checks that run `on_host` get the same share there."""
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._far_arenas: dict[str, Arena] = defaultdict(lambda: FarArena(context))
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
        core_values = case_values(contract, core, sm_count=1) if core else None
        cores = {t: t.geometry_at(core_values) for t in computation.tensors} if core_values else None
        self.give_back()
        sizes = buffer_sizes(contract.buffers, contract.let, values)
        results = case.elements(computation.operation.output) if computation.statistics else 0
        other = 2 * sum(sizes.values()) + 2 * _CHECKER_BYTES * results
        self._find_room(computation, geometries, None if self._on_host else cores, other)
        if (inputs := inputs_of(contract, case)) is None:
            raise Unsupported(f"the {case.probe} probe can tell nothing about this problem")
        fills = {contract.owner(name): fill for name, fill in inputs.fills.items()}
        own = {
            tensor.name: self._buffer(
                contract, case, tensor, geometries[tensor], values, fills.get(tensor.name), core_values
            )
            for tensor in computation.tensors
            if tensor.name != contract.alias
        }
        if computation.groups:
            own |= {
                name: replace(own[name], data=data)
                for name, data in tables_of(computation.groups, case).items()
            }
        buffers = {name: own[contract.owner(name)] for name in computation.by_name}
        values.update({name: buffer.window.pointer for name, buffer in buffers.items()}, stream=self._stream)
        values["workspace"] = self._arenas["workspace"].hold(0) - 4096  # Unmapped, for those that need none.
        prepared = {name: self._bytes(contract, case, name, size) for name, size in sizes.items()}
        values.update({name: buffer.window.pointer for name, buffer in prepared.items()})
        bound, program = bound_of(contract, case, inputs), computation.program(case.beta)
        return Testbed(contract, case, buffers, values, inputs, bound, program, core, prepared)

    def give_back(self) -> None:
        """Free the last testbed's memory, if it was leased. Nothing may use that testbed afterwards."""
        if self._lease.is_held:
            self._free_arenas()
            self._lease.release()

    def _find_room(
        self, computation: Computation, geometries: Geometries, cores: Geometries | None, other: int
    ) -> None:
        """With `cores`, only those are copied and bounded, and the whole tensors are compared with them.

        But a packed tensor's core has whole matrices. `other` counts the bytes that are no tensor's.
        """
        packed = (
            t.bytes_of(own.planes * geometries[t].length) for t, own in (cores or {}).items() if t.packing
        )
        needed, largest = other + 2 * sum(packed), (0, "")
        batch = 1 if computation.shares_rows else (cores or geometries)[computation.output].planes
        for tensor, geometry in (cores or geometries).items():
            copies = batch if tensor.role is Role.factor and not tensor.has_batches else 1
            numbers = element_count(geometry) * tensor.dtype.parts * copies
            largest = max(largest, (numbers, tensor.name))
            checking = _CHECKER_BYTES if tensor.role is Role.output else _CHECKER_BYTES // 4
            checking *= 1 + is_shifted(tensor)
            needed += numbers * (tensor.dtype.number.width // 4 + checking)
        if needed > self._memory:
            raise OutOfMemory(
                f"checking it takes about {needed / 2**30:,.1f} GiB, past this worker's limit of "
                f"{self._memory / 2**30:,.1f} GiB on {self._place}"
            )
        _check_count(*largest)
        whole = sum([t.bytes_of(span_of(geometry)) for t, geometry in geometries.items()]) if cores else 0
        if whole > min(self._memory - needed, _LEASED):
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
        values: Values,
        fill: Fill | None,
        core_values: Values | None,
    ) -> Buffer:
        geometry, window = self._placed(contract, case, tensor, geometry)
        if not core_values or self._on_host or tensor.packing:
            _check_count(window.size * 8 // tensor.dtype.number.width, tensor.name)
        constant, padding, is_masked = _poisons(contract, tensor, case.poison, fill is not None)
        shape, period = tensor.shape_at(values), tensor.shape_at(core_values) if core_values else None
        digits = _digits(tensor.packing, *shape[1:]) if tensor.packing else ()
        return Buffer(
            tensor.dtype, shape, geometry, window, fill, constant, padding, period, digits, b"", is_masked
        )

    def _placed(
        self, contract: DataContract, case: Case, tensor: Tensor, geometry: Geometry[int]
    ) -> tuple[Geometry[int], Window]:
        """Find a tensor a window. Return its geometry within that, too."""
        arena, bits, size_of = self._arenas[tensor.name], tensor.dtype.bits, tensor.bytes_of
        padding = case.padding if element_count(geometry) else "none"
        if padding == "huge_ld" and geometry.ld - geometry.length > _FAR_APART:
            window = arena.place_apart(geometry.lines, size_of(geometry.length), size_of(geometry.ld))
            ld = window.span * 8 // bits
            return replace(geometry, ld=ld, stride=ld * geometry.lines), window
        if padding == "huge_stride" and geometry.stride - (plane := _plane_span(geometry)) > _FAR_APART:
            window = arena.place_apart(geometry.planes, size_of(plane), size_of(geometry.stride))
            return replace(geometry, stride=window.span * 8 // bits), window
        is_fenced = contract.owner(case.fenced) in ("all", tensor.name)
        size, align = size_of(span_of(geometry)), contract.alignment(tensor.name)
        # Outputs and workspaces stay near, since atomics and spinning locks need not work in far memory.
        if case.surroundings == "far" and tensor.role is not Role.output:
            arena = self._far_arenas[tensor.name]
        return geometry, arena.place(size, align, case.place, is_fenced)

    def workspace(self, testbed: Testbed, size: int) -> Workspace:
        if size > self._memory:
            raise OutOfMemory(f"its workspace of {size:,} bytes is past this worker's limit")
        return self._bytes(testbed.contract, testbed.case, "workspace", size)

    def _bytes(self, contract: DataContract, case: Case, name: str, size: int) -> Workspace:
        window = self._arenas[name].place(
            size, contract.alignment(name), case.place, case.fenced in ("all", name)
        )
        # 0xFF is NaN or -1 in every dtype but the fnuz ones, and 0x7B is large in all.
        return Workspace(
            window, size, 0 if name in contract.zeroed else 0xFF if case.poison == "nan" else 0x7B
        )


@lru_cache(maxsize=4096)
def _poisons(contract: DataContract, tensor: Tensor, poison: str, has_values: bool) -> tuple[int, int, bool]:
    """A buffer's `constant`, `padding` and `is_masked`."""
    number = tensor.dtype.number
    padding = poison_bits(number, poison, False)
    if poison == "large" and contract.computation.reduction.seeks_least and number.has_range:
        padding |= 1 << (number.width - 1)  # Only a negative one would show.
    if tensor.role is Role.output:
        constant = 0 if tensor.name in contract.zeroed else poison_bits(number, poison, True)
    elif has_values:
        constant = 0 if tensor.is_zero_padded else padding
    else:  # An input that must have no effect holds NaN, whatever the poison.
        constant = poison_bits(number, "nan", False)
    return constant, padding, _has_spare_rows(contract.computation, tensor)


def _has_spare_rows(computation: Computation, tensor: Tensor) -> bool:
    """Whether a tensor is a, or has a's rows, and some of those may belong to no group."""
    if not computation.groups or computation.groups.layout is GroupLayout.routed:
        return False
    has_rows = computation.factor_of(tensor) is computation.factors[0] and tensor.axes[0] == "m"
    return has_rows and tensor.has_batches != computation.shares_rows


def _plane_span(geometry: Geometry[int]) -> int:
    return span_of(replace(geometry, planes=1))


def _check_count(numbers: int, name: str) -> None:
    if numbers > MAX_VALUES:
        raise OutOfMemory(f"{name} is past the limit of {MAX_VALUES:,} numbers in one operand")
