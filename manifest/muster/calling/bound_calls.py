"""A bound call: all that one call does, worked out once for its shapes, strides and scalars."""

from collections.abc import Callable, Sequence

from muster.calling.device_cache import ContextCache
from muster.calling.rebinding import Queue, queue_for
from muster.errors import Unsupported
from muster.launch.launching import Launcher
from muster.model.expressions import Values
from muster.model.instance import Instance
from muster.model.tensors import Geometry

#: Makes a call, given the operands' addresses and the stream. It appends to the list of addresses.
BoundCall = Callable[[list[int], int], None]


def bind_call(
    instance: Instance, launcher: Launcher, values: Values, out: Geometry[int], cache: ContextCache
) -> BoundCall:
    """Raises Unsupported if the instance, or its library, refuses the problem."""
    size = launcher.workspace_size(values)
    queue = queue_for(instance, launcher, values, size)
    if not launcher.keeps_to_stream:
        queue = _uncapturable(queue, cache)
    if (output := instance.computation.output).name in instance.zeroed:
        queue = _clearing_out(queue, out, output.dtype.bits, cache)
    if size:
        return _with_workspace(queue, instance, size, cache)
    unused = values["workspace"]

    def call(pointers: list[int], stream: int) -> None:
        pointers += unused, stream
        queue(pointers)

    return call


def _uncapturable(queue: Queue, cache: ContextCache) -> Queue:
    def queue_unless_capturing(pointers: Sequence[int]) -> None:
        if cache.interop.is_capturing(pointers[-1]):
            raise Unsupported("an instance that takes no stream as an argument cannot be captured in a graph")
        queue(pointers)

    return queue_unless_capturing


def _clearing_out(queue: Queue, out: Geometry[int], bits: int, cache: ContextCache) -> Queue:
    """Zero out before the launch. Its padding may belong to another array, so that is left alone."""
    size, pitch, stride = (count * bits // 8 for count in (out.length, out.ld, out.stride))
    planes, lines = out.planes, out.lines
    if lines == 1:
        planes, lines, pitch = 1, planes, stride
    elif stride == pitch * lines:
        planes, lines = 1, planes * lines
    is_packed = lines == 1 or pitch == size

    def clear_and_queue(pointers: Sequence[int]) -> None:
        address, _workspace, stream = pointers[-3:]
        for plane in range(planes):
            if is_packed:
                cache.context.clear(address + plane * stride, size * lines, stream)
            else:
                cache.interop.clear_2d(address + plane * stride, pitch, size, lines, stream)
        queue(pointers)

    return clear_and_queue


def _with_workspace(queue: Queue, instance: Instance, size: int, cache: ContextCache) -> BoundCall:
    """A graph may be replayed on any stream, beside other calls, so it gets memory of its own."""
    interop, alignment = cache.interop, dict(instance.align)["workspace"]
    is_zeroed = "workspace" in instance.zeroed

    def call(pointers: list[int], stream: int) -> None:
        is_capturing = interop.is_capturing(stream)
        allocate = interop.allocate if is_capturing else cache.workspace
        start = allocate(size + alignment, stream)
        try:
            workspace = start + -start % alignment
            pointers += workspace, stream
            if is_zeroed:
                cache.context.clear(workspace, size, stream)
            queue(pointers)
        finally:
            if is_capturing:
                interop.free(start, stream)

    return call
