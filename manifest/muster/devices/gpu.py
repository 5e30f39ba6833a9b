"""A Context for any driver that has virtual memory, events and graphs, as CUDA's and HIP's do."""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from muster.devices.context import Context, Kernel, LaunchError
from muster.devices.modules import Module, ModuleCache


class GpuContext(Context):
    """Keeps account of mappings, modules, events and graphs. A subclass makes the driver's calls.

    `open_module` loads a file, and raises LoadError. Events and graphs are whatever the subclass makes them.
    """

    def __init__(self, open_module: Callable[[str], Module[Kernel]]) -> None:
        self._reserved: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._modules = ModuleCache(open_module)
        self._events: list[Any] = []
        self._graphs: list[tuple[weakref.ref[Callable[[], None]], Any]] = []

    def reserve(self, size: int) -> int:
        address = self.reserve_addresses(size)
        self._reserved[address] = size
        return address

    def commit(self, address: int, size: int) -> None:
        self.map_memory(address, size)
        self._committed[address] = size
        self.allow_access(address, size)

    def release(self, address: int) -> None:
        self.synchronize()
        size = self._reserved.pop(address)
        for start in [start for start in self._committed if address <= start < address + size]:
            self.unmap_memory(start, self._committed.pop(start))
        self.free_addresses(address, size)

    def load(self, path: str, symbol: str) -> Kernel:
        return self._modules.load(path, symbol)

    def unload(self, path: str) -> None:
        self._modules.unload(path)

    def time(self, stream: int, launches: Sequence[Callable[[], None]]) -> list[float]:
        while len(self._events) <= len(launches):
            self._events.append(self.create_event())
        events = self._events[: len(launches) + 1]
        self.record_event(events[0], stream)
        for launch, event in zip(launches, events[1:], strict=True):
            launch()
            self.record_event(event, stream)
        self.synchronize()
        return [self.elapsed_milliseconds(start, stop) / 1000 for start, stop in pairwise(events)]

    def capture(self, stream: int, launch: Callable[[], None]) -> Callable[[], None] | None:
        self.synchronize()
        self._destroy_unused_graphs()
        self.begin_capture(stream)
        is_complete = False
        try:
            launch()
            is_complete = True
        except LaunchError:
            pass
        finally:
            graph = self.end_capture(stream, is_complete)
        if graph is None:
            return None
        replay = partial(self.launch_graph, graph, stream)
        self._graphs.append((weakref.ref(replay), graph))
        return replay

    def _destroy_unused_graphs(self) -> None:
        """A graph is unused once the function that replays it has been dropped."""
        for replay, graph in list(self._graphs):
            if replay() is None:
                self._graphs.remove((replay, graph))
                self.destroy_graph(graph)

    @abstractmethod
    def reserve_addresses(self, size: int) -> int:
        """Raises OutOfMemory."""

    @abstractmethod
    def free_addresses(self, address: int, size: int) -> None: ...

    @abstractmethod
    def map_memory(self, address: int, size: int) -> None:
        """Allocate memory and map it at reserved addresses. Raises OutOfMemory."""

    @abstractmethod
    def allow_access(self, address: int, size: int) -> None:
        """Let kernels read and write what has just been mapped."""

    @abstractmethod
    def unmap_memory(self, address: int, size: int) -> None:
        """Undo one `map_memory`, and free its memory."""

    @abstractmethod
    def create_event(self) -> Any: ...

    @abstractmethod
    def record_event(self, event: Any, stream: int) -> None: ...

    @abstractmethod
    def elapsed_milliseconds(self, start: Any, stop: Any) -> float: ...

    @abstractmethod
    def begin_capture(self, stream: int) -> None: ...

    @abstractmethod
    def end_capture(self, stream: int, keep: bool) -> Any:
        """A graph that can be launched, or None if the capture failed or is not to be kept."""

    @abstractmethod
    def launch_graph(self, graph: Any, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None: ...
