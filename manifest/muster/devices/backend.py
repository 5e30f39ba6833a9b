"""The contract between Muster and a kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from muster.devices.context import Context
from muster.errors import Unavailable
from muster.model.instance import Instance
from muster.model.steps import Source

if TYPE_CHECKING:
    from muster.binaries.metadata import Member
    from muster.devices.interop import Interop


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
    #: Whether `compile` heeds a source's `includes`, `flags` and `libraries`. If not, it is given none.
    takes_options: bool = False

    @abstractmethod
    def compile(self, source: Source, output: Path) -> Dependencies | None:
        """Raises BuildError. If it returns None, the cache watches the files that the source names."""

    def for_devices(self, targets: Sequence[str]) -> "Compiler":
        """The compiler of this target's sources into machine code for devices that have these targets."""
        return self

    def for_libraries(self) -> "Compiler":
        """The compiler of `library` steps' sources, which makes shared objects. Raises Unavailable."""
        return self


class Backend(ABC):
    """A kind of device. It is pickled into executors, so it should hold no state."""

    name: str
    #: The DLDeviceType of its memory, if it has `interop`.
    dlpack_type: int | None = None
    #: Whether its modules are shared objects for the host's CPU, which export each kernel's symbol.
    loads_shared_objects: bool = False

    @abstractmethod
    def owns(self, target: str) -> bool:
        """Whether a target is of this kind, whatever devices are present."""

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Raises Unavailable, with the reason, if there are none, and Unusable if they cannot be used."""

    def is_compatible(self, code_target: str, device_target: str) -> bool:
        """Whether code for one of its targets runs on a device of another. `--target` follows this too."""
        return code_target == device_target

    def runs(self, instance: Instance, device: Device) -> bool:
        """Whether a device runs an instance whose target it owns. Override it if the files matter too."""
        return self.is_compatible(instance.target, device.target)

    @abstractmethod
    def open(self, device: Device) -> Context: ...

    def warm_up(self) -> None:  # noqa: B027
        """Start, in a thread, what is slow in `open`, such as loading a driver. It must not wait for that.

        A sweep may call this in an executor before it knows the devices, and may never open one there.
        """

    def busy(self, device: Device) -> str | None:
        """What else is using a device that this process has not opened, if anything is known to."""
        return None

    def compiler(self, target: str) -> Compiler:
        """Raises Unavailable, with the reason, if there is none."""
        raise Unavailable(f"the {self.name} backend has no compiler")

    def interop(self, device: Device) -> "Interop":
        """What `Caller` and `Selection` need in order to launch on a program's own arrays."""
        raise Unavailable(f"the {self.name} backend cannot launch on a program's own arrays")

    def takes_tensor_maps(self, target: str) -> bool:
        """Whether kernels for a target may have `tensormap` arguments, which `Context.tensor_map` encodes."""
        return False

    def read_module(self, path: Path) -> "Sequence[Member] | None":
        """The code that a module holds, read without a device, or None if it cannot be read in this way.

        Raises MusterError if the file is damaged.
        """
        return None
