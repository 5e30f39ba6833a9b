"""A periodic testbed as the device checker sees it: a packed core, and windows that repeat it."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.model.tensors import Geometry
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.memory import Window, round_up

#: The kernels read one word past a number of the core.
_SPARE_BYTES = 8


def core_testbed(testbed: Testbed, hold: Callable[[str, int], int]) -> Testbed:
    """`hold` gives the address of some bytes for the buffer of a name."""
    assert testbed.core
    own = {name: _core(testbed.buffers[name], name, hold) for name in testbed.guarded}
    buffers = {name: own[testbed.contract.owner(name)] for name in testbed.buffers}
    return replace(testbed, case=testbed.core, buffers=buffers, core=None)


def _core(buffer: Buffer, name: str, hold: Callable[[str, int], int]) -> Buffer:
    """A packing repeats nothing within a matrix, so its core has whole ones."""
    assert buffer.period
    whole, (planes, rows, columns) = buffer.geometry, buffer.period
    if buffer.digits:
        rows, columns = whole.rows, whole.columns
    geometry = Geometry(
        planes, rows, columns, whole.row_major, columns if whole.row_major else rows, rows * columns
    )
    size = round_up(-(-planes * geometry.stride * buffer.dtype.bits // 8) + _SPARE_BYTES, 16)
    shape = buffer.shape if buffer.digits else buffer.period
    return replace(buffer, shape=shape, geometry=geometry, window=Window(hold(name, size), size, 0, size))


def repetition_of(buffer: Buffer, core: Geometry[int], core_address: int, run: int) -> interface.Repetition:
    whole, parts = buffer.geometry, buffer.dtype.parts
    planes, lines, length, ld = whole.planes, whole.lines, whole.length, whole.ld
    core_planes, core_lines, core_length = core.planes, core.lines, core.length
    # Short lines that follow each other without a gap become one long line, which is copied word by word.
    if length == core_length and (lines == 1 or ld == length):
        lines, length, core_lines, core_length = 1, lines * length, 1, core_lines * core_length
        if length == core_length == whole.stride:
            planes, length, core_planes, core_length = 1, planes * length, 1, core_planes * core_length
    return interface.Repetition(
        live=buffer.window.address,
        words=buffer.window.size // 8,
        core=core_address,
        width=buffer.dtype.number.width,
        per_word=64 // buffer.dtype.number.width,
        padding=buffer.padding,
        lead=buffer.lead,
        planes=planes,
        lines=lines,
        length=length * parts,
        ld=ld * parts,
        stride=whole.stride * parts,
        core_planes=core_planes,
        core_lines=core_lines,
        core_length=core_length * parts,
        run=run,
    )
