"""The operands of timed launches: normal random numbers, in enough copies to overflow the L2 cache."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from muster import Context, Device, DType
from muster.model.computation import Computation
from muster.model.problems import nominal_values
from muster.model.tensors import Tensor, element_count
from muster_sweep.cases.case import Case
from muster_sweep.cases.fills import ordinary
from muster_sweep.cases.grouping import tables_of
from muster_sweep.cases.probes import as_allowed
from muster_sweep.checks.buffers import Buffer
from muster_sweep.checks.memory import Arena, Window, round_up

#: Numbers are drawn once, and repeated at a period that no matrix's lines are likely to share.
_PERIOD = 16 * 65_539
_SPARSE_PERIOD = 8 * 61
_ALIGNMENT = 4096
#: The L2 size that is assumed of a device that states none.
_DEFAULT_L2_SIZE = 4 << 20
#: Together, the copies of a problem's operands are this many times the size of the L2 cache.
_CACHES_FILLED = 3


def operand_bytes(computation: Computation, given: Mapping[str, Any]) -> dict[str, int]:
    values = nominal_values(computation, given, sm_count=1)
    return {t.name: t.bytes_of(element_count(t.geometry_at(values))) for t in computation.tensors}


@cache
def normal_numbers(dtype: DType) -> bytes:
    """Standard normal values. Integers are scaled so that four deviations span a byte, or a narrower type.

    Unsigned ones lie around the middle of their range.
    """
    import numpy as np

    from muster_sweep.checks import values

    number = dtype.number
    drawn = np.random.default_rng(0).standard_normal(_PERIOD)
    if dtype is DType.e8m0:
        drawn = np.exp2(np.rint(drawn))
    elif number.is_integer:
        drawn = np.rint(drawn * min((number.max - number.min) // 2, 127) / 4) + (
            0 if number.min else (number.max + 1) // 2
        )
    return values.to_bytes(dtype, values.to_bits(dtype, drawn.clip(number.min, number.max)))


def sparse_numbers(computation: Computation, tensor: Tensor, given: Mapping[str, Any], size: int) -> bytes:
    """Bytes for a sparse factor, whose zeros a compressor may insist on."""
    from muster_sweep.checks import values

    variables, number = nominal_values(computation, given, sm_count=1), tensor.dtype.number
    fill = as_allowed(computation, tensor, ordinary(number, number.precision, 7))
    _, rows, columns = shape = tensor.shape_at(variables)
    period = 1, min(rows, _SPARSE_PERIOD), min(columns, _SPARSE_PERIOD)
    digits = tensor.packing.digits(rows, columns) if tensor.packing else ()
    geometry, window = tensor.geometry_at(variables), Window(0, size, 0, size)
    buffer = Buffer(tensor.dtype, shape, geometry, window, fill, 0, 0, period, digits)
    return values.to_bytes(tensor.dtype, values.image(buffer))


class Operands:
    """Inputs are only read, so one pool for each dtype serves every problem."""

    def __init__(self, context: Context, device: Device) -> None:
        self._context = context
        self._l2_size = device.l2_size or _DEFAULT_L2_SIZE
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._filled: dict[DType, tuple[int, int]] = {}

    def copies(self, computation: Computation, given: Mapping[str, Any], most: int) -> list[dict[str, int]]:
        """The pointers of each copy of a problem's operands. Raises OutOfMemory."""
        sizes = {name: round_up(size, _ALIGNMENT) for name, size in operand_bytes(computation, given).items()}
        count = min(-(-_CACHES_FILLED * self._l2_size // sum(sizes.values())), most)
        sparse = (tensor for tensor in computation.factors if tensor.sparsity)
        contents = {t.name: sparse_numbers(computation, t, given, sizes[t.name]) for t in sparse}
        contents |= tables_of(computation.groups, Case(**given)) if computation.groups else {}
        inputs = {tensor.name: tensor.dtype for tensor in computation.inputs if tensor.name not in contents}
        starts = {
            name: self._arenas[name].hold(count * size) for name, size in sizes.items() if name not in inputs
        }
        for name, data in contents.items():
            self._context.write(starts[name], data.ljust(sizes[name], b"\0") * count)
        for dtype in set(inputs.values()):
            names = [name for name in inputs if inputs[name] is dtype]
            address = self._pool(dtype, count * sum(sizes[name] for name in names))
            for name in names:
                starts[name], address = address, address + count * sizes[name]
        return [{name: starts[name] + copy * sizes[name] for name in sizes} for copy in range(count)]

    def _pool(self, dtype: DType, size: int) -> int:
        address, filled = self._filled.pop(dtype, (0, 0))
        if size > filled:
            address, filled = self._arenas[dtype].hold(size), size
            self.fill(address, size, dtype)
        self._filled[dtype] = address, filled
        return address

    def fill(self, address: int, size: int, dtype: DType) -> None:
        numbers = normal_numbers(dtype)
        for offset in range(0, size, len(numbers)):
            self._context.write(address + offset, numbers[: size - offset])

    def prepared(self, owner: int, sizes: Mapping[str, int], count: int) -> list[dict[str, int]]:
        """Each copy's buffers for `prepare` to fill. They replace the owner's earlier ones."""
        padded = {name: round_up(size, _ALIGNMENT) for name, size in sizes.items()}
        starts = {
            name: self._arenas[f"{name} of {owner}"].hold(count * size) for name, size in padded.items()
        }
        return [{name: starts[name] + copy * padded[name] for name in sizes} for copy in range(count)]

    def workspace(self, size: int) -> int:
        """Its address changes if it has to grow. Raises OutOfMemory."""
        return self._arenas["workspace"].hold(size)

    def scratch(self) -> tuple[int, int]:
        """The address and size of memory whose clearing drives all else out of the cache."""
        return self._arenas["scratch"].hold(2 * self._l2_size), 2 * self._l2_size
