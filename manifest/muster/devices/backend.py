"""The contract between Muster and a kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

from msgspec import Struct

from muster.errors import MusterError, Unavailable
from muster.model.arguments import Parameter
from muster.model.instance import Instance
from muster.model.steps import Source
from muster.model.tensor_maps import TensorMap


class LoadError(MusterError):
    """A binary cannot be loaded, or does not match its description."""


class LaunchError(MusterError):
    """A launch was refused. The device is still usable."""


class DeviceFault(MusterError):
    """A kernel faulted. Nothing more can run in this process."""


class OutOfMemory(MusterError):
    """The device has no room for a problem."""


class Device(Struct, frozen=True):
    """A device, described without opening it."""

    backend: str
    index: int
    name: str
    #: The target that code is best compiled for.
    target: str
    sm_count: int
    #: Bytes.
    memory: int
    #: The version of what runs the kernels.
    driver: str = ""
    #: Bytes of level 2 cache, or 0 if that is not known.
    l2_size: int = 0

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"


class Launch(Struct, frozen=True):
    """A launch's geometry. The grid counts blocks, and `shared` dynamic bytes."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int = 0
    cluster: tuple[int, ...] | None = None
    cooperative: bool = False


class Kernel(ABC):
    """A loaded kernel."""

    #: The parameters in the binary's metadata, or None if it has none.
    parameters: Sequence[Parameter] | None = None

    @abstractmethod
    def launch(self, launch: Launch, parameters: bytes, stream: int) -> None:
        """Queue the kernel. Raises LaunchError or DeviceFault."""


class Context(ABC):
    """An open device. It lives in a disposable process, and what it holds ends with that process.

    Addresses and streams are integers, as kernels receive them. Any method may raise DeviceFault.
    """

    #: Memory is reserved and committed in multiples of this many bytes.
    page_size: int

    @abstractmethod
    def reserve(self, size: int) -> int:
        """Reserve addresses that fault until they are committed. Raises OutOfMemory."""

    @abstractmethod
    def commit(self, address: int, size: int) -> None:
        """Put memory behind reserved addresses. Raises OutOfMemory."""

    @abstractmethod
    def release(self, address: int) -> None:
        """Give back a reservation and its memory."""

    @abstractmethod
    def share(self, address: int, size: int) -> int:
        """Let kernels use whole pages of the host's memory, and return their address on the device."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> None:
        """Copy to the device, after all queued work and before any later work."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Copy from the device, after all queued work."""

    @abstractmethod
    def load(self, path: str, symbol: str) -> Kernel:
        """Raises LoadError."""

    def unload(self, path: str) -> None:
        """Undo one `load`. After the last one, wait for the file's queued kernels and let it go."""
        return

    def tensor_map(self, described: TensorMap) -> Callable[[int], bytes]:
        """A function from an address to the bytes of this map, moved there. Raises Unsupported."""
        raise LoadError("only NVIDIA devices take a tensor map")

    @abstractmethod
    def create_stream(self) -> int: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work, on every stream."""

    def clear(self, address: int, size: int, stream: int) -> None:
        """Zero memory, in a stream's order. A backend that captures graphs must queue this."""
        self.write(address, bytes(size))

    def time(self, stream: int, launches: Sequence[Callable[[], None]]) -> list[float]:
        """Call functions that queue work on a stream, wait, and return the device's seconds for each."""
        seconds = []
        self.synchronize()
        for launch in launches:
            start = perf_counter()
            launch()
            self.synchronize()
            seconds.append(perf_counter() - start)
        return seconds

    def overlap(self, first: Callable[[], None], second: Callable[[], None]) -> None:
        """Call two functions that launch on a stream each, so that their kernels can run at once."""
        first()
        second()

    def capture(self, stream: int, launch: Callable[[], None]) -> Callable[[], None] | None:
        """Record what `launch` queues as a graph, and return what replays it; None if that cannot be done."""
        return None


class Dependencies(Struct, frozen=True, kw_only=True):
    """What a compiler read besides the source, and where it looked. Paths are as the compiler spelt them."""

    headers: Sequence[str] = ()
    #: The include path, without the source's own folder.
    include_folders: Sequence[str] = ()
    #: Objects and libraries, and any other files that are not source text.
    linked: Sequence[str] = ()
    library_folders: Sequence[str] = ()


class Compiler(ABC):
    """Compiles sources for one target. `compile` is called from several threads."""

    #: The compiler's version and flags. They go into a binary's name, so they should hold no absolute path.
    identity: str
    suffix: str
    #: Whatever else decides which files the compiler finds, such as paths in its flags and its environment.
    search_paths: str = ""
    #: Paths that are written into binaries. Binaries that differ in them are kept in different folders.
    runtime_paths: str = ""

    @abstractmethod
    def compile(self, source: Source, output: Path) -> Dependencies | None:
        """Raises BuildError. After None, the dependencies are the files that the source's text names."""

    def for_devices(self, targets: Sequence[str]) -> "Compiler":
        """The compiler of this target's sources into machine code for devices that have these targets."""
        return self

    def for_libraries(self) -> "Compiler":
        """The compiler of `library` steps' sources, which makes shared objects. Raises Unavailable."""
        return self


class Backend(ABC):
    """A kind of device. It is pickled into executors, so it should hold no state."""

    name: str

    @abstractmethod
    def owns(self, target: str) -> bool:
        """Whether a target is of this kind, whatever devices are present."""

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Raises Unavailable, with the reason, if there are none."""

    def runs(self, instance: Instance, device: Device) -> bool:
        """Whether the vendor's compatibility rules let a device run an instance whose target it owns."""
        return instance.target == device.target

    @abstractmethod
    def open(self, device: Device) -> Context: ...

    def busy(self, device: Device) -> str | None:
        """What else is using a device that this process has not opened, if anything is known to."""
        return None

    def compiler(self, target: str) -> Compiler:
        """Raises Unavailable, with the reason, if there is none."""
        raise Unavailable(f"the {self.name} backend has no compiler")
