"""The result of `prepare`, with which later calls on the same inputs skip those steps."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from muster.calling.device_cache import ContextCache
from muster.model.expressions import Values
from muster.model.instance import Instance, InstanceStep
from muster.model.keys import expressions_in
from muster.model.signature import variables_of

#: What `prepare` steps depend on: the instance with its numbers, and the addresses of some tensors.
Key = tuple[Hashable, tuple[int, ...]]


def key_maker(instance: Instance, values: Values) -> Callable[[Sequence[int]], Key]:
    """Calls whose tensors' addresses give equal keys would prepare the same bytes."""
    signature, names = instance.signature, list(instance.computation.by_name)
    texts = [text for part in (signature, *instance.prepare) for text in expressions_in(part)]
    read = instance.scope.mentions(*texts)
    if any(isinstance(step, InstanceStep) for step in instance.prepare):  # It inherits every variable.
        read = variables_of(signature) - {output.name for output in instance.computation.outputs}
    numbers = sorted(read - {*signature.pointers, "stream"})
    fixed = instance, *(values[name] for name in numbers)
    indices = [index for index, name in enumerate(names) if name in read]
    return lambda pointers: (fixed, tuple(pointers[index] for index in indices))


class Prepared:
    """What an instance's `prepare` steps made of some inputs. Its memory is freed along with it."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        #: While these arrays live, no others can have their addresses. A tensor's alias keeps its memory even
        #: after `weight.data = …`.
        self._inputs = [own.detach() if hasattr(own, "is_inference") else own for own in inputs]
        self._key: tuple[ContextCache, Key] | None = None
        self._address = 0
        self._versions: list[tuple[Any, int]] = []

    def __copy__(self) -> "Prepared":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A model's deep or saved copy has other arrays, so its calls run the steps themselves."""
        return Prepared, ((),)

    def find(self, cache: ContextCache, key: Key) -> int | None:
        """The buffers' address, if they were made of these inputs and none is known to have changed."""
        is_same = self._key == (cache, key) and all(own._version == then for own, then in self._versions)
        return self._address if is_same else None

    @contextmanager
    def filling(self, cache: ContextCache, key: Key, size: int, stream: int) -> Iterator[int]:
        """Yield memory for the buffers. Afterwards any stream may read it."""
        self._address = cache.interop.allocate(size, stream)
        weakref.finalize(self, _free, cache, self._address).atexit = False
        yield self._address
        cache.context.synchronize()
        self._key, self._versions = (cache, key), _versions(self._inputs, key[1])


def _versions(inputs: Sequence[Any], addresses: Collection[int]) -> list[tuple[Any, int]]:
    """PyTorch counts a tensor's in-place changes, unless it was made in inference mode."""
    tensors = (own for own in inputs if hasattr(own, "is_inference"))
    return [(own, own._version) for own in tensors if own.data_ptr() in addresses and not own.is_inference()]


class Kept:
    """What the call that is being made was given as `prepared`, which its bound call looks up here."""

    def __init__(self) -> None:
        self.prepared: Prepared | None = None
        #: Whether the call is made only to fill that.
        self.is_filling = False

    @contextmanager
    def holding(self, prepared: Prepared, is_filling: bool = False) -> Iterator[None]:
        self.prepared, self.is_filling = prepared, is_filling
        try:
            yield
        finally:
            self.prepared, self.is_filling = None, False


def _free(cache: ContextCache, address: int) -> None:
    with cache.interop.make_current():
        cache.context.synchronize()
        cache.interop.free(address, 0)
