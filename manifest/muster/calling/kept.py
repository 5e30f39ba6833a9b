"""The results of `prepare` that a caller keeps, so that later calls on the same inputs skip those steps."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from muster.calling.device_cache import ContextCache
from muster.model.expressions import Values
from muster.model.instance import Instance, InstanceStep
from muster.model.keys import expressions_in
from muster.model.signature import variables_of


def key_maker(instance: Instance, values: Values) -> Callable[[Sequence[int]], Hashable]:
    """Calls whose tensors' addresses give equal keys would prepare the same bytes."""
    signature, names = instance.signature, list(instance.computation.by_name)
    texts = [text for part in (signature, *instance.prepare) for text in expressions_in(part)]
    read = instance.scope.mentions(*texts)
    if any(isinstance(step, InstanceStep) for step in instance.prepare):  # It inherits every variable.
        read = variables_of(signature) - {output.name for output in instance.computation.outputs}
    numbers = sorted(read - {*signature.pointers, "stream"})
    fixed = instance, *(values[name] for name in numbers)
    indices = [index for index, name in enumerate(names) if name in read]
    return lambda pointers: (fixed, *[pointers[index] for index in indices])


class Kept:
    """Prepared buffers, which are freed along with this object."""

    def __init__(self) -> None:
        #: The inputs of the call that is being made only to prepare them, if it is.
        self.inputs: Sequence[object] | None = None
        self._addresses: dict[tuple[ContextCache, Hashable], int] = {}
        #: The inputs of those that are filled. While these arrays live, no others can have their addresses.
        self._arrays: dict[tuple[ContextCache, Hashable], object] = {}

    def find(self, cache: ContextCache, key: Hashable) -> int | None:
        return self._addresses[cache, key] if (cache, key) in self._arrays else None

    @contextmanager
    def filling(self, cache: ContextCache, key: Hashable, size: int, stream: int) -> Iterator[int]:
        """Yield memory for the present inputs' buffers. Afterwards any stream may read it."""
        self._arrays.pop((cache, key), None)
        cache.context.synchronize()
        if (cache, key) not in self._addresses:
            self._addresses[cache, key] = address = cache.interop.allocate(size, stream)
            weakref.finalize(self, _free, cache, address).atexit = False
        yield self._addresses[cache, key]
        cache.context.synchronize()
        self._arrays[cache, key] = self.inputs


def _free(cache: ContextCache, address: int) -> None:
    with cache.interop.make_current():
        cache.context.synchronize()
        cache.interop.free(address, 0)
