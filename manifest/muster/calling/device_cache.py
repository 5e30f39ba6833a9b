"""What all calls on one device share: loaded instances, workspaces, and scalars passed by pointer."""

import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from functools import cache, partial

from msgspec import Struct

from muster.builds.building import build_all
from muster.calling.arrays import device_index, device_type
from muster.calling.selection_file import Checked, places_of
from muster.calling.steering import reads_environment
from muster.catalogue.plugins import Plugins
from muster.devices.backend import Backend, Device
from muster.devices.context import LoadError
from muster.devices.interop import Interop
from muster.devices.inventory import Devices
from muster.errors import MusterError, Unavailable, Unsupported
from muster.launch.fingerprints import Fingerprints
from muster.launch.launching import Launcher
from muster.model.instance import Instance, Renewer

#: The handle of the per-thread default stream, which is a different stream in each thread.
_PER_THREAD_STREAM = 2
_SCALAR_BYTES = 16
_SCALAR_PAGE = 1 << 16


@cache
def _devices() -> Devices:
    return Devices(Plugins().backends.values())


class Loaded(Struct, frozen=True):
    launcher: Launcher
    #: For a winner that reads the environment, it raises LoadError while that is not as it was checked.
    watch: Callable[[], None] | None


def _watch(name: str, change: Callable[[], str]) -> Callable[[], None]:
    """Reading `os.environ` would take longer than a call, so its encoded copy is compared."""
    variables: dict[bytes, bytes] = vars(os.environ)["_data"]
    accepted = dict(variables)

    def watch() -> None:
        nonlocal accepted
        if variables != accepted:
            if cause := change():
                raise _not_as_chosen(name, cause)
            accepted = dict(variables)

    return watch


def _not_as_chosen(name: str, change: str) -> LoadError:
    return LoadError(f"{name} is not as it was chosen: {change}; time it and select it again")


class ContextCache:
    """What calls keep in one of the program's contexts. Modules stay loaded, since a graph may use them."""

    def __init__(self, interop: Interop) -> None:
        self.interop = interop
        self.context = interop.context()
        self._launchers: dict[object, Launcher] = {}
        self._workspaces: dict[object, tuple[int, int]] = {}
        self._scalars: dict[bytes, int] = {}
        self._pages: list[tuple[mmap.mmap, int]] = []

    def load(self, instance: Instance, checked: Checked | None) -> Loaded:
        """Raises LoadError if the files no longer match the instance's id, or those that were checked."""
        chosen_id = instance.id
        (built,) = build_all([instance], _devices())
        if isinstance(built, MusterError):
            raise built
        now = Fingerprints()
        files = now.files(built)
        if Renewer()(instance).id != chosen_id:
            raise LoadError(f"the binary of {instance.name} has changed since it was chosen")
        if checked and checked.fingerprint and now.of(built) != checked.fingerprint:
            raise LoadError(
                f"the build of {instance.name}, or a library that it links to, has changed since it was "
                "chosen; time it and select it again"
            )
        places, watch = places_of(built, files), None
        if checked and (change := checked.change(built, places)):
            raise _not_as_chosen(instance.name, change)
        if checked and checked.steering and reads_environment(built, places, checked.opened):
            watch = _watch(instance.name, partial(checked.steering.change, built, places, checked.opened))
        if (key := (built, *files.values())) not in self._launchers:
            launcher = Launcher(built, self.context, self._scalar_address)
            if Fingerprints().files(built) != files:
                raise LoadError(f"the files of {instance.name} changed as they were loaded")
            self._launchers[key] = launcher
        return Loaded(self._launchers[key], watch)

    def workspace(self, size: int, stream: int) -> int:
        """Memory that only this stream's work uses, and so may be used again by its next call."""
        key = (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream
        address, held = self._workspaces.get(key, (0, 0))
        if held < size:
            if self._workspaces.pop(key, None):
                self.interop.free(address, stream)
            address = self.interop.allocate(size, stream)
            self._workspaces[key] = address, size
        return address

    def _scalar_address(self, data: bytes) -> int:
        """Each value has its own slot in host memory that the device can read, so nothing is queued."""
        if data not in self._scalars:
            if not (offset := len(self._scalars) * _SCALAR_BYTES % _SCALAR_PAGE):
                page = mmap.mmap(-1, _SCALAR_PAGE)
                start = ctypes.addressof(ctypes.c_char.from_buffer(page))
                self._pages.append((page, self.context.share(start, _SCALAR_PAGE)))
            page, start = self._pages[-1]
            page[offset : offset + len(data)] = data
            self._scalars[data] = start + offset
        return self._scalars[data]


class DeviceCache:
    """A device that arrays lie on, and what is kept for each of its contexts."""

    def __init__(self, backend: Backend, device: Device) -> None:
        self._backend = backend
        self.device = device
        self.interop = backend.interop(device)
        self._contexts: dict[int, ContextCache] = {}

    def runs(self, instance: Instance) -> bool:
        return self._backend.owns(instance.target) and self._backend.runs(instance, self.device)

    def current_context(self) -> ContextCache:
        if (context := self.interop.current_context()) not in self._contexts:
            self._contexts[context] = ContextCache(self.interop)
        return self._contexts[context]


def _backends_for(dlpack_device: int) -> list[Backend]:
    """Several may share DLPack's type for devices that it does not list."""
    backends = _devices().backends.values()
    return [backend for backend in backends if backend.dlpack_type == device_type(dlpack_device)]


def device_name(dlpack_device: int) -> str:
    backends = _backends_for(dlpack_device)
    kind = backends[0].name if backends else f"DLPack device type {device_type(dlpack_device)}"
    return f"{kind}:{device_index(dlpack_device)}"


@cache
def cache_of(dlpack_device: int) -> DeviceCache:
    devices, name = _devices(), device_name(dlpack_device)
    if not (backends := _backends_for(dlpack_device)):
        raise Unsupported(f"out is on {name}, which no backend can call kernels on")
    for backend in backends:
        for device in devices.of(backend):
            if device.index == device_index(dlpack_device):
                return DeviceCache(backend, device)
    cause = devices.unavailable.get(backends[0].name, "there is no such device")
    raise Unavailable(f"out is on {name}, but {cause}")
