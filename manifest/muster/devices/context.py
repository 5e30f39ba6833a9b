"""An open device, the kernels that are loaded on it, and the errors that they raise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from time import perf_counter

from msgspec import Struct

from muster.errors import MusterError, Unsupported
from muster.model.arguments import Parameter
from muster.model.tensor_maps import TensorMap


class LoadError(MusterError):
    """A binary cannot be loaded, or does not match its description."""


class LaunchError(MusterError):
    """A launch was refused. The device is still usable."""


class DeviceFault(MusterError):
    """A kernel faulted. Nothing more can run in this process."""


class OutOfMemory(MusterError):
    """The device has no room for a problem."""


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
    #: If it is a host function of the parameters, the grid and the block, this is its address.
    address: int | None = None

    @abstractmethod
    def launch(self, launch: Launch, parameters: bytes, stream: int) -> None:
        """Queue the kernel. Raises LaunchError or DeviceFault."""

    def prefer_shared_memory(self) -> None:
        """Have a multiprocessor that runs it keep all the shared memory it can, for other kernels' blocks."""
        return


class Context(ABC):
    """An open device. It lives in a disposable process, and what it holds ends with that process.

    Addresses and streams are integers, as kernels receive them. Any method may raise DeviceFault.
    """

    #: Memory is reserved and committed in multiples of this many bytes.
    page_size: int
    #: The most bytes of dynamic shared memory that a block can have.
    most_shared: int = 0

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
        """Undo one `load`. After the last one, wait for the file's queued kernels and unload it."""
        return

    def tensor_map(self, described: TensorMap) -> Callable[[int], bytes]:
        """A function that encodes this map as 128 bytes, with another address in place of its own.

        Both may raise Unsupported. A backend that has this also overrides `Backend.takes_tensor_maps`.
        """
        raise LoadError("this device takes no tensor map")

    @abstractmethod
    def create_stream(self) -> int: ...

    def create_nonblocking_stream(self) -> int:
        """A stream that neither waits for the default one nor holds it up. Raises Unsupported."""
        raise Unsupported("this device has no non-blocking streams")

    def order(self, earlier: int, later: int) -> None:
        """Have what is queued on one stream from now on wait for what has been queued on another."""
        self.synchronize()

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work, on every stream."""

    def clear(self, address: int, size: int, stream: int) -> None:
        """Zero memory, in a stream's order. A backend that captures graphs must queue this."""
        self.write(address, bytes(size))

    def fill(self, address: int, size: int, pattern: bytes) -> None:
        """Repeat 4 or 8 bytes over whole words that no queued work uses, before any later work."""
        self.write(address, pattern * (size // len(pattern)))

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
