"""What the contexts of CUDA and HIP have in common."""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from muster.devices.backend import Context, DeviceFault, Kernel, LaunchError
from muster.devices.modules import Module, Modules
from muster.errors import MusterError

Failure = Callable[[Any, type[MusterError]], MusterError]


def checked(failure: Failure, result: tuple[Any, ...], otherwise: type[MusterError] = DeviceFault) -> Any:
    """What a call into a vendor's bindings returns after its status."""
    if result[0]:
        raise failure(result[0], otherwise)
    return result[1] if len(result) == 2 else result[1:]


class GpuContext(Context):
    """Keeps account of mappings, modules, events and graphs. A subclass makes its vendor's calls."""

    def __init__(self, open_module: Callable[[str], Module[Kernel]]) -> None:
        self._reserved: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._modules = Modules(open_module)
        self._events: list[Any] = []
        self._graphs: list[tuple[weakref.ref[Callable[[], None]], Any]] = []

    def reserve(self, size: int) -> int:
        address = self._reserve_addresses(size)
        self._reserved[address] = size
        return address

    def commit(self, address: int, size: int) -> None:
        self._map(address, size)
        self._committed[address] = size
        self._allow_access(address, size)

    def release(self, address: int) -> None:
        self.synchronize()
        size = self._reserved.pop(address)
        for start in [start for start in self._committed if address <= start < address + size]:
            self._unmap(start, self._committed.pop(start))
        self._free_addresses(address, size)

    def load(self, path: str, symbol: str) -> Kernel:
        return self._modules.load(path, symbol)

    def unload(self, path: str) -> None:
        self._modules.unload(path)

    def time(self, stream: int, launches: Sequence[Callable[[], None]]) -> list[float]:
        while len(self._events) <= len(launches):
            self._events.append(self._create_event())
        events = self._events[: len(launches) + 1]
        self._record(events[0], stream)
        for launch, event in zip(launches, events[1:], strict=True):
            launch()
            self._record(event, stream)
        self.synchronize()
        return [self._milliseconds(start, stop) / 1000 for start, stop in pairwise(events)]

    def capture(self, stream: int, launch: Callable[[], None]) -> Callable[[], None] | None:
        self.synchronize()
        for forgotten in [pair for pair in self._graphs if pair[0]() is None]:
            self._graphs.remove(forgotten)
            self._destroy_graph(forgotten[1])
        self._begin_capture(stream)
        is_whole = False
        try:
            launch()
            is_whole = True
        except LaunchError:
            pass
        finally:
            graph = self._end_capture(stream, is_whole)
        if graph is None:
            return None
        replay = partial(self._launch_graph, graph, stream)
        self._graphs.append((weakref.ref(replay), graph))
        return replay

    @abstractmethod
    def _reserve_addresses(self, size: int) -> int: ...

    @abstractmethod
    def _free_addresses(self, address: int, size: int) -> None: ...

    @abstractmethod
    def _map(self, address: int, size: int) -> None: ...

    @abstractmethod
    def _allow_access(self, address: int, size: int) -> None: ...

    @abstractmethod
    def _unmap(self, address: int, size: int) -> None: ...

    @abstractmethod
    def _create_event(self) -> Any: ...

    @abstractmethod
    def _record(self, event: Any, stream: int) -> None: ...

    @abstractmethod
    def _milliseconds(self, start: Any, stop: Any) -> float: ...

    @abstractmethod
    def _begin_capture(self, stream: int) -> None: ...

    @abstractmethod
    def _end_capture(self, stream: int, keep: bool) -> Any:
        """A graph that can be launched, or None if the capture failed or is not to be kept."""

    @abstractmethod
    def _launch_graph(self, graph: Any, stream: int) -> None: ...

    @abstractmethod
    def _destroy_graph(self, graph: Any) -> None: ...
