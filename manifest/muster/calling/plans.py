"""A plan: all that one call does, worked out once for its shapes, strides and scalars."""

from collections.abc import Callable, Sequence

from muster.calling.device_cache import Venue
from muster.calling.rebinding import Queue, queue_for
from muster.errors import Unsupported
from muster.launch.launching import Launcher
from muster.model.expressions import Values
from muster.model.instance import Instance
from muster.model.tensors import Geometry

#: Makes a call, given the operands' addresses and the stream. It may add to the list.
Plan = Callable[[list[int], int], None]


def make_plan(
    instance: Instance, launcher: Launcher, values: Values, out: Geometry[int], venue: Venue
) -> Plan:
    """Raises Unsupported if the instance, or its library, refuses the problem."""
    size = launcher.workspace_size(values)
    queue = queue_for(instance, launcher, values, size)
    if not launcher.keeps_to_stream and instance.target != "host":
        queue = _uncapturable(queue, venue)
    if (output := instance.computation.output).name in instance.zeroed:
        queue = _clearing_out(queue, out, output.dtype.bits, venue)
    if size:
        return _with_workspace(queue, instance, size, venue)
    unused = values["workspace"]

    def plan(pointers: list[int], stream: int) -> None:
        pointers += unused, stream
        queue(pointers)

    return plan


def _uncapturable(queue: Queue, venue: Venue) -> Queue:
    def queue_unless_capturing(pointers: Sequence[int]) -> None:
        if venue.guest.is_capturing(pointers[-1]):
            raise Unsupported("an instance that cannot be told a stream cannot be captured in a graph")
        queue(pointers)

    return queue_unless_capturing


def _clearing_out(queue: Queue, out: Geometry[int], bits: int, venue: Venue) -> Queue:
    """What lies between the lines is not out's, and is left alone."""
    size, pitch, stride = (count * bits // 8 for count in (out.length, out.ld, out.stride))
    planes, lines = out.planes, out.lines
    if lines == 1:
        planes, lines, pitch = 1, planes, stride
    elif stride == pitch * lines:
        planes, lines = 1, planes * lines
    is_packed = lines == 1 or pitch == size

    def clear_and_queue(pointers: Sequence[int]) -> None:
        for plane in range(planes):
            if is_packed:
                venue.context.clear(pointers[-3] + plane * stride, size * lines, pointers[-1])
            else:
                venue.guest.clear_lines(pointers[-3] + plane * stride, pitch, size, lines, pointers[-1])
        queue(pointers)

    return clear_and_queue


def _with_workspace(queue: Queue, instance: Instance, size: int, venue: Venue) -> Plan:
    """A graph may be replayed on any stream, beside other calls, so it gets memory of its own."""
    guest, alignment = venue.guest, dict(instance.align)["workspace"]
    is_zeroed = "workspace" in instance.zeroed

    def plan(pointers: list[int], stream: int) -> None:
        is_capturing = guest.is_capturing(stream)
        start = (guest.allocate if is_capturing else venue.workspace)(size + alignment, stream)
        try:
            pointers += start + -start % alignment, stream
            if is_zeroed:
                venue.context.clear(pointers[-2], size, stream)
            queue(pointers)
        finally:
            if is_capturing:
                guest.free(start, stream)

    return plan
