"""A bound call: all that one call does, worked out once for its shapes, strides and scalars."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate

from muster.calling.device_cache import ContextCache
from muster.calling.kept import Kept, Key, key_maker
from muster.calling.rebinding import Queue, queue_for
from muster.errors import Unsupported
from muster.launch.binding import Stage
from muster.launch.launching import Launcher
from muster.model.expressions import Values
from muster.model.instance import Instance
from muster.model.tensors import Geometry

#: Makes a call, given the operands' addresses and the stream. It may append to the list of addresses.
BoundCall = Callable[[list[int], int], None]


def bind_call(
    instance: Instance,
    launcher: Launcher,
    values: Values,
    geometries: Mapping[str, Geometry[int]],
    cache: ContextCache,
    kept: Kept,
) -> BoundCall:
    """Raises Unsupported if the instance, or its library, refuses the problem."""
    size = launcher.workspace_size(values)

    def queue_of(stage: Stage) -> Queue:
        queue = queue_for(instance, launcher, values, size, stage)
        if not launcher.keeps_to_stream[stage]:
            queue = _uncapturable(queue, cache)
        return _clearing_workspace(queue, size, cache) if size and "workspace" in instance.zeroed else queue

    queue = queue_of(Stage.launch)
    for index, tensor in enumerate(instance.tensors):
        if tensor.name in instance.zeroed:
            queue = _clearing_out(queue, index, geometries[tensor.name], tensor.dtype.bits, cache)
    workspace = _Scratch(instance, {"workspace": size})
    if instance.prepare:
        buffers = _Scratch(instance, launcher.buffer_sizes(values))
        steps = queue_of(Stage.prepare), queue
        return _with_prepare(*steps, buffers, workspace, cache, kept, key_maker(instance, values))
    if size:
        return partial(_with_scratch, cache, workspace.size, workspace.pointers, queue)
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


def _clearing_out(queue: Queue, index: int, out: Geometry[int], bits: int, cache: ContextCache) -> Queue:
    """Zero an output before the launch. Its padding may belong to another array, so that is left alone."""
    size, pitch, stride = (count * bits // 8 for count in (out.length, out.ld, out.stride))
    planes, lines = out.planes, out.lines
    if lines == 1:
        planes, lines, pitch = 1, planes, stride
    elif stride == pitch * lines:
        planes, lines = 1, planes * lines
    is_packed = lines == 1 or pitch == size

    def clear_and_queue(pointers: Sequence[int]) -> None:
        address, stream = pointers[index], pointers[-1]
        for plane in range(planes):
            if is_packed:
                cache.context.clear(address + plane * stride, size * lines, stream)
            else:
                cache.interop.clear_2d(address + plane * stride, pitch, size, lines, stream)
        queue(pointers)

    return clear_and_queue


def _clearing_workspace(queue: Queue, size: int, cache: ContextCache) -> Queue:
    def clear_and_queue(pointers: Sequence[int]) -> None:
        cache.context.clear(pointers[-2], size, pointers[-1])
        queue(pointers)

    return clear_and_queue


class _Scratch:
    """Some buffers in one allocation, each with its alignment."""

    def __init__(self, instance: Instance, sizes: Mapping[str, int]) -> None:
        self._alignment = max(size for name, size in instance.align if name in sizes)
        padded = [size + -size % self._alignment for size in sizes.values()]
        *self._offsets, end = accumulate(padded, initial=0)
        self.size = end + self._alignment

    def pointers(self, start: int) -> list[int]:
        return [start + -start % self._alignment + offset for offset in self._offsets]


def _with_scratch(
    cache: ContextCache,
    size: int,
    divide: Callable[[int], list[int]],
    queue: Queue,
    pointers: list[int],
    stream: int,
) -> None:
    """A graph may be replayed on any stream, beside other calls, so it gets memory of its own."""
    is_capturing = cache.interop.is_capturing(stream)
    start = (cache.interop.allocate if is_capturing else cache.workspace)(size, stream)
    try:
        queue([*pointers, *divide(start), stream])
    finally:
        if is_capturing:
            cache.interop.free(start, stream)


def _with_prepare(
    prepare: Queue,
    launch: Queue,
    buffers: _Scratch,
    workspace: _Scratch,
    cache: ContextCache,
    kept: Kept,
    key_of: Callable[[Sequence[int]], Key],
) -> BoundCall:
    def both(pointers: Sequence[int]) -> None:
        prepare(pointers)
        launch(pointers)

    def divide(start: int) -> list[int]:
        return [*buffers.pointers(start), *workspace.pointers(start + buffers.size)]

    def call(pointers: list[int], stream: int) -> None:
        if (given := kept.prepared) and kept.is_filling:
            with given.filling(cache, key_of(pointers), buffers.size, stream) as fresh:
                own = buffers.pointers(fresh)
                _with_scratch(cache, workspace.size, workspace.pointers, prepare, pointers + own, stream)
        elif given and (start := given.find(cache, key_of(pointers))):
            own = buffers.pointers(start)
            _with_scratch(cache, workspace.size, workspace.pointers, launch, pointers + own, stream)
        else:
            _with_scratch(cache, buffers.size + workspace.size, divide, both, pointers, stream)

    return call
